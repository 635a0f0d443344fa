//! Validated types and pure decisions. Nothing here does I/O.

pub mod files;
pub mod network;
mod origin;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

pub use origin::{Origin, Sourced};

/// What a jail allows. It is a snapshot: editing the files later does not change it.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub(crate) enabled: Option<Sourced<bool>>,
    pub(crate) launcher: Launcher,
    pub(crate) files: files::FilePolicy,
    pub(crate) network: network::NetworkPolicy,
    pub(crate) limits: Limits,
    /// Problems that did not stop the policy from loading.
    pub(crate) warnings: Vec<String>,
}

/// The launcher's own surroundings, captured once. Nothing else reads the process environment.
#[derive(Clone, Default)]
pub(crate) struct Launcher {
    /// Where commands start: absolute, with no links.
    pub start_dir: PathBuf,
    /// The home directory as `HOME` spells it.
    pub home: PathBuf,
    /// vis-jail's own state, which no jail can reach: approvals, private homes, indexes, drafts.
    pub state_dir: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
}

impl Launcher {
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
    }
}

impl std::fmt::Debug for Launcher {
    /// Leaves the variables out, since they hold secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Launcher").field("start_dir", &self.start_dir).finish_non_exhaustive()
    }
}

/// Resource limits. Memory and processes count over the whole jail.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How long one command may run.
    pub timeout: Option<Sourced<Duration>>,
    /// Bytes of memory.
    pub memory: Option<Sourced<u64>>,
    /// Processes at one time.
    pub processes: Option<Sourced<u64>>,
    /// Open descriptors in one process.
    pub open_files: Option<Sourced<u64>>,
    /// Bytes in one file.
    pub file_size: Option<Sourced<u64>>,
}
