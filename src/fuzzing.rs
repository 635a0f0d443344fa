//! The internals that the targets in `fuzz/` drive. Only `cargo fuzz` compiles this.

pub use crate::backend::seatbelt::fuzzing::*;
pub use crate::egress::fuzzing::*;
pub use crate::environment::fuzzing::*;
pub use crate::plan::fuzzing::*;
use crate::policy::files::wildcard::Wildcard;

/// The matcher for one file name.
pub fn wildcard(pattern: &str, braces: bool) -> Option<impl Fn(&[u8]) -> bool + use<>> {
    let wildcard = Wildcard::parse(pattern, braces).ok()?;
    Some(move |name: &[u8]| wildcard.matches(name))
}
