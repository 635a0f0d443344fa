//! Compares a draft with the host, and decides what may land.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::census::Census;
use super::change::{Change, Entry, Kind, Status};
use super::displaced::Displaced;
use super::node::{Base, Node};
use super::store::{Bases, Folder, Record};
use super::upper::{Held, Pair, Upper};
use super::{disk, git, terms};
use crate::Error;
use crate::events::Observer;
use crate::host::resolve;
use crate::plan::Plan;
use crate::plan::draft::Modes;
use crate::policy::Policy;
use crate::policy::files::DraftMode;

/// What a draft would change, as it stood when [`Draft::review`](super::Draft::review) was called.
pub struct Review {
    pub(super) changes: Vec<Change>,
    /// One for each change.
    pub(super) details: Vec<Detail>,
    pub(super) upper: Upper,
}

pub(super) struct Detail {
    pub pair: Pair,
    /// Only the mode differs.
    pub has_same_content: bool,
}

struct Judge<'a> {
    folder: &'a Folder,
    record: &'a Record,
    bases: &'a Bases,
    plan: Plan,
    modes: Modes,
}

impl Review {
    /// The changes, in the order of their paths.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub(super) fn new(
        policy: &Policy,
        folder: &Folder,
        record: &Record,
        bases: &Bases,
    ) -> Result<Self, Error> {
        let mut policy = policy.clone();
        record.terms.add_to(&mut policy.files);
        terms::shut_out_roots(&mut policy)?;
        let plan = Plan::new(&policy, &Observer::default())?;
        let judge = Judge { folder, record, bases, modes: plan.draft_modes(&policy), plan };

        let (mut changes, mut details, mut upper) = (Vec::new(), Vec::new(), folder.upper());
        let (mut staying, mut faults) = (Vec::new(), Vec::new());
        let census = Census::of(folder, record.began);
        let mut displaced = Displaced::new(&census, record.began);
        for layer in record.outermost_layers() {
            faults.extend(upper.walk(layer, |upper, pair| {
                // A run that was killed, or is still going, has noted nothing.
                let is_displaced = displaced.reach(pair, bases);
                if judge.modes.at(&pair.path) == DraftMode::CopyOnly {
                    staying.push(pair.path.clone());
                    return pair.is_two_folders() && judge.modes.applies_within(&pair.path);
                }
                if census.is_untouched_copy(pair) {
                    return false;
                }
                let Some((change, detail)) = judge.change(upper, pair, is_displaced) else {
                    return pair.is_two_folders();
                };
                let is_withheld = matches!(change.status, Status::Withheld(_));
                staying.extend(is_withheld.then(|| pair.path.clone()));
                changes.push(change);
                details.push(detail);
                !is_withheld || pair.is_two_folders()
            }));
        }
        let mut review = Self { changes, details, upper };
        for (path, error) in faults {
            review.withhold(&path, format!("what it holds cannot be read: {error}"));
            staying.push(path);
        }
        review.drop_emptied_folders(bases);
        review.keep_folders_around(&staying);
        Ok(review)
    }

    /// The changes at and under the paths, and the new folders that lead to them. No paths means all.
    pub(super) fn select(
        &self,
        policy: &Policy,
        folder: &Folder,
        paths: &[PathBuf],
    ) -> Result<BTreeSet<usize>, Error> {
        let mut selected =
            BTreeSet::from_iter((0..self.changes.len()).filter(|_| paths.is_empty()));
        let under = |path: &Path| {
            let start = self.changes.partition_point(|it| it.path.as_path() < path);
            start..start + self.changes[start..].partition_point(|it| it.path.starts_with(path))
        };
        for given in paths {
            let written = resolve::tidy(policy.start_dir().join(given));
            let real = resolve::follow(&written).real;
            // It may have landed already, in an apply that was killed.
            let is_held = |it: &Path| {
                Node::at(&self.upper.place(it)).is_some()
                    || self.upper.held(it) == Held::Deleted
                    || folder.bases().is_ok_and(|bases| bases.contains_key(it.as_os_str()))
            };
            let is_known = |it: &PathBuf| !under(it).is_empty() || is_held(it);
            let Some(path) = &[written, real].into_iter().find(is_known) else {
                return Err(folder.refusal(format!("it has no change at {}", given.display())));
            };
            if under(path).is_empty() {
                continue;
            }
            selected.extend(under(path));
            let is_new_folder = |at: &usize| {
                let pair = &self.details[*at].pair;
                pair.draft.is_some_and(Node::is_folder) && !pair.is_two_folders()
            };
            selected
                .extend(path.ancestors().filter_map(|it| self.find(it).ok()).filter(is_new_folder));
        }
        Ok(selected)
    }

    pub(super) fn find(&self, path: &Path) -> Result<usize, usize> {
        self.changes.binary_search_by(|change| change.path.as_path().cmp(path))
    }

    fn withhold(&mut self, path: &Path, reason: String) {
        match self.find(path) {
            Ok(at) => self.changes[at].status = Status::Withheld(reason),
            Err(at) => {
                let (host, draft) = (Node::at(path), Node::at(&self.upper.place(path)));
                let pair = Pair { path: path.into(), host, draft, is_cut_off: false };
                self.changes.insert(at, described(&pair, Status::Withheld(reason), None));
                self.details.insert(at, Detail { pair, has_same_content: false });
            }
        }
    }

    /// A folder that the host has deleted, and that the draft only passed through, need not come back.
    fn drop_emptied_folders(&mut self, bases: &Bases) {
        let mut kept: Vec<(Change, Detail)> = Vec::new();
        for (change, detail) in self.changes.drain(..).zip(self.details.drain(..)).rev() {
            let is_emptied = matches!(change.status, Status::Conflict(_))
                && detail.pair.host.is_none()
                && self.upper.held(&change.path) == Held::Nothing
                && bases
                    .get(change.path.as_os_str())
                    .zip(detail.pair.draft)
                    .is_none_or(|(base, draft)| *base == Base::lost() || base.mode == draft.mode)
                && kept.last().is_none_or(|(next, _)| !next.path.starts_with(&change.path));
            kept.extend((!is_emptied).then_some((change, detail)));
        }
        (self.changes, self.details) = kept.into_iter().rev().unzip();
    }

    /// A folder can be neither removed nor replaced while something in it has to stay.
    fn keep_folders_around(&mut self, staying: &[PathBuf]) {
        let mut holders = HashMap::new();
        for path in staying {
            for folder in path.ancestors().skip(1) {
                if holders.insert(folder, path).is_some() {
                    break;
                }
            }
        }
        for (change, Detail { pair, .. }) in self.changes.iter_mut().zip(&self.details) {
            let removes_folder = pair.host.is_some_and(Node::is_folder) && !pair.is_two_folders();
            if removes_folder && let Some(path) = holders.get(pair.path.as_path()) {
                let reason = format!("it holds {}, which has to stay", path.display());
                change.status = Status::Withheld(reason);
            }
        }
    }
}

