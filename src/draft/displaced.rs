//! Follows a walk, to tell which of the host's files have gone or come with no trace in their ctime.

use std::path::PathBuf;

use super::census::Census;
use super::node::{Node, Time};
use super::store::Bases;
use super::upper::Pair;

/// When the folder above a root last changed.
const UNKNOWN: Time = (i64::MAX, 0);

pub(super) struct Displaced<'a> {
    census: &'a Census,
    draft_began: Time,
    /// The folders above the walk's place.
    trail: Vec<(PathBuf, Names)>,
}

/// What has become of a folder's names on the host.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Names {
    /// None has come or gone since then.
    KeptSince(Time),
    /// They may be another folder's.
    Swapped,
}

impl<'a> Displaced<'a> {
    pub(super) fn new(census: &'a Census, draft_began: Time) -> Self {
        Self { census, draft_began, trail: Vec::new() }
    }

    /// Whether the host has deleted the path, or may have swapped a folder that it is or lies in.
    pub(super) fn reach(&mut self, pair: &Pair, bases: &Bases) -> bool {
        while self.trail.pop_if(|(above, _)| pair.path.parent() != Some(above)).is_some() {}
        let around = self.trail.last().map_or(Names::KeptSince(UNKNOWN), |(_, names)| *names);
        let is_displaced = match (pair.host, around) {
            (None, Names::KeptSince(time)) if time <= self.census.began() => false,
            (None, _) => self.census.had(&pair.path),
            (Some(_), Names::Swapped) => true,
            (Some(host), Names::KeptSince(time)) => match host.is_folder() {
                true => self.may_be_swapped(pair, host, time, bases),
                false => {
                    self.census.inode_of_root(&pair.path).is_some_and(|it| it != host.identity.1)
                }
            },
        };
        if [pair.host, pair.draft].into_iter().flatten().any(Node::is_folder) {
            let kept = Names::KeptSince(pair.host.map_or(Time::default(), |host| host.changed));
            self.trail.push((pair.path.clone(), if is_displaced { Names::Swapped } else { kept }));
        }
        is_displaced
    }

    fn may_be_swapped(&self, pair: &Pair, host: Node, parent_changed: Time, bases: &Bases) -> bool {
        if let Some(base) = bases.get(pair.path.as_os_str()) {
            return !base.has_inode_of(host);
        }
        if let Some(inode) = self.census.inode_of_root(&pair.path) {
            return inode != host.identity.1;
        }
        // A move changes the folder and the one that takes it in. So does ordinary work in both.
        let moved_by = host.changed.min(parent_changed);
        // Between runs there is no census. A name that comes or goes moves both times, a move one.
        let is_from_between =
            self.draft_began < host.changed && host.changed <= self.census.began();
        if is_from_between && moved_by > self.draft_began && host.changed != host.modified {
            return true;
        }
        // Otherwise a run builds on the folder that it found, unless the draft hid that.
        let was_found = pair.is_two_folders() && !pair.is_cut_off;
        let since = if was_found { self.census.began() } else { self.draft_began };
        moved_by > since
            && !(since == self.census.began()
                && self.census.inode_of_folder(&pair.path) == Some(host.identity.1))
    }
}
