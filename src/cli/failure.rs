//! A command's failure: what to say, and the exit status that goes with it.

use std::fmt::Display;

/// A refused config or wrong usage.
pub const USAGE: u8 = 2;
/// The jail could not be set up.
pub const SETUP: u8 = 125;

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
        Self::new(SETUP, error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(SETUP, error)
    }
}
