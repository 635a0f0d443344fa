//! A command that has started.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStderr, ChildStdin, ChildStdout, ExitStatus};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use super::{Cause, Exit, Jail, Pty};
use crate::events::Event;
use crate::process::channel::Channel;
use crate::process::protocol::{Control, Report};
use crate::process::readable;
use crate::sync::lock;

/// A command that has started. It keeps its jail running.
#[derive(Debug)]
pub struct Child {
    /// Our end of stdin, if that is piped.
    pub stdin: Option<ChildStdin>,
    /// Our end of stdout, if that is piped.
    pub stdout: Option<ChildStdout>,
    /// Our end of stderr, if that is piped.
    pub stderr: Option<ChildStderr>,
    /// The command's terminal, if it has one. Dropping it hangs the terminal up.
    pub pty: Option<Pty>,
    pub(super) handle: Handle,
}

/// What a command wrote, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub exit: Exit,
    /// What it wrote to a piped stdout, or to its terminal.
    pub stdout: Vec<u8>,
    /// What it wrote to a piped stderr.
    pub stderr: Vec<u8>,
}

/// More than a pipe holds by default. It bounds the last read while a background process writes.
const MOST_LEFT_OVER: usize = 1 << 20;

impl Child {
    /// The command's process id, as the jail's own processes see it.
    pub fn id(&self) -> u32 {
        self.handle.pid
    }

    /// Kills the command and what it started. Killing one that has ended does nothing.
    pub fn kill(&self) {
        self.handle.control(Control::Kill);
    }

    /// Sends a signal, such as `libc::SIGINT`, to the command's process group.
    pub fn signal(&self, signal: i32) {
        self.handle.control(Control::SignalGroup(signal));
    }

    /// Closes stdin, and waits for the command to end.
    pub fn wait(&mut self) -> io::Result<Exit> {
        self.stdin = None;
        Ok(self.handle.wait())
    }

    /// Says how the command ended, if it has.
    pub fn try_wait(&self) -> io::Result<Option<Exit>> {
        self.wait_timeout(Duration::ZERO)
    }

    /// Waits for the command to end, for this long at most. Another thread may kill it meanwhile.
    pub fn wait_timeout(&self, timeout: Duration) -> io::Result<Option<Exit>> {
        let deadline = Instant::now().checked_add(timeout);
        loop {
            if self.handle.has_ended() || readable(&[Some(self.handle.link.as_fd())], deadline)?[0]
            {
                return Ok(Some(self.handle.wait()));
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Ok(None);
            }
        }
    }

    /// Closes stdin, and collects output until the command ends.
    ///
    /// It does not wait for a background process that still has the pipes open.
    pub fn wait_with_output(mut self) -> io::Result<Output> {
        let mut collector = Collector::new(&mut self)?;
        loop {
            let [a, b, c] = collector.sources();
            let ended = readable(&[a, b, c, Some(self.handle.link.as_fd())], None)?[3];
            collector.read_available()?;
            if ended {
                return Ok(collector.finish(self.handle.wait()));
            }
        }
    }
}

/// Gathers a command's output without ever blocking.
pub(super) struct Collector {
    /// The terminal, stdout and stderr, until each has closed.
    sources: [Option<Pty>; 3],
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Collector {
    pub(super) fn new(child: &mut Child) -> io::Result<Self> {
        child.stdin = None;
        let pipes =
            [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        let [stdout, stderr] = pipes.map(|pipe| pipe.map(|pipe| Pty(File::from(pipe))));
        let sources = [child.pty.take(), stdout, stderr];
        sources.iter().flatten().try_for_each(|source| rustix::io::ioctl_fionbio(source, true))?;
        Ok(Self { sources, stdout: Vec::new(), stderr: Vec::new() })
    }

    pub(super) fn sources(&self) -> [Option<std::os::fd::BorrowedFd<'_>>; 3] {
        self.sources.each_ref().map(|source| source.as_ref().map(AsFd::as_fd))
    }

    /// Says whether it stopped short of what there is.
    pub(super) fn read_available(&mut self) -> io::Result<bool> {
        let mut has_more = false;
        for (index, slot) in self.sources.iter_mut().enumerate() {
            let Some(source) = slot else { continue };
            let sink = if index == 2 { &mut self.stderr } else { &mut self.stdout };
            match source.take(MOST_LEFT_OVER as u64).read_to_end(sink) {
                Ok(MOST_LEFT_OVER) => has_more = true,
                Ok(_) => *slot = None,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(has_more)
    }

    pub(super) fn finish(self, exit: Exit) -> Output {
        Output { exit, stdout: self.stdout, stderr: self.stderr }
    }
}

/// The link to a running command.
#[derive(Debug)]
pub(super) struct Handle {
    jail: Jail,
    pub link: Channel,
    pub pid: u32,
    since: SystemTime,
    exit: Mutex<Option<Exit>>,
}

impl Handle {
    pub(super) fn new(jail: Jail, link: Channel, pid: u32, since: SystemTime) -> Self {
        Self { jail, link, pid, since, exit: Mutex::new(None) }
    }

    /// A command that has ended no longer listens, which is no error.
    pub(super) fn control(&self, control: Control) {
        let _ = self.link.send(&control);
    }

    fn has_ended(&self) -> bool {
        lock(&self.exit).is_some()
    }

    pub(super) fn wait(&self) -> Exit {
        let mut exit = lock(&self.exit);
        exit.get_or_insert_with(|| self.ended(self.link.receive())).clone()
    }

    /// With no report, the jail itself has ended, and that kills every command.
    pub(super) fn ended(&self, report: io::Result<Report>) -> Exit {
        let (wait_status, timed_out) = match report {
            Ok(Report::Exited { wait_status, timed_out }) => (wait_status, timed_out),
            _ => (libc::SIGKILL, false),
        };
        let status = ExitStatus::from_raw(wait_status);
        let cause = match status.success() {
            true => None,
            false if timed_out => Some(Cause::TimedOut),
            false => self.jail.place.cause(status, self.since),
        };
        let (pid, code, signal) = (self.pid, status.code(), status.signal());
        self.jail.audience.tell(&Event::Exited { pid, code, signal, timed_out });
        Exit { status, cause }
    }
}
