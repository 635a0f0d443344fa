//! The launcher's handle on a jail's init, the process that everything in the jail descends from.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once};

use rustix::process::Pid;

use super::protocol::{Answer, Request, Setup};
use crate::Error;
use crate::error::Step;
use crate::process::channel::Channel;
use crate::process::protocol::Order;
use crate::sync::lock;
use crate::sys::entry::ROLE_VARIABLE;
use crate::sys::files::open_null;
use crate::sys::release::abandon;
use crate::sys::spawn::{Group, Program, c_string, spawn};

/// Dropping it ends the jail, and waits until every process is gone.
#[derive(Debug)]
pub(crate) struct Init {
    pid: Pid,
    stopped: AtomicBool,
    /// The folder that is the jail's `/dev/shm`, if that is not a mount.
    pub shared_memory: Option<PathBuf>,
    reaped: Once,
    keeper: Turns,
    commands: Turns,
    /// The init's end of `commands`, until it is handed over.
    far_commands: Option<Channel>,
    /// Where the init, or a program that starts it, explains why it died.
    complaints: Option<PipeReader>,
    /// Holding them means that the init's exit does not take them down.
    namespaces: Mutex<Vec<OwnedFd>>,
    /// This process exits as soon as the jail has ended.
    pub(super) ends_launcher: bool,
}

/// A channel that threads take turns on, and that can be closed in the middle of a turn.
#[derive(Debug)]
struct Turns(Channel, Mutex<()>);

impl Turns {
    fn take<T>(&self, turn: impl FnOnce(&Channel) -> T) -> T {
        let _guard = lock(&self.1);
        turn(&self.0)
    }
}

/// How to start an init.
pub(super) struct Start<'a> {
    /// Which init it becomes; see [`super::become_init`].
    pub role: &'a str,
    pub program: &'a Path,
    pub arguments: &'a [&'a OsStr],
    /// They become descriptors 4, 5 and so on.
    pub descriptors: &'a [OwnedFd],
    /// The launcher's `LD_LIBRARY_PATH`, which an embedder may need to start at all.
    pub libraries: Option<OsString>,
    #[cfg(target_os = "linux")]
    pub identity: Option<&'a crate::sys::namespace::Identity>,
}

impl<'a> Start<'a> {
    pub(super) fn new(role: &'a str, program: &'a Path) -> Self {
        Self {
            role,
            program,
            arguments: &[],
            descriptors: &[],
            libraries: std::env::var_os("LD_LIBRARY_PATH"),
            #[cfg(target_os = "linux")]
            identity: None,
        }
    }

    pub(super) fn spawn(&self) -> io::Result<Init> {
        let (near, far) = Channel::pair()?;
        let null = open_null()?;
        let (complaints, complain) = io::pipe()?;
        let mut descriptors = vec![null.as_fd(), null.as_fd(), complain.as_fd(), far.as_fd()];
        descriptors.extend(self.descriptors.iter().map(AsFd::as_fd));
        let arguments = [OsStr::new("vis-jail-init")].into_iter();
        let arguments = arguments.chain(self.arguments.iter().copied()).map(c_string);
        let libraries = self
            .libraries
            .as_ref()
            .map(|path| c_string([OsStr::new("LD_LIBRARY_PATH"), path].join(OsStr::new("="))));
        let role = c_string(format!("{ROLE_VARIABLE}={}", self.role));
        #[cfg(test)]
        let libraries = libraries.into_iter().chain(crate::layer::setting().map(c_string));
        let pid = spawn(&Program {
            candidates: &[c_string(self.program)?],
            arguments: &arguments.collect::<io::Result<Vec<CString>>>()?,
            environment: &libraries.into_iter().chain([role]).collect::<io::Result<Vec<_>>>()?,
            descriptors: &descriptors,
            directory: Some(c"/"),
            // Out of the way of signals meant for the launcher's group.
            group: Group::Session(None),
            limits: &[],
            umask: None,
            may_be_stopped: false,
            #[cfg(target_os = "linux")]
            identity: self.identity,
        })?;
        Init::new(pid, near, Some(complaints))
    }
}

