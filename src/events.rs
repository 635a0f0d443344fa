//! What a jail reports while it runs. No event holds a secret or a query string.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Something that happened in a jail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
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
