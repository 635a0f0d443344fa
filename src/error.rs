//! Why a jail or a command could not start.

use std::ffi::OsString;
use std::io;

use crate::Backend;

/// Why a jail or a command could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The host cannot enforce part of the policy, so nothing was started.
    #[error("cannot enforce {what}\n  fix: {fix}")]
    Unenforceable {
        /// The restriction, and what stands in its way.
        what: String,
        /// What the user can do about it.
        fix: String,
    },
    /// A step of setting the jail up failed.
    #[error("cannot {step}: {cause}")]
    Setup {
        /// What was being done, such as "mount /usr".
        step: String,
        /// The operating system's answer.
        cause: io::Error,
    },
    /// No backend could build the jail on this host.
    #[error("no backend can enforce this policy here{}", list(failures))]
    NoBackend {
        /// Each backend that was tried, and why it failed.
        failures: Vec<(Backend, Error)>,
    },
    /// The jail has no such program.
    #[error("{}: command not found{}", program.display(), indented(hint))]
    NotFound {
        /// The program, as it was named.
        program: OsString,
        /// How to grant it, if the host has it.
        hint: Option<String>,
    },
    /// The program is there, but cannot be run.
    #[error("cannot run {}: {cause}{}", program.display(), indented(hint))]
    NotExecutable {
        /// The program, as it was named.
        program: OsString,
        /// The operating system's answer.
        cause: io::Error,
        /// The rule in the way, if there is one.
        hint: Option<String>,
    },
    /// A command may not be given this variable.
    #[error("cannot set {name}: {reason}")]
    Variable {
        /// The variable's name.
        name: String,
        /// Why not.
        reason: &'static str,
    },
    /// A named jail or a draft cannot be started or used under this name.
    #[error("{name}: {reason}")]
    Name {
        /// The name.
        name: String,
        /// Why not.
        reason: String,
    },
    /// The jail has ended, so it takes no more commands.
    #[error("the jail has ended")]
    Stopped,
}

fn indented(hint: &Option<String>) -> String {
    hint.iter().flat_map(|hint| hint.lines()).map(|line| format!("\n  {line}")).collect()
}

fn list(failures: &[(Backend, Error)]) -> String {
    let line = |(backend, error): &(Backend, Error)| indented(&Some(format!("{backend}: {error}")));
    failures.iter().map(line).collect::<String>()
        + "\n  `vis-jail doctor` shows how to fix this host"
}

/// Names the step that an operating system error belongs to.
pub(crate) trait Step<T> {
    fn step<S: Into<String>>(self, step: impl FnOnce() -> S) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step<S: Into<String>>(self, step: impl FnOnce() -> S) -> Result<T, Error> {
        self.map_err(|cause| Error::Setup { step: step().into(), cause: cause.into() })
    }
}
