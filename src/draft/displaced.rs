//! Follows a walk, to tell which of the host's files have gone or come with no trace in their ctime.

use std::path::PathBuf;

use super::census::Census;
use super::node::{Node, Time};
use super::store::Bases;
use super::upper::Pair;

pub(super) struct Displaced<'a> {
    census: &'a Census,
    draft_began: Time,
    /// The folders above the walk's place.
    trail: Vec<(PathBuf, Names)>,
}

/// What has become of a folder's names on the host.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Names {
    Untouched,
    /// Some may have come or gone.
    Touched,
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
        let around = self.trail.last().map_or(Names::Touched, |(_, names)| *names);
        let is_displaced = match pair.host {
            None => around != Names::Untouched && self.census.had(&pair.path),
            Some(host) => {
                around == Names::Swapped
                    || host.is_folder() && self.may_be_swapped(pair, host, around, bases)
            }
        };
        if [pair.host, pair.draft].into_iter().flatten().any(Node::is_folder) {
            let names = match pair.host {
                _ if is_displaced => Names::Swapped,
                Some(host) if self.has_changed(pair, host) => Names::Touched,
                _ => Names::Untouched,
            };
            self.trail.push((pair.path.clone(), names));
        }
        is_displaced
    }

    fn may_be_swapped(&self, pair: &Pair, host: Node, around: Names, bases: &Bases) -> bool {
        if let Some(base) = bases.get(pair.path.as_os_str()) {
            return !base.has_inode_of(host);
        }
        if let Some(inode) = self.census.inode_of_root(&pair.path) {
            return inode != host.identity.1;
        }
        // A move changes the folder and the one that takes it in. So does ordinary work in both.
        around == Names::Touched
            && self.has_changed(pair, host)
            && !(pair.is_two_folders()
                && self.census.inode_of_folder(&pair.path) == Some(host.identity.1))
    }

    /// Nothing is noted inside a folder that the draft has removed, so earlier runs count there too.
    fn has_changed(&self, pair: &Pair, host: Node) -> bool {
        host.changed > if pair.is_two_folders() { self.census.began() } else { self.draft_began }
    }
}
