//! The file rules of a profile.
//!
//! A rule that names an operation outranks one that reaches it through a `*`, wherever they
//! stand. So a rule that overrides another always names the same operations.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::patterns::{self, Line};
use super::sbpl::{Filter, Profile};
use super::{MOST_BYTES, Places, too_large};
use crate::Error;
use crate::plan::layout::{CoverKind, Layout};
use crate::policy::files::Access;
use crate::policy::files::denies::Denial;
use crate::policy::files::rules::{Cause, FileRules, Supply};

/// `stat`, and following a link. It stays allowed on a denied file, so that listings work.
const SEE: &str = "file-read-metadata";
/// A denied read would not stop an exec or a clone.
const READ: &str = "file-read-data file-read-xattr file-clone process-exec*";
/// A hard link can be written through.
const WRITE: &str = "file-write* file-link";
const READ_AND_WRITE: &str =
    "file-read-data file-read-xattr file-clone process-exec* file-write* file-link";

pub(super) fn add(
    profile: &mut Profile,
    rules: &FileRules,
    layout: &Layout,
    places: &Places,
) -> Result<(), Error> {
    let lists = patterns::lists(rules);
    grants(profile, rules, places);
    restrictions(profile, rules, &lists)?;
    own(profile, rules, places);
    profile.heading("; Moving one of these would take what is denied under it out of its rule.");
    profile.deny("file-write-unlink", literals(pinned(rules, layout, &lists, places)));
    profile.heading("; The folders and links on the way to what is granted.");
    profile.allow(SEE, literals(on_the_way(rules, layout, places)));
    Ok(())
}

