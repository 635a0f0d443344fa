//! How a command ended.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use crate::events::Limit;

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// The command's own status, as if it had run outside.
    pub status: ExitStatus,
    /// Why, if the jail ended it.
    pub cause: Option<Cause>,
}

/// Why a jail ended a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cause {
    /// It ran past its timeout.
    TimedOut,
    /// The jail went past one of `jail.limits`.
    Limit {
        /// Which.
        limit: Limit,
        /// What it is set to, in bytes or as a count.
        value: u64,
    },
    /// The jail could no longer keep its file rules, so it stopped.
    Unguarded {
        /// What went wrong.
        reason: String,
    },
}

impl Exit {
    /// Whether it exited with status 0.
    pub fn success(&self) -> bool {
        self.status.success()
    }

    /// The exit code, unless a signal ended it.
    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// The signal that ended it, if one did.
    pub fn signal(&self) -> Option<i32> {
        self.status.signal()
    }

    /// Whether it was killed for running past its timeout.
    pub fn timed_out(&self) -> bool {
        self.cause == Some(Cause::TimedOut)
    }

    /// Ends this process with the same exit code, or by the same signal. No destructor runs.
    pub fn pass_on(&self) -> ! {
        crate::process::front::end_as(self.status)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Some(cause) => cause.fmt(f),
            None => self.status.fmt(f),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mebibytes = |bytes: &u64| *bytes as f64 / f64::from(1 << 20);
        match self {
            Self::TimedOut => f.write_str("the command ran past its timeout"),
            Self::Limit { limit: Limit::Memory, value } => {
                write!(f, "the jail went past jail.limits.memory ({:.0} MiB)", mebibytes(value))
            }
            Self::Limit { limit: Limit::Processes, value } => {
                write!(f, "the jail went past jail.limits.processes ({value}, threads included)")
            }
            Self::Limit { limit: Limit::FileSize, value } => {
                write!(f, "a file went past jail.limits.file_size ({value} bytes)")
            }
            Self::Unguarded { reason } => write!(f, "the jail was stopped: {reason}"),
        }
    }
}
