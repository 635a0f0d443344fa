//! Validated types and pure decisions. Nothing here does I/O.

pub(crate) mod environment;
pub mod files;
pub mod network;
mod origin;
pub(crate) mod summary;
mod widen;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use environment::Source;
pub use origin::{Origin, Sourced};
pub use summary::Setting;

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
    pub(crate) environment: environment::EnvironmentPolicy,
    /// The config files that were read, in order.
    pub(crate) sources: Vec<PathBuf>,
    /// What the named profiles grant beyond hosts, in words.
    pub(crate) profile_grants: Vec<Sourced<String>>,
    /// Where the allowlist was started, which an empty one cannot say itself.
    pub(crate) allowlist_origin: Origin,
}

impl Policy {
    /// What the files said in `jail.enabled`, if they said anything.
    pub fn enabled(&self) -> Option<bool> {
        self.enabled.as_ref().map(|enabled| enabled.value)
    }

    /// Whether commands are confined, which they are unless `jail.enabled` is false.
    pub fn confines(&self) -> bool {
        self.enabled() != Some(false)
    }

    /// Where commands start.
    pub fn start_dir(&self) -> &Path {
        &self.launcher.start_dir
    }

    /// The project's folder, unless the jail has none.
    pub fn workspace(&self) -> Option<&Path> {
        self.files.workspace.as_ref().map(|workspace| &*workspace.value.path)
    }

    /// The folder that private homes and drafts are kept by.
    pub(crate) fn project(&self) -> &Path {
        self.workspace().unwrap_or(self.start_dir())
    }

    /// What may be read, written and run.
    pub fn files(&self) -> &files::FilePolicy {
        &self.files
    }

    /// Which hosts, ports and requests may be reached.
    pub fn network(&self) -> &network::NetworkPolicy {
        &self.network
    }

    /// The resource limits.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The config files that were read, in order.
    pub fn sources(&self) -> &[PathBuf] {
        &self.sources
    }

    /// Problems that did not stop the policy from loading.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Keys that cannot both hold, each at the place that should change.
    pub(crate) fn contradictions(&self) -> Vec<Sourced<String>> {
        let mut found = self.network.problems();
        for (name, Sourced { value: declared, origin }) in &self.environment.declared {
            for host in declared.only_for.iter().flatten() {
                if let Some(excluded) = self.network.exclusion_of(host) {
                    let message = format!(
                        "{name} is only for {host}, but exclude_domains ({}) keeps it from being \
                         put into requests; remove one of the two",
                        excluded.origin
                    );
                    found.push(Sourced::new(message, origin.clone()));
                }
            }
        }
        found
    }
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

    /// Puts `${name}` back where `text` has its value. One of a few letters is left, since it
    /// would match all over.
    pub(crate) fn conceal(&self, name: &str, text: &mut String) {
        let value = self.variable(name).and_then(OsStr::to_str).filter(|value| value.len() > 3);
        let Some(value) = value else { return };
        // Host names come back in lower case.
        let lowered = value.to_lowercase();
        let found = if text.contains(value) { value } else { &lowered };
        *text = text.replace(found, &format!("${{{name}}}"));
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
