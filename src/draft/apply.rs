//! Lands a draft's changes, so that a kill or a full disk at any moment loses nothing.
//!
//! New content is first written beside its place, under names that the record lists. Only then is
//! anything of the user's touched, by renames and removals. The draft stays whole until the end,
//! and what has landed no longer differs from it, so running again does just what is left.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, FileType, RenameFlags};
use rustix::io::Errno;

use super::change::{Change, Status};
use super::node::{Base, Node, Time};
use super::review::{Detail, Review, has_same_content};
use super::store::{Bases, Folder, Leftovers, Record};
use super::upper::{Pair, Upper};
use super::{disk, git, settle};
use crate::Error;
use crate::error::Step;
use crate::host::hostile::{self, open_parent};
use crate::policy::Policy;
use crate::state::unique_name;

/// Which changes [`Draft::apply`](super::Draft::apply) lands. By default, all that it can.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    pub(super) paths: Vec<PathBuf>,
    overwrites: bool,
}

impl Selection {
    /// Adds the changes at and under a path, which may be relative to the start directory.
    #[must_use]
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// Lands conflicting changes too, over what the host has now.
    #[must_use]
    pub fn overwrite_conflicts(mut self, overwrites: bool) -> Self {
        self.overwrites = overwrites;
        self
    }
}

/// What [`Draft::apply`](super::Draft::apply) did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// What has landed.
    pub applied: Vec<Change>,
    /// If there are any, nothing has landed.
    pub conflicts: Vec<Change>,
    /// What never lands.
    pub withheld: Vec<Change>,
    /// Whether the draft had nothing left, and so has been removed.
    pub is_finished: bool,
}

pub(super) fn apply(policy: &Policy, folder: &Folder, what: &Selection) -> Result<Outcome, Error> {
    let lock = folder.lock()?;
    let mut record = folder.existing_record()?;
    clear_leftovers(folder, &mut record)?;
    // What stays must keep its conflicts, also once landing has changed the folders around it.
    let settled = settle::before(folder, &record);
    let mut bases = folder.bases()?;
    let review = Review::new(policy, folder, &record, &bases)?;

    let (mut outcome, mut chosen) = (Outcome::default(), Vec::new());
    for at in review.select(policy, folder, &what.paths)? {
        let change = review.changes[at].clone();
        match change.status {
            Status::Withheld(_) => outcome.withheld.push(change),
            Status::Conflict(_) if !what.overwrites => outcome.conflicts.push(change),
            _ => {
                chosen.push(&review.details[at]);
                outcome.applied.push(change);
            }
        }
    }
    if !outcome.conflicts.is_empty() {
        outcome.applied.clear();
        return Ok(outcome);
    }
    outcome.is_finished = chosen.len() == review.changes.len();
    if !outcome.is_finished {
        settled?;
    }
    if !chosen.is_empty() {
        note_bases(&review, &chosen, &mut bases);
        let landing = Landing::new(&review.upper, chosen);
        landing.changes.iter().for_each(|it| git::forget_index(&mut record, &it.pair.path));
        record.leftovers = landing.leftovers();
        let journal = [folder.save_bases(&bases)?, folder.save_record(&record)?];
        disk::flush(&journal).step(|| "write the draft to disk")?;

        let landed = landing.land(&record.leftovers);
        let cleared = clear_leftovers(folder, &mut record);
        landed.and(cleared).and_then(|()| landing.finish())?;
    }
    drop(review);
    match outcome.is_finished {
        true => folder.remove(&lock)?,
        false => forget_what_has_landed(folder, &record, bases, &outcome.applied)?,
    }
    Ok(outcome)
}

/// Landing moves ctimes, so what is unchanged now is written down first. A conflict stays one.
fn note_bases(review: &Review, chosen: &[&Detail], bases: &mut Bases) {
    let all = review.changes.iter().zip(&review.details);
    let ready = all.filter(|(change, _)| change.status == Status::Ready).map(|(_, it)| it);
    let chosen: HashSet<_> = chosen.iter().map(|it| &it.pair.path).collect();
    for Detail { pair, .. } in ready {
        let Some(host) = pair.host else {
            bases.remove(pair.path.as_os_str());
            continue;
        };
        let mut base = Base::of(host);
        base.may_be_gone = chosen.contains(&pair.path) && must_go_first(pair);
        bases.insert(pair.path.clone().into(), base);
    }
}

/// Whether the host's file has to be removed, since no rename can replace it.
fn must_go_first(pair: &Pair) -> bool {
    pair.host.is_some_and(|host| pair.draft.is_none_or(|it| it.is_folder() != host.is_folder()))
}

struct Landing<'a> {
    upper: &'a Upper,
    changes: Vec<&'a Detail>,
    /// Each new version, where it is put together, and whether that takes a rename of its own.
    staged: Vec<(&'a Pair, PathBuf, bool)>,
}

