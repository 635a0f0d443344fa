//! A stand-in process for the user's shell to suspend.
//!
//! A suspended launcher could not cover files or enforce limits, while whatever the command left
//! in the background would run on. So on a terminal the launcher forks, and only the parent stops.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};

use super::channel::Channel;
use super::readable;
use super::relay::{FORWARDED, release_streams};
use crate::sys::process::{exit_now, fork, kill};
use crate::sys::signals::{Signals, raise_uncaught};

/// The launcher's line to its stand-in. It is readable once the stand-in has died.
#[derive(Debug)]
pub(crate) struct Front(Channel);

impl Front {
    /// Forks, and returns in the child alone. The caller has one thread.
    pub(crate) fn split_off() -> io::Result<Self> {
        let (near, far) = Channel::pair()?;
        let Some(launcher) = fork()? else { return Ok(Self(far)) };
        drop(far);
        let _ = stand_in(launcher, &near);
        exit_now(125)
    }

    /// Stops the stand-in, and returns when it has been continued.
    pub(crate) fn suspend(&self, signal: i32) -> io::Result<()> {
        self.0.send(&signal)?;
        self.0.receive()
    }
}

impl AsFd for Front {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn stand_in(launcher: Pid, line: &Channel) -> io::Result<()> {
    let signals = Signals::catch(&[&FORWARDED[..], &[Signal::SIGCHLD]].concat())?;
    release_streams();
    let mut line = Some(line);
    loop {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
        while let Some((_, status)) = rustix::process::waitpid(Some(launcher), options)? {
            let Some(signal) = status.stopping_signal() else {
                end_as(ExitStatus::from_raw(status.as_raw()))
            };
            raise_uncaught(signal);
            kill(launcher.as_raw_pid(), libc::SIGCONT);
        }
        if readable(&[line.map(AsFd::as_fd), Some(signals.as_fd())], None)?[0] {
            line = line.filter(|line| {
                line.receive().map(raise_uncaught).and_then(|()| line.send(&())).is_ok()
            });
        }
        while let Some(caught) = signals.next() {
            // The terminal signals both processes, except that a hang-up goes to a session's leader.
            let reached_launcher = caught.sender == 0 && caught.signal != Signal::SIGHUP;
            let is_news =
                caught.sender != launcher.as_raw_pid() && caught.signal != Signal::SIGCHLD;
            if is_news && !reached_launcher {
                kill(launcher.as_raw_pid(), caught.signal as i32);
            }
        }
    }
}

/// Ends this process with the same exit code, or by the same signal.
pub(crate) fn end_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // The command has dumped its own core. This process's would hold secrets.
        let _ = rustix::process::setrlimit(
            Resource::Core,
            Rlimit { current: Some(0), maximum: Some(0) },
        );
        #[cfg(target_os = "linux")]
        let _ =
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        raise_uncaught(signal);
    }
    exit_now(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