fn literals(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> impl Iterator<Item = Filter> {
    paths.into_iter().map(|path| Filter::of("literal", path.as_ref()))
}

fn subpaths(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> impl Iterator<Item = Filter> {
    paths.into_iter().map(|path| Filter::of("subpath", path.as_ref()))
}

fn granted(rules: &FileRules) -> impl Iterator<Item = &PathBuf> {
    rules.grants.iter().filter(|(_, grant)| grant.access().is_some()).map(|(path, _)| path)
}

fn grants(profile: &mut Profile, rules: &FileRules, places: &Places) {
    profile.heading("; The grants. One that lies inside another comes after it.");
    profile.allow(SEE, subpaths(granted(rules).chain(&places.keychains)));
    profile.allow(READ, subpaths(&places.keychains));

    let mut levels: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for (path, grant) in &rules.grants {
        let around = path.ancestors().skip(1).filter_map(|above| rules.grants.get(above));
        let accesses: Vec<_> = around.map(|grant| grant.access()).collect();
        let level = accesses.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        levels.entry(level).or_default().push((
            path,
            &grant.what,
            accesses.first().copied().flatten(),
        ));
    }
    for level in levels.values() {
        let those = |wanted: fn(&Supply, Option<Access>) -> bool| {
            level.iter().filter(move |(_, what, around)| wanted(what, *around)).map(|it| it.0)
        };
        let trees = |wanted| those(wanted).flat_map(|path| patterns::tree(path, rules));
        let read_only = |what: &Supply, _| *what == Supply::Host(Access::ReadOnly);
        profile.allow(READ, subpaths(those(read_only)));
        let writable = |what: &Supply, _| *what == Supply::Host(Access::ReadWrite);
        profile.allow(READ_AND_WRITE, subpaths(those(writable)));
        let devices = || literals(those(|what, _| *what == Supply::Device));
        profile.allow("file-read-data file-write-data file-ioctl", devices());
        profile.deny(
            WRITE,
            trees(|what, around| {
                *what == Supply::Host(Access::ReadOnly) && around == Some(Access::ReadWrite)
            }),
        );
        // Where a mount would hide the host's folder, a rule has to.
        profile.deny(
            READ_AND_WRITE,
            trees(|what, around| matches!(what, Supply::Private(_)) && around.is_some()),
        );
    }
}

fn restrictions(
    profile: &mut Profile,
    rules: &FileRules,
    lists: &[Vec<Line>],
) -> Result<(), Error> {
    let limits: BTreeMap<_, _> = rules.limits.iter().collect();
    let single = limits.iter().map(|(path, limit)| (limit.denial, patterns::tree(path, rules)));
    let (mut unreadable, mut unwritable, mut size) = (Vec::new(), Vec::new(), 0);
    for (denial, filters) in single.chain(lists.iter().flat_map(|it| patterns::filters(it, rules)))
    {
        size += filters.iter().map(Filter::size).sum::<usize>();
        if size > MOST_BYTES {
            return Err(too_large());
        }
        if denial == Denial::Read { &mut unreadable } else { &mut unwritable }.extend(filters);
    }
    profile.heading("; Protected files, and deny_write.");
    profile.deny(WRITE, unwritable);
    profile.heading("; deny_read, deny_exec, and vis-jail's own state.");
    profile.deny(READ_AND_WRITE, unreadable);

    profile.heading("; A rule sees where a link leads, so a denied link must not be followed.");
    let named = limits.iter().filter(|(_, limit)| {
        limit.denial == Denial::Read && matches!(limit.cause, Cause::Other(..))
    });
    let links = literals(named.map(|(path, _)| path));
    profile.deny(SEE, links.map(|link| Filter::all([link, Filter::is_a("SYMLINK")])));
    profile.heading("; A folder's clone would have the denied files in it too.");
    profile.deny("file-clone", [Filter::is_a("DIRECTORY")]);
    Ok(())
}

fn own(profile: &mut Profile, rules: &FileRules, places: &Places) {
    profile.heading("; The private folders, this jail's certificates, and its supervisor.");
    let read_only = [&places.supplied, &places.program];
    profile.allow(SEE, subpaths(places.private.iter().chain(read_only)));
    profile.allow(READ_AND_WRITE, subpaths(&places.private));
    profile.allow(READ, subpaths(read_only));
    // The next jail's init is started from this file, outside the sandbox.
    let program = Some(&places.program).filter(|it| rules.is_writable_ground(it));
    profile.deny(WRITE, program.into_iter().flat_map(|it| patterns::tree(it, rules)));
}

fn pinned(
    rules: &FileRules,
    layout: &Layout,
    lists: &[Vec<Line>],
    places: &Places,
) -> BTreeSet<PathBuf> {
    let parent = |path: &Path| path.parent().unwrap_or(path).to_owned();
    let covers = layout.covers.iter().map(|cover| match cover.kind {
        CoverKind::Pinned => cover.path.clone(),
        _ => parent(&cover.path),
    });
    let denials = lists.iter().flatten().filter(|line| !line.is_exception());
    let ends = covers
        .chain(rules.limits.keys().chain([&places.program]).map(|path| parent(path)))
        .chain(denials.map(Line::fixed_prefix))
        .chain(rules.grants.keys().chain([&places.temp_link]).cloned());
    let mut pinned = BTreeSet::new();
    for end in ends {
        let movable = end.ancestors().filter(|path| rules.is_writable_ground(path));
        pinned.extend(movable.map(Path::to_owned));
    }
    pinned.extend(places.private.iter().cloned());
    pinned
}

fn on_the_way<'a>(
    rules: &'a FileRules,
    layout: &'a Layout,
    places: &'a Places,
) -> BTreeSet<&'a Path> {
    let links = layout.links.iter().map(|link| &link.path).chain([&places.temp_link]);
    let own =
        places.private.iter().chain(&places.keychains).chain([&places.supplied, &places.program]);
    let above = granted(rules).chain(own).flat_map(|path| path.ancestors().skip(1));
    let all = above.chain(links.flat_map(|link| link.ancestors()));
    all.filter(|path| rules.granted(path).is_none()).collect()
}