impl<'a> Landing<'a> {
    fn new(upper: &'a Upper, changes: Vec<&'a Detail>) -> Self {
        let stem = unique_name(".vis-jail");
        let (mut staged, mut folders) = (Vec::new(), HashMap::<&Path, PathBuf>::new());
        for (number, Detail { pair, has_same_content }) in changes.iter().enumerate() {
            let Some(node) = pair.draft.filter(|_| !has_same_content) else { continue };
            let parent = pair.path.parent().and_then(|parent| folders.get(parent));
            let inside = parent.zip(pair.path.file_name()).map(|(parent, name)| parent.join(name));
            let is_renamed = inside.is_none();
            let place =
                inside.unwrap_or_else(|| pair.path.with_file_name(format!("{stem}-{number}")));
            folders.extend(node.is_folder().then(|| (pair.path.as_path(), place.clone())));
            staged.push((pair, place, is_renamed));
        }
        Self { upper, changes, staged }
    }

    fn renames(&self) -> impl Iterator<Item = (&Pair, &PathBuf)> {
        let renamed = self.staged.iter().filter(|(.., is_renamed)| *is_renamed);
        renamed.map(|(pair, place, _)| (*pair, place))
    }

    fn removals(&self) -> impl Iterator<Item = &Pair> {
        self.changes.iter().rev().map(|it| &it.pair).filter(|pair| must_go_first(pair))
    }

    /// The host's folders in which names come or go.
    fn parents(&self) -> BTreeSet<&Path> {
        let pairs = self.renames().map(|(pair, _)| pair).chain(self.removals());
        pairs.filter_map(|pair| pair.path.parent()).collect()
    }

    fn leftovers(&self) -> Leftovers {
        let locked = |folder: &Path| {
            let mode = Node::at(folder).filter(|it| it.is_folder())?.mode;
            (mode & 0o200 == 0).then(|| (folder.into(), mode))
        };
        Leftovers {
            staged: self.renames().map(|(_, place)| place.into()).collect(),
            unlocked: self.parents().into_iter().filter_map(locked).collect(),
        }
    }

    fn land(&self, leftovers: &Leftovers) -> Result<(), Error> {
        for (folder, mode) in &leftovers.unlocked {
            // One that is not the user's own may be writable all the same.
            drop(disk::set_mode(folder.as_ref(), mode | 0o200));
        }
        self.stage()?;
        for Detail { pair, .. } in &self.changes {
            if pair.host.is_some_and(|it| !it.is_folder()) && Node::at(&pair.path) != pair.host {
                let cause = io::Error::other("it has just changed, so nothing was applied");
                return Err(cause).step(doing("replace", pair));
            }
        }
        for pair in self.removals() {
            let is_folder = pair.host.is_some_and(Node::is_folder);
            disk::remove(&pair.path, is_folder).step(doing("remove", pair))?;
        }
        self.renames().try_for_each(|(pair, place)| rename(place, pair).step(doing("write", pair)))
    }

    fn stage(&self) -> Result<(), Error> {
        let nodes =
            || self.staged.iter().filter_map(|(pair, to, _)| Some((*pair, pair.draft?, to)));
        let clock = Clock::new(nodes().map(|(_, node, _)| node.modified).collect());
        let (mut written, mut first_names) = (Vec::new(), HashMap::new());
        for (pair, node, to) in nodes() {
            let first = (node.links > 1).then(|| *first_names.entry(node.identity).or_insert(to));
            let from = self.upper.place(&pair.path);
            let staged = match first.filter(|first| *first != to) {
                Some(first) if link(first, to).is_ok() => Ok(()),
                _ => reproduce(&from, node, to, clock.time_for(node.modified)),
            };
            staged.step(doing("write", pair))?;
            written.extend((!node.kind.is_symlink()).then(|| to.clone()));
        }
        for (pair, node, to) in nodes().rev().filter(|(_, node, _)| node.is_folder()) {
            disk::set_mode(to, node.mode).step(doing("write", pair))?;
        }
        disk::flush(&written).step(|| "write the changes to disk")
    }

    /// Modes come last, since a folder may be locked by its new one.
    fn finish(&self) -> Result<(), Error> {
        let mut touched: Vec<PathBuf> = self.parents().into_iter().map(Into::into).collect();
        touched.retain(|folder| folder.is_dir());
        for Detail { pair, .. } in self.changes.iter().rev().filter(|it| it.has_same_content) {
            let mode = pair.draft.map_or(0, |node| node.mode);
            disk::set_mode(&pair.path, mode).step(doing("change the mode of", pair))?;
            touched.push(pair.path.clone());
        }
        disk::flush(&touched).step(|| "write the changes to disk")
    }
}

fn doing<'a>(verb: &'a str, pair: &'a Pair) -> impl FnOnce() -> String + 'a {
    move || format!("{verb} {}", pair.path.display())
}

/// Landed files are new to the host's build tools, but keep their order among themselves.
struct Clock {
    order: Vec<Time>,
    now: SystemTime,
}

