//! What a launcher and a jail's init say to each other about the jail itself.

use std::io;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::plan::layout::{Cover, Layout};
use crate::process::protocol::ProcessLimits;

/// The first message. Its first descriptor is the channel for commands; any others are files
/// that commands may open again as `/dev/stdout` and the like.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub layout: Layout,
    pub limits: ProcessLimits,
    /// File system calls are shown to the launcher too.
    pub trace: bool,
    pub processors: Processors,
}

/// Where the user lets commands run. The init's own affinity is narrower while it starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Processors(pub Vec<usize>);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Cover(Vec<Cover>),
    /// Hides files of a draft's lower layer, whether or not they show yet.
    Withhold(Vec<Cover>),
    /// A socket of the jail's network, which comes with the answer.
    Socket {
        family: u16,
        kind: u32,
    },
}

/// The answer to [`Setup`] and to each [`Request`].
pub(crate) type Answer = Result<(), Fault>;

/// An [`Error`] on its way out of the init.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Fault {
    Unenforceable { what: String, fix: String },
    Setup { step: String, errno: Option<i32>, cause: String },
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Unenforceable { what, fix } => Self::Unenforceable { what, fix },
            Error::Setup { step, cause } => {
                Self::Setup { step, errno: cause.raw_os_error(), cause: cause.to_string() }
            }
            other => Self::Setup { step: "start".into(), errno: None, cause: other.to_string() },
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Unenforceable { what, fix } => Self::Unenforceable { what, fix },
            Fault::Setup { step, errno, cause } => {
                let cause = errno.map_or(io::Error::other(cause), io::Error::from_raw_os_error);
                Self::Setup { step, cause }
            }
        }
    }
}
