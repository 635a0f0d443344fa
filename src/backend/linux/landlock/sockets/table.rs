//! The broker's copies of the commands' sockets.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::super::caller::Caller;
use crate::host::hostile::entries;
use crate::process::tree::descendants;
use crate::sync::lock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Tcp,
    Udp,
    Unix,
    UnixDatagram,
    Netlink,
}

#[derive(Clone)]
pub(super) struct Held {
    pub socket: Arc<OwnedFd>,
    pub kind: Kind,
    pub inode: u64,
    /// The broker bound it, to a UDP port that the host was not using.
    pub is_vetted: bool,
    /// The last sweep found no command with it.
    was_missed: bool,
}

impl Held {
    pub(super) fn is_datagram(&self) -> bool {
        matches!(self.kind, Kind::Udp | Kind::UnixDatagram)
    }
}

#[derive(Clone)]
pub(super) struct Table {
    held: Arc<Mutex<HashMap<u64, Held>>>,
    supervisor: Pid,
}

impl Table {
    pub(super) fn new(supervisor: Pid) -> Self {
        Self { held: Arc::default(), supervisor }
    }

    pub(super) fn hold(&self, socket: OwnedFd, kind: Kind) -> Result<()> {
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        lock(&self.held).insert(
            inode,
            Held { socket: socket.into(), kind, inode, is_vetted: false, was_missed: false },
        );
        Ok(())
    }

    pub(super) fn vet(&self, held: &Held) {
        lock(&self.held).entry(held.inode).and_modify(|held| held.is_vetted = true);
    }

    /// From now on the socket closes when its command closes it.
    pub(super) fn release(&self, held: &Held) {
        lock(&self.held).remove(&held.inode);
    }

    pub(super) fn hold_again(&self, held: &Held) {
        lock(&self.held).insert(held.inode, held.clone());
    }

    /// The copy of the socket that is the call's first argument.
    pub(super) fn find(&self, caller: &Caller) -> Result<Option<Held>> {
        let inode = inode_of(caller)?;
        Ok(lock(&self.held).get(&inode).cloned())
    }

    pub(super) fn all_of(&self, kind: Kind) -> Vec<Held> {
        lock(&self.held).values().filter(|held| held.kind == kind).cloned().collect()
    }

    /// Drops the copies that no command shares any more, and says whether there were any.
    ///
    /// A socket on its way between processes can be missed once, so only an urgent sweep drops
    /// it the first time.
    pub(super) fn sweep(&self, is_urgent: bool) -> bool {
        if lock(&self.held).is_empty() {
            return false;
        }
        let targets = descendants(self.supervisor).into_iter().flat_map(open_files);
        let open: HashSet<u64> =
            targets.filter_map(|it| socket_inode(it.as_os_str().as_encoded_bytes())).collect();
        let mut held = lock(&self.held);
        let before = held.len();
        held.retain(|inode, held| {
            let was_missed = std::mem::replace(&mut held.was_missed, !open.contains(inode));
            !(held.was_missed && (was_missed || is_urgent))
        });
        held.len() < before
    }
}

/// A process's first thread may have ended, and then lists nothing.
fn open_files(process: impl std::fmt::Display) -> Vec<PathBuf> {
    let of = |thread: std::fs::DirEntry| {
        let links = entries(&thread.path().join("fd"));
        Some(links.flat_map(|link| link.path().read_link()).collect::<Vec<_>>())
            .filter(|it| !it.is_empty())
    };
    entries(format!("/proc/{process}/task").as_ref()).find_map(of).unwrap_or_default()
}

/// Of the socket that is the call's first argument.
pub(super) fn inode_of(caller: &Caller) -> Result<u64> {
    let target = rustix::fs::readlink(caller.link_to(caller.int(0)), Vec::new());
    socket_inode(target.or(Err(Errno::BADF))?.as_bytes()).ok_or(Errno::NOTSOCK)
}

fn socket_inode(link: &[u8]) -> Option<u64> {
    str::from_utf8(link).ok()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