impl Init {
    pub(super) fn new(
        pid: Pid,
        keeper: Channel,
        complaints: Option<PipeReader>,
    ) -> io::Result<Self> {
        let (commands, far_commands) = Channel::pair()?;
        let [keeper, commands] = [keeper, commands].map(|channel| Turns(channel, Mutex::new(())));
        Ok(Self {
            pid,
            stopped: AtomicBool::new(false),
            shared_memory: None,
            reaped: Once::new(),
            keeper,
            commands,
            far_commands: Some(far_commands),
            complaints,
            namespaces: Mutex::default(),
            ends_launcher: false,
        })
    }

    /// Lets it work beside the launcher until it is set up.
    #[cfg(target_os = "linux")]
    pub(super) fn apart(self) -> Self {
        super::protocol::Processors::of_caller().send_away(self.pid);
        self
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    /// Sends what only this kind of init needs to know. `set_up` reports any failure.
    pub(super) fn brief(&self, message: &impl serde::Serialize) {
        let _ = self.keeper.0.send(message);
    }

    /// Has the init build the jail. Gives the descriptors that it answers with.
    pub(super) fn set_up(
        &mut self,
        setup: &Setup,
        streams: &[BorrowedFd<'_>],
    ) -> Result<Vec<OwnedFd>, Error> {
        let commands = self.far_commands.take().expect("an init is set up once");
        let descriptors = [&[commands.as_fd()], streams].concat();
        // An init that has failed already cannot be written to, but has left its answer.
        let _ = self.keeper.0.send_with(setup, &descriptors);
        drop(commands);
        self.answer()
    }

    fn answer(&self) -> Result<Vec<OwnedFd>, Error> {
        match self.keeper.0.receive_with::<Answer>() {
            Ok((answer, descriptors)) => Ok(answer.map(|()| descriptors)?),
            Err(_) => {
                self.stop();
                let complaint = self.complaints.as_ref().and_then(|p| io::read_to_string(p).ok());
                let complaint = complaint.filter(|text| !text.is_empty());
                Err(io::Error::other(complaint.as_deref().map_or("it died", str::trim)))
                    .step(|| "start the jail's init")
            }
        }
    }

    /// Reads the second answer of an init that has namespaces, and gives the descriptors that its
    /// traffic arrives on. The namespaces are kept, to be taken down with nobody waiting.
    pub(crate) fn doorway(&self) -> Result<Vec<OwnedFd>, Error> {
        let mut doorway = self.answer()?;
        *lock(&self.namespaces) = doorway.split_off(doorway.len().saturating_sub(2));
        Ok(doorway)
    }

    pub(crate) fn ask(&self, request: &Request) -> io::Result<Vec<OwnedFd>> {
        let (answer, descriptors): (Answer, _) = self.keeper.take(|channel| {
            channel.send(request)?;
            channel.receive_with()
        })?;
        answer.map(|()| descriptors).map_err(|fault| match (Error::from(fault), request) {
            (Error::Setup { cause, .. }, Request::Socket { .. }) => cause,
            (error, _) => io::Error::other(error),
        })
    }

    pub(crate) fn order(&self, order: &Order, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.commands.take(|channel| channel.send_with(order, descriptors))
    }

    /// The init never writes to this channel, so it is readable only once the jail has ended.
    pub(crate) fn end_signal(&self) -> BorrowedFd<'_> {
        self.commands.0.as_fd()
    }

    /// Tells the init to kill everything and exit, as the launcher's death would.
    pub(crate) fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        self.commands.0.close();
        self.keeper.0.close();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Stops the init, and returns once it, and so the whole jail, has ended.
    pub(crate) fn end(&self) {
        self.reaped.call_once(|| {
            self.stop();
            let _ = crate::sys::process::wait_for(self.pid);
            let trigger = abandon(std::mem::take(&mut lock(&self.namespaces)));
            // The kernel's work would compete with the exit, so the exit is what sets it off.
            std::mem::forget(trigger.filter(|_| self.ends_launcher));
        });
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        self.end();
    }
}
