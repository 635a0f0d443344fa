//! What a jail reports while it runs. No event holds a secret or a query string.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Something that happened in a jail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A command has started. Its arguments are left out, since they may hold secrets.
    Started {
        /// Its process id, as the jail sees it.
        pid: u32,
        /// The program, as it was named.
        program: String,
    },
    /// The jail or a command could not start.
    NotStarted {
        /// Why.
        reason: String,
    },
    /// A command has ended, and has been waited for.
    Exited {
        /// Its process id, as the jail saw it.
        pid: u32,
        /// Its exit code, unless a signal ended it.
        code: Option<i32>,
        /// The signal that ended it, if one did.
        signal: Option<i32>,
        /// Whether it was killed for running past its timeout.
        timed_out: bool,
    },
    /// The jail killed all of its processes.
    Killed {
        /// The limit that was hit, or what else went wrong.
        reason: String,
    },
    /// A command was refused a file that the host has. Only a traced jail sees this.
    FileRefused {
        /// The file.
        path: PathBuf,
        /// What the command tried: `read`, `write` or `exec`.
        access: String,
        /// The deciding rule and where it was written, in one line.
        reason: String,
        /// The narrowest flag or YAML line that would allow it.
        fix: Option<String>,
    },
    /// Something is wrong, but the jail is no weaker for it.
    Warning {
        /// One line for a person.
        message: String,
    },
    /// The gate decided on a lookup, a connection or a request.
    Network(NetworkDecision),
    /// A file that tools on the host act on was created or changed while the jail ran.
    FileChanged {
        /// The file.
        path: PathBuf,
        /// Why it matters, and what was done about it.
        note: String,
    },
}

/// One of `jail.limits` that can end a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Limit {
    /// `memory`
    Memory,
    /// `processes`
    Processes,
    /// `file_size`
    FileSize,
}

/// One verdict of the gate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NetworkDecision {
    /// Whether it was let through.
    pub allowed: bool,
    /// How it arrived: `http`, `connect`, `socks`, `direct` or `dns`.
    pub lane: String,
    /// The canonical host name or address.
    pub host: String,
    /// The port; a lookup has none.
    pub port: Option<u16>,
    /// The method, when the request was seen.
    pub method: Option<String>,
    /// The path without its query, when the request was seen.
    pub path: Option<String>,
    /// The deciding rule and where it was written, in one line.
    pub reason: String,
    /// For a refusal, the narrowest flag or YAML line that would allow it.
    pub fix: Option<String>,
}

/// Where a jail's parts send their events. It may be called from any thread.
#[derive(Clone, Default)]
pub(crate) struct Observer(Option<Arc<Callback>>);

type Callback = dyn Fn(&Event) + Send + Sync;

impl Observer {
    pub(crate) fn new(callback: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }

    /// Builds the event only if somebody listens.
    pub(crate) fn emit(&self, event: impl FnOnce() -> Event) {
        if let Some(callback) = &self.0 {
            callback(&event());
        }
    }

    pub(crate) fn warn(&self, message: impl Into<String>) {
        self.emit(|| Event::Warning { message: message.into() });
    }
}
