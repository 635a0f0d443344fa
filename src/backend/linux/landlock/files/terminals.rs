//! The jail's own terminals. They lie in `/dev/pts` among the host's, which stay out of reach.

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use rustix::pty::OpenptFlags;

use super::resolve::Node;

#[derive(Default)]
pub(in super::super) struct Terminals {
    /// A terminal's node is unlinked when it closes, and the next with its number has another.
    own: Vec<Node>,
    reserved: Option<[OwnedFd; 2]>,
}

/// Whether this is `/dev/ptmx`.
pub(super) fn is_maker(node: &Node) -> bool {
    node.stat.st_rdev == rustix::fs::makedev(5, 2)
}

impl Terminals {
    /// Gives the master side of a new terminal.
    pub(in super::super) fn make(&mut self, flags: OFlags) -> Result<OwnedFd> {
        let master = rustix::fs::open("/dev/ptmx", flags, Mode::empty())?;
        let refer = OpenptFlags::from_bits_retain((OFlags::PATH | OFlags::CLOEXEC).bits());
        self.own.retain(|terminal| !terminal.is_unlinked());
        self.own.push(Node::new(rustix::pty::ioctl_tiocgptpeer(&master, refer)?)?);
        Ok(master)
    }

    /// Makes the first command's terminal in time for it to get a Landlock rule. Only with one can
    /// it be opened for reading alone, as `/dev/stdin` is.
    pub(in super::super) fn reserve(&mut self) -> Result<&OwnedFd> {
        let pair = self.make_pair()?;
        Ok(&self.reserved.insert(pair)[1])
    }

    /// Gives the master side, and the side that a command gets.
    pub(in super::super) fn make_pair(&mut self) -> Result<[OwnedFd; 2]> {
        if let Some(pair) = self.reserved.take() {
            return Ok(pair);
        }
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let master = self.make(flags)?;
        rustix::pty::unlockpt(&master)?;
        let flags = OpenptFlags::from_bits_retain(flags.bits());
        let terminal = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        Ok([master, terminal])
    }

    pub(super) fn is_own(&self, node: &Node) -> bool {
        self.own.iter().any(|own| own.identity() == node.identity() && !own.is_unlinked())
    }
}