impl Judge<'_> {
    fn change(&self, upper: &Upper, pair: &Pair, is_displaced: bool) -> Option<(Change, Detail)> {
        let base = self.bases.get(pair.path.as_os_str());
        let has_same_content = has_same_content(upper, pair);
        let is_no_change = match (pair.host, pair.draft) {
            (None, None) => true,
            // What a server leaves behind is of no use to anybody.
            (host, Some(draft)) if draft.kind == FileType::Socket => {
                host.is_none() || draft.is_placeholder()
            }
            (Some(host), Some(draft)) if pair.is_two_folders() => {
                draft.mode == host.mode || base.is_some_and(|base| base.mode == draft.mode)
            }
            (Some(host), Some(draft)) => {
                has_same_content && host.mode == draft.mode
                    || self.is_only_refreshed(pair, &upper.place(&pair.path))
            }
            _ => false,
        };
        if is_no_change {
            return None;
        }
        let withheld = self.bar(upper, pair).map(Status::Withheld);
        let status = withheld
            .or_else(|| self.conflict(pair, is_displaced).map(|it| Status::Conflict(it.into())));
        let note = pair.draft.and_then(|_| self.plan.reported_as(&pair.path));
        let change = described(pair, status.unwrap_or(Status::Ready), note);
        Some((change, Detail { pair: pair.clone(), has_same_content }))
    }

    fn bar(&self, upper: &Upper, pair: &Pair) -> Option<String> {
        let path = &pair.path;
        let is_folder = [pair.host, pair.draft].into_iter().flatten().any(Node::is_folder);
        if let Some(reason) = self.plan.bars_landing(path, is_folder) {
            return Some(reason);
        }
        match pair.draft.map(|it| Entry::of(it).kind) {
            Some(Kind::Special) => Some("it is a FIFO, a socket or a device".into()),
            Some(Kind::Link) if self.plan.guarded_under(path).is_some() => {
                let guarded = self.plan.guarded_under(path)?.display();
                Some(format!("the link would redirect {guarded}, which is protected"))
            }
            _ => (git::would_obey(upper, pair) && !self.plan.is_unprotected(path))
                .then(|| "the host's git would run or obey it".into()),
        }
    }

    fn conflict(&self, pair: &Pair, is_displaced: bool) -> Option<&'static str> {
        let base = self.bases.get(pair.path.as_os_str());
        let Some(host) = pair.host else {
            let was_there = base.map_or(is_displaced, |base| !base.may_be_gone);
            return was_there.then_some("it was deleted on the host since the draft began");
        };
        let is_unchanged =
            base.map_or(host.changed <= self.record.began && !is_displaced, |base| base.is(host));
        (!is_unchanged && !self.is_only_refreshed(pair, &pair.path))
            .then_some("it was changed on the host since the draft began")
    }

    fn is_only_refreshed(&self, pair: &Pair, version: &Path) -> bool {
        git::is_only_refreshed(self.folder, self.record, &pair.path, version)
    }
}

fn described(pair: &Pair, status: Status, note: Option<&str>) -> Change {
    let (before, after) = (pair.host.map(Entry::of), pair.draft.map(Entry::of));
    Change { path: pair.path.clone(), before, after, status, note: note.map(Into::into) }
}

/// What cannot be read counts as different.
pub(super) fn has_same_content(upper: &Upper, pair: &Pair) -> bool {
    let Some((host, draft)) = pair.host.zip(pair.draft) else { return false };
    let place = || upper.place(&pair.path);
    let compare = || match draft.kind {
        FileType::Directory => Ok(true),
        _ if host.size != draft.size => Ok(false),
        FileType::Symlink => Ok(disk::read_link(&pair.path)? == disk::read_link(&place())?),
        FileType::RegularFile => {
            let files = [&disk::open_file(&pair.path)?, &disk::open_own_file(&place())?];
            disk::have_same_content(files, draft.size)
        }
        _ => Ok(true),
    };
    host.kind == draft.kind && compare().unwrap_or(false)
}
