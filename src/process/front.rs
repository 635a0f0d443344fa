//! A stand-in process for the user's shell to suspend.
//!
//! A suspended launcher could not cover files or enforce limits, while whatever the command left
//! in the background would run on. So on a terminal the launcher forks, and only the parent stops.
//!
//! A signal for the job reaches both processes, and one for its PID only the stand-in. So that the
//! command gets each once, the launcher passes on those that the stand-in tells it of.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::readable;
use super::relay::{FORWARDED, release_streams};
use crate::sys::process::{exit_now, fork, kill};
use crate::sys::signals::{Caught, Signals, raise_uncaught};

/// The launcher's line to its stand-in. It is readable when the stand-in has a signal, or has died.
#[derive(Debug)]
pub(crate) struct Front(Channel);

/// What the stand-in tells the launcher.
#[derive(Serialize, Deserialize)]
enum News {
    Caught { signal: i32, sender: i32, from_terminal: bool },
    Continued,
}

impl Front {
    /// Forks, and returns in the child alone. The caller has one thread.
    pub(crate) fn split_off() -> io::Result<Self> {
        let (near, far) = Channel::pair()?;
        let Some(launcher) = fork()? else { return Ok(Self(far)) };
        drop(far);
        let _ = stand_in(launcher, &near);
        exit_now(125)
    }

    /// Stops the stand-in. Returns when it has been continued, with the signals that came meanwhile.
    pub(crate) fn suspend(&self, signal: i32) -> Vec<Caught> {
        let _ = self.0.send(&signal);
        std::iter::from_fn(|| self.next_signal().ok()?).collect()
    }

    /// Waits for news, and gives it if it is a signal. Fails if the stand-in has died.
    pub(super) fn next_signal(&self) -> io::Result<Option<Caught>> {
        let News::Caught { signal, sender, from_terminal } = self.0.receive()? else {
            return Ok(None);
        };
        Ok(Some(Caught { signal: signal.try_into()?, sender, from_terminal }))
    }
}

/// Whether the launcher has its own copy of a signal for certain. The terminal signals both
/// processes, except that a hang-up goes to a session's leader.
pub(super) fn reaches_both(caught: Caught) -> bool {
    caught.from_terminal && caught.signal != Signal::SIGHUP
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
                let stopped = line.receive().map(raise_uncaught);
                // A shell ends a suspended job by signalling it first, and continuing it then.
                forward(&signals, launcher, Some(line));
                stopped.and_then(|()| line.send(&News::Continued)).is_ok()
            });
        }
        forward(&signals, launcher, line);
    }
}

fn forward(signals: &Signals, launcher: Pid, line: Option<&Channel>) {
    while let Some(caught @ Caught { signal, sender, from_terminal }) = signals.next() {
        if sender != launcher.as_raw_pid() && signal != Signal::SIGCHLD && !reaches_both(caught) {
            let signal = signal as i32;
            // While it has no command, the launcher catches nothing and takes the default action.
            kill(launcher.as_raw_pid(), signal);
            let _ = line.map(|line| line.send(&News::Caught { signal, sender, from_terminal }));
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
