//! A command's standard streams.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags};
use rustix::net::{self, AddressFamily, SocketType};

use crate::plan::{Action, Plan};
use crate::process::console::standard_streams;
use crate::sys::files::{open_null, type_of};

/// What a command gets as stdin, stdout or stderr. Any file, pipe or socket converts into one, but
/// the only socket that a jail takes is a connected Unix stream.
#[derive(Clone, Debug)]
pub struct Stdio(pub(super) Stream);

#[derive(Clone, Debug)]
pub(super) enum Stream {
    Inherit,
    Null,
    Piped,
    Given(Arc<OwnedFd>),
}

impl Stdio {
    /// This process's own stream.
    pub fn inherit() -> Self {
        Self(Stream::Inherit)
    }

    /// `/dev/null`.
    pub fn null() -> Self {
        Self(Stream::Null)
    }

    /// A new pipe, whose other end the [`Child`](super::Child) has.
    pub fn piped() -> Self {
        Self(Stream::Piped)
    }
}

impl<T: Into<OwnedFd>> From<T> for Stdio {
    fn from(descriptor: T) -> Self {
        Self(Stream::Given(Arc::new(descriptor.into())))
    }
}

impl Stream {
    /// Gives the command's end of stream 0, 1 or 2, and ours if it is a pipe.
    pub(super) fn open(&self, number: usize) -> io::Result<(Box<dyn AsFd>, Option<OwnedFd>)> {
        Ok(match self {
            Self::Inherit => (Box::new(standard_streams()[number]), None),
            Self::Null => (Box::new(open_null()?), None),
            Self::Given(descriptor) => (Box::new(Arc::clone(descriptor)), None),
            Self::Piped => match io::pipe()? {
                (reader, writer) if number == 0 => (Box::new(reader), Some(writer.into())),
                (reader, writer) => (Box::new(writer), Some(reader.into())),
            },
        })
    }
}

pub(super) fn standard_streams_that_are_files() -> Vec<BorrowedFd<'static>> {
    let is_file = |stream: &BorrowedFd<'_>| match type_of(stream) {
        Ok(FileType::RegularFile | FileType::Fifo) => true,
        Ok(FileType::CharacterDevice) => !rustix::termios::isatty(stream),
        _ => false,
    };
    standard_streams().into_iter().filter(is_file).collect()
}

/// A folder would be a way into the host's file tree, and most sockets one into its network.
pub(super) fn require_stream(stream: &BorrowedFd<'_>) -> io::Result<()> {
    match type_of(stream)? {
        FileType::Directory => Err(rustix::io::Errno::ISDIR.into()),
        FileType::Socket if !has_one_peer_for_good(stream) => Err(io::Error::other(
            "it is a socket that the command could point at any address; put a pipe between them",
        )),
        _ => Ok(()),
    }
}

/// Even a TCP socket can be disconnected, and then connected again in the network that made it.
fn has_one_peer_for_good(socket: &BorrowedFd<'_>) -> bool {
    let is_unix =
        net::getsockname(socket).is_ok_and(|it| it.address_family() == AddressFamily::UNIX);
    is_unix
        && net::sockopt::socket_type(socket).is_ok_and(|kind| kind != SocketType::DGRAM)
        // On macOS, a socket forgets a peer that has closed.
        && (net::getpeername(socket).is_ok() || !cfg!(target_os = "linux"))
}

/// An open file remembers the host's mount, where no cover stops `/dev/stdin` from being opened
/// again for writing. So a protected file is fed to the command through a pipe.
pub(super) fn feed_if_protected(
    stdin: BorrowedFd<'_>,
    plan: &Plan,
) -> Option<io::Result<PipeReader>> {
    let is_read_only =
        || rustix::fs::fcntl_getfl(stdin).is_ok_and(|f| f & OFlags::RWMODE == OFlags::RDONLY);
    if !type_of(stdin).is_ok_and(FileType::is_file) || !is_read_only() {
        return None;
    }
    let path = std::fs::read_link(format!("/proc/self/fd/{}", stdin.as_raw_fd())).ok()?;
    let mut grants = plan.layout.grants.iter();
    let in_writable =
        grants.any(|grant| grant.kind.is_writable() && path.starts_with(&grant.source));
    (in_writable && !plan.verdict(Action::Write, &path).allowed).then(|| {
        let mut file = File::from(stdin.try_clone_to_owned()?);
        let (reader, mut writer) = io::pipe()?;
        std::thread::Builder::new().spawn(move || io::copy(&mut file, &mut writer))?;
        Ok(reader)
    })
}
