//! Why a connection or a request did not go through. Each lane says it in its own protocol.

use std::fmt::Display;
use std::io;

use crate::policy::network::Target;

#[derive(Debug)]
pub(super) enum Failure {
    /// The policy, the user or a filter said no. The event has been sent.
    Refused(String),
    /// The client's message could not be understood.
    Malformed(String),
    /// It was allowed, but the other side could not be reached or trusted.
    Upstream(io::Error),
    /// An HTTP/2 server did not act on a request whose body is spent, so the client must resend it.
    TryAgain,
}

impl Failure {
    pub fn upstream(target: &Target, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        Self::Upstream(io::Error::new(cause.kind(), format!("cannot reach {target}: {cause}")))
    }

    pub fn malformed(what: impl Display) -> Self {
        Self::Malformed(what.to_string())
    }

    pub fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Refused(_) => io::ErrorKind::PermissionDenied,
            Self::Malformed(_) => io::ErrorKind::InvalidInput,
            Self::Upstream(cause) => cause.kind(),
            Self::TryAgain => io::ErrorKind::Interrupted,
        }
    }
}
