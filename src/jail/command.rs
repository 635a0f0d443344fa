//! A command for a jail, built as `std::process::Command` is.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::RawMode;
use serde::{Deserialize, Serialize};

use super::child::Handle;
use super::stdio::Stream;
use super::{Child, Exit, Jail, Output, Pty, Stdio};
use crate::Error;
use crate::environment::check_overrides;
use crate::error::Step;
use crate::events::Event;
use crate::policy::environment::Source;
use crate::process::channel::Channel;
use crate::process::protocol::{Report, Terminal};
use crate::sys::spawn::{Failure, Stage};

/// A command to run in a jail. See [`Jail::command`].
///
/// It starts in the policy's start directory, with the policy's environment. What it leaves
/// running in the background lives until the jail ends.
#[derive(Clone, Debug)]
pub struct Command {
    jail: Jail,
    pub(super) invocation: Invocation,
    streams: [Option<Stdio>; 3],
}

/// The part of a command that can travel to a named jail.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Invocation {
    pub arguments: Vec<OsString>,
    pub variables: Vec<(String, Source)>,
    pub directory: Option<OsString>,
    pub timeout: Option<Duration>,
    pub terminal: Option<Terminal>,
    pub kill_on_drop: bool,
    pub umask: Option<RawMode>,
}

type Message = (Report, Vec<OwnedFd>);

/// A command that has been asked for, and may yet fail to start.
pub(super) struct Starting<'a> {
    command: &'a Command,
    pub link: Channel,
    pipes: [Option<OwnedFd>; 3],
    since: SystemTime,
}

impl Command {
    pub(super) fn new(jail: Jail, program: &OsStr) -> Self {
        let invocation = Invocation { arguments: vec![program.into()], ..Invocation::default() };
        Self { jail, invocation, streams: [None, None, None] }
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.invocation.arguments.extend(arguments.into_iter().map(|each| each.as_ref().into()));
        self
    }

    /// Sets a variable for this command alone. As everywhere in a policy, blank means unset.
    pub fn env(&mut self, name: impl Into<String>, value: impl AsRef<OsStr>) -> &mut Self {
        self.env_from(name, Source::Literal(value.as_ref().into()))
    }

    /// Sets a variable for this command alone, from a source on the host.
    pub fn env_from(&mut self, name: impl Into<String>, source: Source) -> &mut Self {
        self.invocation.variables.push((name.into(), source));
        self
    }

    /// Leaves one of the policy's variables out for this command.
    pub fn env_remove(&mut self, name: impl Into<String>) -> &mut Self {
        self.env(name, "")
    }