impl Clock {
    fn new(mut order: Vec<Time>) -> Self {
        order.sort_unstable();
        order.dedup();
        Self { order, now: SystemTime::now() }
    }

    fn time_for(&self, modified: Time) -> SystemTime {
        let later = self.order.len() - self.order.partition_point(|time| *time <= modified);
        self.now - Duration::from_micros(later as u64)
    }
}

/// Only content and permissions carry over: no owner and no extended attribute.
fn reproduce(from: &Path, node: Node, to: &Path, modified: SystemTime) -> io::Result<()> {
    match node.kind {
        FileType::Directory => disk::create_folder(to),
        FileType::Symlink => {
            let (parent, name) = open_parent(to)?;
            Ok(rustix::fs::symlinkat(disk::read_link(from)?, parent, name)?)
        }
        _ => {
            let file = disk::create_file(to)?;
            disk::copy(&disk::open_own_file(from)?, &file)?;
            file.set_modified(modified)?;
            file.set_permissions(Permissions::from_mode(node.mode))
        }
    }
}

fn link(first: &Path, second: &Path) -> io::Result<()> {
    let ((from, old), (to, new)) = (open_parent(first)?, open_parent(second)?);
    Ok(rustix::fs::linkat(from, old, to, new, AtFlags::empty())?)
}

/// Never replaces a file that has turned up since the review.
fn rename(staged: &Path, pair: &Pair) -> io::Result<()> {
    let (parent, name) = open_parent(&pair.path)?;
    let staged = staged.file_name().ok_or(Errno::INVAL)?;
    if pair.host.is_none() || must_go_first(pair) {
        match rustix::fs::renameat_with(&parent, staged, &parent, name, RenameFlags::NOREPLACE) {
            // Network file systems lack the flag.
            Err(Errno::INVAL) if Node::at(&pair.path).is_none() => {}
            renamed => return Ok(renamed?),
        }
    }
    Ok(rustix::fs::renameat(&parent, staged, &parent, name)?)
}

/// Takes back what an apply put in the user's folders for its own use.
pub(super) fn clear_leftovers(folder: &Folder, record: &mut Record) -> Result<(), Error> {
    let Leftovers { staged, unlocked } = std::mem::take(&mut record.leftovers);
    if staged.is_empty() && unlocked.is_empty() {
        return Ok(());
    }
    for path in staged.iter().map(Path::new) {
        hostile::remove_tree(path).step(|| format!("remove {}", path.display()))?;
    }
    for (path, mode) in unlocked.iter().map(|(path, mode)| (Path::new(path), *mode)) {
        if Node::at(path).is_some_and(|it| it.is_folder() && it.mode == mode | 0o200) {
            disk::set_mode(path, mode).step(|| format!("lock {} again", path.display()))?;
        }
    }
    // Clearing twice is harmless, so a full disk must not keep a draft from being discarded.
    drop(folder.save_record(record));
    Ok(())
}

/// Lets the host's files show through again wherever they now equal the draft's, and takes them as
/// the base of later changes.
fn forget_what_has_landed(
    folder: &Folder,
    record: &Record,
    mut bases: Bases,
    applied: &[Change],
) -> Result<(), Error> {
    let landed: HashSet<_> = applied.iter().map(|change| change.path.as_path()).collect();
    bases.retain(|path, _| !landed.contains(Path::new(path)));
    let (mut upper, mut alike, mut differing) = (folder.upper(), Vec::new(), Vec::new());
    for layer in record.outermost_layers() {
        let unread = upper.walk(layer, |upper, pair| {
            let mode = |node: Option<Node>| node.map(|node| node.mode);
            if mode(pair.host) == mode(pair.draft)
                && (pair.host.is_none() || has_same_content(upper, pair))
            {
                let is_shared = pair.is_two_folders()
                    || pair.is_newer_on_the_host()
                    || landed.contains(&*pair.path);
                let host = pair.host.filter(|_| is_shared);
                bases.extend(host.map(|host| (pair.path.clone().into(), Base::of(host))));
                alike.extend((!pair.is_cut_off).then(|| pair.path.clone()));
            } else {
                differing.push(pair.path.clone());
            }
            pair.is_two_folders()
        });
        differing.extend(unread.into_iter().map(|(path, _)| path));
    }
    folder.save_bases(&bases)?;

    let needed: HashSet<_> = differing.iter().flat_map(|path| path.ancestors()).collect();
    alike.retain(|path| !needed.contains(path.as_path()));
    alike.dedup_by(|inner, outer| inner.starts_with(outer));
    let bin = folder.path.join("landed");
    for path in alike {
        // Half of a folder that replaced the host's would delete the other half, so it goes in one
        // step. One that cannot go only repeats what the host has.
        drop(hostile::remove_tree(&bin).and_then(|()| std::fs::rename(upper.place(&path), &bin)));
    }
    hostile::remove_tree(&bin).step(|| format!("remove {}", bin.display()))
}
