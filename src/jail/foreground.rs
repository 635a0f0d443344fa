//! For programs that stand in for one jailed command, as `vis-jail run` does.

use std::io;

use rustix::fs::Mode;

use super::stdio::Stream;
use super::{Command, Exit};
use crate::backend::{self, Init};
use crate::error::Step;
use crate::process::console::{self, Console};
use crate::process::front::Front;
use crate::process::protocol::Terminal;
use crate::process::relay::Relay;
use crate::{Backend, Error};

/// This process's terminal, signals and standard streams, to be lent to a command.
///
/// Agents that keep streams of their own have no use for it: they call [`Command::spawn`].
#[derive(Debug, Default)]
pub struct Foreground {
    front: Option<Front>,
    pub(super) head_start: Option<(Backend, Init)>,
}

impl Foreground {
    /// For a command of a jail that this process is about to start. Call it first thing in `main`.
    ///
    /// On a terminal it forks, and returns in the child. The parent is what the user's shell
    /// suspends, so the jail stays guarded meanwhile. With other threads running it does nothing.
    pub fn claim() -> io::Result<Self> {
        let splits = Console::exists() && crate::sys::process::has_one_thread();
        Ok(Self { front: splits.then(Front::split_off).transpose()?, head_start: None })
    }

    /// Starts making a backend's namespaces, so that loading the policy overlaps it. Name the one
    /// that the jail is likely to be given, or none for the default. A wrong guess only costs time.
    ///
    /// The jail's init is then a fork of this process. It erases the environment and the
    /// arguments, so call this before anything secret has been read or copied.
    pub fn start_early(&mut self, backend: Option<Backend>) {
        let can_fork = crate::sys::process::has_one_thread();
        self.head_start = can_fork.then(|| backend::head_start(backend)).flatten();
    }

    /// Asks the user on the controlling terminal, and gives the line that they type.
    ///
    /// The command can neither see the answer nor give it. With no terminal, there is none.
    pub fn ask(question: &str) -> Option<String> {
        console::ask(question)
    }
}

impl Command {
    /// Runs the command as if it were this process: with its streams and its signals, and on a
    /// terminal of the command's own, with job control, where this process has a terminal.
    ///
    /// It closes this process's stdin and stdout, unless they are the terminal.
    pub fn run_in(&self, foreground: &Foreground) -> Result<Exit, Error> {
        let console = Console::find();
        let mut command = self.clone();
        command.kill_on_drop(true);
        let umask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
        rustix::process::umask(umask);
        command.invocation.umask = Some(umask.as_raw_mode());
        command.invocation.terminal = console.as_ref().map(|console| Terminal {
            rows: 0,
            columns: 0,
            streams: console.streams,
            job_control: true,
        });
        let mut relay = Relay::new(foreground.front.as_ref()).step(|| "catch signals")?;
        let starting = command.ask([Stream::Inherit, Stream::Inherit, Stream::Inherit])?;
        if let Some((console, master)) = console.zip(starting.terminal()?) {
            relay.join(console, master, &starting.link).step(|| "set the terminal up")?;
        }
        let handle = starting.started()?;
        Ok(handle.ended(relay.run(&handle.link)))
    }
}
