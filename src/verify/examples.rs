//! A place for a canary that one of the user's deny patterns matches.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::policy::files::PathPattern;
use crate::policy::files::pattern::Segment;
use crate::policy::files::wildcard::{Token, Wildcard};

/// Gives an existing folder, and a path in it whose first name has `unique` in it. So a canary never
/// takes a name that means something to the user. A pattern for one fixed file has no such place.
pub(super) fn place(pattern: &PathPattern, unique: &str) -> Option<(PathBuf, PathBuf)> {
    let folder = pattern.fixed_prefix();
    let rest = &pattern.segments[folder.iter().count() - 1..];
    let names = rest.iter().map(|segment| match segment {
        Segment::Name(name) => Some(name.clone()),
        Segment::AnyDepth => Some(unique.into()),
        Segment::Wildcard(wildcard) => matching(wildcard, unique),
    });
    let mut inside = names.collect::<Option<PathBuf>>()?;
    if rest.is_empty() || pattern.folders_only {
        inside.push(unique);
    }
    let is_unique = inside.iter().next()?.to_string_lossy().contains(unique);
    (is_unique && folder.is_dir()).then_some((folder, inside))
}

fn matching(wildcard: &Wildcard, unique: &str) -> Option<OsString> {
    let spell = |token: &Token| match token {
        Token::Text(text) => text.clone(),
        Token::AnyText => unique.into(),
        Token::Class { negated: false, ranges } => ranges.iter().take(1).map(|it| it.0).collect(),
        Token::AnyCharacter | Token::Class { .. } => "_".into(),
    };
    let mut names = wildcard.alternatives.iter().map(|it| it.iter().map(spell).collect::<String>());
    let is_a_name = |name: &str| !name.contains('/') && !["", ".", ".."].contains(&name);
    names.find(|name| is_a_name(name) && wildcard.matches(name.as_bytes())).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_canary_matches_its_pattern_under_a_name_of_its_own() {
        let project = tempfile::tempdir().unwrap();
        std::fs::create_dir(project.path().join("secrets")).unwrap();
        let example = |text| {
            let pattern = PathPattern::parse(text, project.path(), project.path()).unwrap();
            let (folder, inside) = place(&pattern, "ID")?;
            Some(folder.join(inside).strip_prefix(project.path()).unwrap().display().to_string())
        };
        assert_eq!(example("**/.env").unwrap(), "ID/.env");
        assert_eq!(example("**/id_[a-z]?{sa,x}*").unwrap(), "ID/id_a_saID");
        assert_eq!(example("*.pem").unwrap(), "ID.pem");
        assert_eq!(example("secrets").unwrap(), "secrets/ID");
        assert_eq!(example("secrets/*/key").unwrap(), "secrets/ID/key");
        for only_real_names in [".env", "missing/*", "{.env,.envrc}", "key?", "**/{..,.}/x"] {
            assert_eq!(example(only_real_names), None, "{only_real_names}");
        }
    }
}
