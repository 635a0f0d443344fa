//! The choices that are made before a jail starts.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;

use super::audience::Audience;
use super::host::Host;
use super::{Foreground, Jail};
use crate::backend::Init;
use crate::egress::Hooks;
use crate::events::Event;
use crate::policy::Policy;
use crate::{Backend, Error};

/// The choices that are made before a jail starts. See [`Jail::builder`].
#[must_use]
pub struct JailBuilder {
    pub(super) policy: Policy,
    pub(super) backend: Option<Backend>,
    pub(super) audience: Arc<Audience>,
    pub(super) hooks: Hooks,
    pub(super) trace: bool,
    pub(super) draft: Option<String>,
    pub(super) init_program: Option<PathBuf>,
    /// The jail is for one command, which this process stands in for.
    pub(super) is_foreground: bool,
    pub(super) head_start: Option<(Backend, Init)>,
    /// Files that commands may open again as `/dev/stdout` and the like.
    pub(super) streams: Vec<BorrowedFd<'static>>,
}

impl JailBuilder {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            policy,
            backend: None,
            audience: Arc::default(),
            hooks: Hooks::default(),
            trace: false,
            draft: None,
            init_program: None,
            is_foreground: false,
            head_start: None,
            streams: Vec::new(),
        }
    }

    /// Uses this backend or fails. `None`, the default, takes the first that enforces the policy.
    pub fn backend(mut self, backend: impl Into<Option<Backend>>) -> Self {
        self.backend = backend.into();
        self
    }

    /// Calls `listener` with every event, the warnings of the start included.
    ///
    /// It is called from the jail's own threads, which wait for it. It must not stop the jail.
    pub fn on_event(self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.audience.join_for_good(listener);
        self
    }

    /// Sets the callbacks that filter requests and responses, and that decide on unlisted hosts.
    pub fn hooks(mut self, hooks: Hooks) -> Self {
        self.hooks = hooks;
        self
    }

    /// Also reports each file that commands are refused, as [`Event::FileRefused`]. This slows
    /// down work on files.
    pub fn trace(mut self, trace: bool) -> Self {
        self.trace = trace;
        self
    }

    /// Runs on the project's [draft](crate::draft) of this name, which is started if need be.
    pub fn draft(mut self, name: impl Into<String>) -> Self {
        self.draft = Some(name.into());
        self
    }

    /// Keeps commands from changing, moving or removing an existing file, such as a log.
    pub fn protect(mut self, file: impl Into<PathBuf>) -> Self {
        self.policy.files.config_files.push(file.into());
        self
    }

    /// Names the `vis-jail` command, of this library's version, as the program of the jail's init.
    ///
    /// By default that is this process's own program. Set it if this library is part of a shared
    /// library, such as a Python extension.
    pub fn init_program(mut self, path: impl Into<PathBuf>) -> Self {
        self.init_program = Some(path.into());
        self
    }

    /// Prepares the jail for [`Command::run_in`](super::Command::run_in) this foreground.
    ///
    /// Such a jail is for that one command. Stop it once the command has ended.
    pub fn foreground(mut self, foreground: &mut Foreground) -> Self {
        self.is_foreground = true;
        self.head_start = foreground.head_start.take();
        self.streams = super::stdio::standard_streams_that_are_files();
        self
    }

    /// Starts the jail. If the host cannot enforce all of the policy, it fails.
    pub fn start(self) -> Result<Jail, Error> {
        let audience = Arc::clone(&self.audience);
        match Host::start(self) {
            Ok(host) => Ok(Jail { place: Arc::new(host), audience }),
            Err(error) => {
                audience.tell(&Event::NotStarted { reason: error.to_string() });
                Err(error)
            }
        }
    }
}
