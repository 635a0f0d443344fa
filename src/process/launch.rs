//! Turns a request into a running process, inside the jail.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Resource, Rlimit, getrlimit};
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use super::protocol::{ProcessLimits, Spawn, Terminal};
use crate::sys::spawn::{Failure, Group, Program, c_string, spawn};

/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/usr/bin:/bin";

pub(super) type Limits = Vec<(Resource, Rlimit)>;

pub(super) fn resource_limits(wanted: &ProcessLimits) -> Limits {
    let capped = |resource, most: Option<u64>| {
        let most = most?.min(getrlimit(resource).maximum.unwrap_or(u64::MAX));
        Some((resource, Rlimit { current: Some(most), maximum: Some(most) }))
    };
    let usual = Rlimit { current: wanted.usual_open_files, ..getrlimit(Resource::Nofile) };
    let open_files = capped(Resource::Nofile, wanted.open_files);
    let others = [capped(Resource::Fsize, wanted.file_size), capped(Resource::Nproc, wanted.tasks)];
    others.into_iter().flatten().chain(open_files.or(Some((Resource::Nofile, usual)))).collect()
}

/// Starts the command. `given` has the streams that are not `terminal`.
pub(super) fn launch(
    request: &Spawn,
    given: &[OwnedFd],
    terminal: Option<BorrowedFd<'_>>,
    group: Group<'_>,
    limits: &Limits,
    may_be_stopped: bool,
) -> Result<Pid, Failure> {
    let on_terminal = request.terminal.as_ref().map_or([false; 3], |terminal| terminal.streams);
    let mut given = given.iter().map(AsFd::as_fd);
    let streams = on_terminal.map(|on_terminal| if on_terminal { terminal } else { given.next() });
    let streams: Option<Vec<_>> = streams.into_iter().collect();
    let variables = request
        .variables
        .iter()
        .map(|(name, value)| c_string([name.as_os_str(), value].join(OsStr::new("="))));
    spawn(&Program {
        candidates: &candidates(request)?,
        arguments: &request.arguments.iter().map(c_string).collect::<io::Result<Vec<_>>>()?,
        environment: &variables.collect::<io::Result<Vec<_>>>()?,
        descriptors: &streams.ok_or(rustix::io::Errno::MFILE)?,
        directory: Some(&c_string(&request.directory)?),
        group,
        limits,
        umask: request.umask,
        may_be_stopped,
        #[cfg(target_os = "linux")]
        identity: None,
    })
}

fn candidates(request: &Spawn) -> io::Result<Vec<CString>> {
    let program: &OsString = request.arguments.first().ok_or(io::ErrorKind::InvalidInput)?;
    if program.is_empty() || program.as_bytes().contains(&b'/') {
        return Ok(vec![c_string(program)?]);
    }
    let path = request.variables.iter().find(|(name, _)| name == "PATH");
    let path = path.map_or(OsStr::new(DEFAULT_PATH), |(_, value)| value);
    std::env::split_paths(path).map(|folder| c_string(folder.join(program))).collect()
}

/// Makes a terminal. Gives the master side, and the side that the command gets.
pub(super) type Terminals = Box<dyn Fn() -> io::Result<[OwnedFd; 2]>>;

pub(super) fn usual_terminal() -> io::Result<[OwnedFd; 2]> {
    let master = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::pty::grantpt(&master)?;
    rustix::pty::unlockpt(&master)?;
    let name = rustix::pty::ptsname(&master, Vec::new())?;
    Ok([master, rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY, Mode::empty())?])
}

pub(super) fn open_terminal(wanted: &Terminal, make: &Terminals) -> io::Result<[OwnedFd; 2]> {
    let [master, terminal] = make()?;
    let size = Winsize { ws_row: wanted.rows, ws_col: wanted.columns, ws_xpixel: 0, ws_ypixel: 0 };
    rustix::termios::tcsetwinsize(&terminal, size)?;
    Ok([master, terminal])
}
