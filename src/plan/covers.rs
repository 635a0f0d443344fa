//! Turns restricted paths into the fewest covers that hold them in place.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::layout::{Cover, CoverKind};
use crate::policy::files::Access;
use crate::policy::files::denies::Denial;
use crate::policy::files::rules::{FileRules, Supply};

/// An existing path that is to be restricted.
#[derive(Clone, Debug)]
pub(super) struct Wanted {
    pub path: PathBuf,
    pub kind: CoverKind,
    /// Whether renaming a folder above it would free it, in this run or the next.
    pub pin_parents: bool,
}

impl Wanted {
    pub(super) fn new(path: PathBuf, kind: impl Into<CoverKind>) -> Self {
        Self { path, kind: kind.into(), pin_parents: true }
    }
}

impl From<Denial> for CoverKind {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Read => Self::Hidden,
            Denial::Write => Self::ReadOnly,
        }
    }
}

pub(super) fn strength(kind: CoverKind) -> u8 {
    match kind {
        CoverKind::Pinned => 0,
        CoverKind::ReadOnly => 1,
        CoverKind::Hidden => 2,
    }
}

/// Leaves out what the grants or another cover already restrict. Parents come first.
pub(super) fn covers(rules: &FileRules, wanted: impl IntoIterator<Item = Wanted>) -> Vec<Cover> {
    let mut chosen: HashMap<PathBuf, CoverKind> = HashMap::new();
    for Wanted { path, kind, pin_parents } in wanted {
        // What counts is the grant around it: when the host replaces a nested root, that shows.
        let around = rules.grant_over(path.parent().unwrap_or(&path));
        let Some((root, grant)) =
            around.filter(|(_, it)| matches!(it.what, Supply::Host(_))).or(rules.grant_over(&path))
        else {
            continue;
        };
        let writable =
            grant.what == Supply::Host(Access::ReadWrite) || rules.is_writable_ground(&path);
        if !(writable || kind == CoverKind::Hidden && matches!(grant.what, Supply::Host(_))) {
            continue;
        }
        if writable && pin_parents {
            pin_between(root, &path, &mut chosen);
        }
        if kind != CoverKind::Pinned || path != root {
            let entry = chosen.entry(path).or_insert(kind);
            *entry = std::cmp::max_by_key(*entry, kind, |&kind| strength(kind));
        }
    }
    ordered(rules, chosen)
}

/// Pins the folders that lead to each grant. Were one renamed, the next run would find something
/// else at the granted path, and this run's later covers would miss.
pub(super) fn with_grants_pinned(rules: &FileRules, covers: Vec<Cover>) -> Vec<Cover> {
    let mut chosen: HashMap<_, _> = covers.into_iter().map(|it| (it.path, it.kind)).collect();
    let watches_all = !rules.denies.rules.is_empty();
    for path in rules.grants.keys() {
        let Some((root, around)) = path.parent().and_then(|it| rules.grant_over(it)) else {
            continue;
        };
        let is_private = matches!(around.what, Supply::Private(_));
        let holds_writable = || {
            let within = rules.grants.range(path.clone()..).map(|(inner, _)| inner);
            within.take_while(|it| it.starts_with(path)).any(|it| rules.is_writable_ground(it))
        };
        if rules.is_writable_ground(root) || is_private && (watches_all || holds_writable()) {
            pin_between(root, path, &mut chosen);
        }
    }
    ordered(rules, chosen)
}

fn pin_between(root: &Path, path: &Path, chosen: &mut HashMap<PathBuf, CoverKind>) {
    let inside = |folder: &&Path| folder.as_os_str().len() > root.as_os_str().len();
    for folder in path.ancestors().skip(1).take_while(inside) {
        chosen.entry(folder.into()).or_insert(CoverKind::Pinned);
    }
}

fn ordered(rules: &FileRules, chosen: HashMap<PathBuf, CoverKind>) -> Vec<Cover> {
    let mut sorted: Vec<_> = chosen.into_iter().map(|(path, kind)| Cover { path, kind }).collect();
    sorted.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    let mut around: Vec<Cover> = Vec::new();
    sorted.retain(|cover| {
        while around.pop_if(|outer| !cover.path.starts_with(&outer.path)).is_some() {}
        let needed = around.last().is_none_or(|outer| strength(outer.kind) < strength(cover.kind));
        // A read-only root is mounted already, and may hold writable ones.
        let is_root =
            || cover.kind == CoverKind::ReadOnly && rules.grants.contains_key(&cover.path);
        if needed && cover.kind != CoverKind::Pinned && !is_root() {
            around.push(cover.clone());
        }
        needed
    });
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::files::rules::Granted;
    use crate::policy::{Origin, Sourced};

    #[test]
    fn a_read_only_root_stands_in_for_no_cover_in_a_writable_one() {
        let (mut rules, label) = (FileRules::default(), Sourced::new("root", Origin::BuiltIn));
        for (path, access) in [
            ("/w", Access::ReadWrite),
            ("/w/ref", Access::ReadOnly),
            ("/w/ref/out", Access::ReadWrite),
        ] {
            rules
                .grants
                .insert(path.into(), Granted { what: Supply::Host(access), label: label.clone() });
        }
        let paths = ["/w/ref", "/w/ref/out/config"].map(PathBuf::from);
        let wanted = paths.clone().map(|path| Wanted::new(path, CoverKind::ReadOnly));
        assert_eq!(covers(&rules, wanted).into_iter().map(|it| it.path).collect::<Vec<_>>(), paths);
    }
}
