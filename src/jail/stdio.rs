//! A command's standard streams.

use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Access, FileType, OFlags};
use rustix::net::{self, AddressFamily, SocketType};
use rustix::process::geteuid;

use crate::backend::kernel::landlock_judges_truncation;
use crate::plan::layout::{Grant, GrantKind};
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
    is_exposed(stdin, &path_if_open_as(stdin, OFlags::RDONLY)?, plan).then(|| {
        let (file, mut position) =
            (File::from(stdin.try_clone_to_owned()?), rustix::fs::tell(stdin)?);
        let (reader, mut writer) = io::pipe()?;
        // The caller's position stays, so that a shell loop over the file's lines goes on.
        let feed = move || -> io::Result<()> {
            let mut chunk = vec![0; 64 << 10];
            while let length @ 1.. = file.read_at(&mut chunk, position)? {
                writer.write_all(&chunk[..length])?;
                position += length as u64;
            }
            Ok(())
        };
        std::thread::Builder::new().spawn(feed)?;
        Ok(reader)
    })
}

/// For the same reason, a hidden file that the command writes to could be opened again for reading.
pub(super) fn require_not_hidden(stream: BorrowedFd<'_>, plan: &Plan) -> io::Result<()> {
    let is_hidden = |path: PathBuf| {
        let mut grants = plan.layout.grants.iter().filter(|it| it.kind != GrantKind::Private);
        grants.any(|it| path.starts_with(&it.source)) && !plan.verdict(Action::Read, &path).allowed
    };
    match path_if_open_as(stream, OFlags::WRONLY).is_some_and(is_hidden) {
        true => {
            Err(io::Error::other("the command could read that denied file; use `| cat >>FILE`"))
        }
        false => Ok(()),
    }
}

fn path_if_open_as(stream: BorrowedFd<'_>, mode: OFlags) -> Option<PathBuf> {
    let fits = type_of(stream).is_ok_and(FileType::is_file)
        && rustix::fs::fcntl_getfl(stream).is_ok_and(|flags| flags & OFlags::RWMODE == mode);
    fits.then(|| std::fs::read_link(format!("/proc/self/fd/{}", stream.as_raw_fd())).ok())?
}

/// Whether Landlock alone would let a command change the host's file, though the jail does not.
fn is_exposed(file: BorrowedFd<'_>, path: &Path, plan: &Plan) -> bool {
    let layout = &plan.layout;
    let lands_on_host = |path: &Path| layout.overlay_above(path).is_none();
    let opens_it = |grant: &Grant| {
        grant.kind.is_writable() && path.starts_with(&grant.source) && lands_on_host(&grant.target)
    };
    let is_own = || rustix::fs::fstat(file).is_ok_and(|it| it.st_uid == geteuid().as_raw());
    let can_be_emptied = || {
        !landlock_judges_truncation()
            && (is_own() || rustix::fs::access(path, Access::WRITE_OK).is_ok())
    };
    (layout.grants.iter().any(opens_it) || can_be_emptied())
        && !(lands_on_host(path) && plan.verdict(Action::Write, path).allowed)
}
