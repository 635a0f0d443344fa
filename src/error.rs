//! Why a jail or a command could not start.

use std::io;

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
