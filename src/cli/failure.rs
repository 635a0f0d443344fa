//! A command's failure: what to say, and the exit status that goes with it.

use std::fmt::Display;

/// A refused config or wrong usage.
pub const USAGE: u8 = 2;
pub const TIMED_OUT: u8 = 124;
/// The jail could not be set up.
pub const SETUP: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// What to print on stderr, as it stands, and the status to exit with.
#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    pub message: String,
}

impl Failure {
    /// A failure in vis-jail's own voice. Line breaks stay; other control characters are escaped.
    pub fn new(status: u8, message: impl Display) -> Self {
        let lines: Vec<String> =
            message.to_string().lines().map(vis_jail::text::printable).collect();
        Self { status, message: format!("vis-jail: {}", lines.join("\n")) }
    }
}

impl From<vis_jail::Error> for Failure {
    fn from(error: vis_jail::Error) -> Self {
        use vis_jail::Error;
        let status = match error {
            Error::NotFound { .. } => NOT_FOUND,
            Error::NotExecutable { .. } => NOT_EXECUTABLE,
            Error::Variable { .. } | Error::Name { .. } => USAGE,
            _ => SETUP,
        };
        Self::new(status, error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(SETUP, error)
    }
}
