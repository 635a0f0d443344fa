//! The library's face: a jail, and the commands that run in it.

pub mod asynchronous;
mod audience;
mod builder;
mod child;
mod command;
mod exit;
mod foreground;
mod host;
pub mod named;
mod pty;
mod stdio;

use std::ffi::OsStr;
use std::fmt;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, mpsc};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use self::audience::Audience;
pub use self::builder::JailBuilder;
pub use self::child::{Child, Output};
pub use self::command::Command;
use self::command::Invocation;
pub use self::exit::{Cause, Exit};
pub use self::foreground::Foreground;
pub use self::pty::Pty;
pub use self::stdio::Stdio;
use crate::error::Step;
use crate::events::Event;
use crate::policy::Policy;
use crate::process::channel::Channel;
use crate::{Backend, Error};

/// A running jail. Its commands share files, processes and loopback.
///
/// Clones are handles on the same jail, and any thread may use them. The jail ends, with every
/// process in it, on [`Jail::stop`], when the last handle and [`Child`] have been dropped, or when
/// this process dies.
///
/// ```
/// # use vis_jail::{Jail, config::Loader};
/// # let project = tempfile::tempdir()?;
/// let policy = Loader::new().directory(project.path()).load()?;
/// let jail = Jail::new(policy)?;
///
/// let output = jail.shell("echo hello > greeting && cat greeting").output()?;
/// assert_eq!(output.stdout, b"hello\n");
/// assert!(!jail.shell("touch /usr/greeting").output()?.exit.success());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Jail {
    place: Arc<dyn Place>,
    audience: Arc<Audience>,
}

/// Where a jail's commands start: in this process's own jail, or in a named one.
trait Place: Send + Sync {
    fn description(&self) -> &Description;
    /// Gives the command's link. `streams` are those that are not its terminal.
    fn start(&self, invocation: Invocation, streams: &[BorrowedFd<'_>]) -> Result<Channel, Error>;
    /// Why a program was not found, if that is the jail's doing.
    fn explain_missing(&self, program: &OsStr) -> Option<String>;
    /// Why a command that started at this time has failed, if that is the jail's doing.
    fn cause(&self, status: ExitStatus, since: SystemTime) -> Option<Cause>;
    /// Becomes readable when the jail ends.
    fn end_signal(&self) -> Option<BorrowedFd<'_>> {
        None
    }
    fn protect(&self, file: &Path) -> Result<(), Error>;
    fn stop(&self);
}

/// What a jail is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Description {
    /// What confines it. Nothing does under `enabled: false`.
    pub backend: Option<Backend>,
    /// Its workspace, if it has one.
    pub workspace: Option<PathBuf>,
    /// The process that holds it.
    pub pid: u32,
}

impl Jail {
    /// Starts a jail with the first backend that enforces all of the policy.
    pub fn new(policy: Policy) -> Result<Self, Error> {
        Self::builder(policy).start()
    }

    /// For a jail with callbacks, or with a backend of your choice.
    pub fn builder(policy: Policy) -> JailBuilder {
        JailBuilder::new(policy)
    }

    /// A command that runs `program`, which is looked for on the jail's `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(self.clone(), program.as_ref())
    }

    /// A command that runs a script with `/bin/sh`.
    pub fn shell(&self, script: impl AsRef<OsStr>) -> Command {
        let mut command = self.command("/bin/sh");
        command.arg("-c").arg(script);
        command
    }

    /// The jail's backend and workspace.
    pub fn description(&self) -> &Description {
        self.place.description()
    }

    /// A stream of the events from now on. They pile up until they are read or it is dropped.
    pub fn events(&self) -> mpsc::Receiver<Event> {
        let (sender, receiver) = mpsc::channel();
        self.audience.join(move |event| sender.send(event.clone()).is_ok());
        receiver
    }

    /// Calls `listener` with each event from now on. See [`JailBuilder::on_event`].
    pub fn on_event(&self, listener: impl Fn(&Event) + Send + Sync + 'static) {
        self.audience.join_for_good(listener);
    }

    /// From now on, keeps commands from changing, moving or removing a file that they have not
    /// opened. Before the start, [`JailBuilder::protect`] does that on every backend.
    pub fn protect(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let file = file.as_ref();
        self.place.protect(&file.canonicalize().step(|| format!("protect {}", file.display()))?)
    }

    /// Kills everything in the jail, and returns when it is gone and the last events are out.
    pub fn stop(&self) {
        self.place.stop();
    }
}

impl fmt::Debug for Jail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Jail").field(self.description()).finish()
    }
}
