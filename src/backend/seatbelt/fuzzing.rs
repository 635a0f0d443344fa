use std::ffi::OsString;

use super::expression::{Expression, Purpose, Reach};
use super::sbpl::{Filter, Profile};
use crate::policy::files::pattern::Segment;
use crate::policy::files::wildcard::Wildcard;

/// A profile that denies these paths: as `render` prints it, and as text with its parameters.
pub fn seatbelt_profile(paths: &[Vec<u8>]) -> (String, (String, Vec<OsString>)) {
    let mut profile = Profile::default();
    profile.deny("file-read*", paths.iter().map(|path| Filter::Value("literal", path.clone())));
    (profile.to_text(), profile.with_parameters())
}

/// The expressions for a file name in `/`: as an exception, and as a denial.
pub fn seatbelt_expressions(pattern: &str) -> Option<[Vec<u8>; 2]> {
    let segments = [Segment::Wildcard(Wildcard::parse(pattern, true).ok()?)];
    Some([Purpose::Exception, Purpose::Denial { exact_names: 0 }].map(|purpose| {
        match Expression::new(&segments, purpose).matching(Reach::Itself) {
            Filter::Value(_, expression) => expression,
            other => unreachable!("{other:?}"),
        }
    }))
}