    /// Sets the working directory. A relative one counts from the policy's start directory.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.invocation.directory = Some(directory.as_ref().into());
        self
    }

    /// Sets stdin.
    pub fn stdin(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[0] = Some(stream.into());
        self
    }

    /// Sets stdout.
    pub fn stdout(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[1] = Some(stream.into());
        self
    }

    /// Sets stderr.
    pub fn stderr(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[2] = Some(stream.into());
        self
    }

    /// Gives the command a terminal of its own, as every stream that has not been set.
    pub fn pty(&mut self, rows: u16, columns: u16) -> &mut Self {
        let terminal = Terminal { rows, columns, streams: [true; 3], job_control: false };
        self.invocation.terminal = Some(terminal);
        self
    }

    /// Kills the command, and what it started, after this long. `jail.limits.timeout` still holds.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.invocation.timeout = Some(timeout);
        self
    }

    /// Kills the command if its [`Child`] is dropped, or this process dies. By default it runs on.
    pub fn kill_on_drop(&mut self, kill: bool) -> &mut Self {
        self.invocation.kill_on_drop = kill;
        self
    }

    /// Starts the command. Streams that have not been set are inherited.
    pub fn spawn(&self) -> Result<Child, Error> {
        self.spawn_with([Stream::Inherit, Stream::Inherit, Stream::Inherit])
    }

    /// Runs the command to its end. Streams that have not been set are inherited.
    pub fn status(&self) -> Result<Exit, Error> {
        self.spawn()?.wait().step(|| "wait for the command")
    }

    /// Runs the command to its end, and collects its output. Unless it was set, stdin is empty.
    pub fn output(&self) -> Result<Output, Error> {
        self.spawn_for_output()?.wait_with_output().step(|| "wait for the command")
    }

    pub(super) fn spawn_for_output(&self) -> Result<Child, Error> {
        self.spawn_with([Stream::Null, Stream::Piped, Stream::Piped])
    }

    fn spawn_with(&self, defaults: [Stream; 3]) -> Result<Child, Error> {
        let mut starting = self.ask(defaults)?;
        let [stdin, stdout, stderr] = std::mem::take(&mut starting.pipes);
        Ok(Child {
            stdin: stdin.map(Into::into),
            stdout: stdout.map(Into::into),
            stderr: stderr.map(Into::into),
            pty: starting.terminal()?.map(|master| Pty(master.into())),
            handle: starting.started()?,
        })
    }

    /// Sends the request to the jail.
    pub(super) fn ask(&self, defaults: [Stream; 3]) -> Result<Starting<'_>, Error> {
        let since = SystemTime::now();
        let mut invocation = self.invocation.clone();
        let mut pipes = [None, None, None];
        let mut given = Vec::new();
        let link = check_overrides(&self.invocation.variables).and_then(|()| {
            for (number, (chosen, default)) in self.streams.iter().zip(&defaults).enumerate() {
                if let Some(terminal) = &mut invocation.terminal {
                    terminal.streams[number] &= chosen.is_none();
                    if terminal.streams[number] {
                        continue;
                    }
                }
                let stream = chosen.as_ref().map_or(default, |chosen| &chosen.0);
                let (theirs, ours) = stream.open(number).step(|| "open the command's streams")?;
                pipes[number] = ours;
                given.push(theirs);
            }
            self.jail.place.start(invocation, &given.iter().map(AsFd::as_fd).collect::<Vec<_>>())
        });
        Ok(Starting { command: self, link: link.map_err(|e| self.not_started(e))?, pipes, since })
    }

    fn program(&self) -> &OsStr {
        &self.invocation.arguments[0]
    }

    fn not_started(&self, error: Error) -> Error {
        self.jail.audience.tell(&Event::NotStarted { reason: error.to_string() });
        error
    }

    fn explain(&self, failure: Failure) -> Error {
        let (program, cause) = (self.program().to_owned(), io::Error::from(failure));
        let hint = || self.jail.place.explain_missing(&program);
        match failure.stage {
            Stage::Execute if failure.errno == libc::ENOENT => {
                Error::NotFound { hint: hint(), program }
            }
            Stage::Execute => Error::NotExecutable { hint: hint(), program, cause },
            Stage::Directory => {
                let directory = self.invocation.directory.as_deref().map(Path::new);
                let directory =
                    directory.map_or("the start directory".into(), Path::to_string_lossy);
                Error::Setup { step: format!("enter {directory} in the jail"), cause }
            }
            Stage::Prepare => Error::Setup { step: "start the command".into(), cause },
        }
    }
}

impl Starting<'_> {
    /// The master side of the command's terminal, if it asked for one.
    pub(super) fn terminal(&self) -> Result<Option<OwnedFd>, Error> {
        match self.command.invocation.terminal {
            Some(_) => Ok(self.report(self.link.receive_with())?.1.pop()),
            None => Ok(None),
        }
    }

    pub(super) fn started(self) -> Result<Handle, Error> {
        let is_job = self.command.invocation.terminal.as_ref().is_some_and(|it| it.job_control);
        let report = match self.link.receive_with() {
            // A job can kill its session's leader before that has told us of it.
            Err(_) if is_job => Report::Started { pid: 0 },
            received => self.report(received)?.0,
        };
        let Report::Started { pid } = report else { return Err(Error::Stopped) };
        let (jail, pid) = (&self.command.jail, pid.unsigned_abs());
        let program = self.command.program().to_string_lossy().into_owned();
        jail.audience.tell(&Event::Started { pid, program });
        Ok(Handle::new(jail.clone(), self.link, pid, self.since))
    }

    fn report(&self, received: io::Result<Message>) -> Result<Message, Error> {
        Err(self.command.not_started(match received {
            Ok((Report::Failed(failure), _)) => self.command.explain(failure),
            Ok(report) => return Ok(report),
            Err(_) => Error::Stopped,
        }))
    }
}
