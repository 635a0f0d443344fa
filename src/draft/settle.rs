//! Tidies a draft up after a run, and notes which of the host's files it was built on.

use std::path::PathBuf;

use super::node::{Base, Node, Time};
use super::review::has_same_content;
use super::store::{Bases, Folder, Record};
use super::upper::{Pair, Upper};
use super::{disk, git};
use crate::Error;
use crate::error::Step;
use crate::events::{Event, Observer};
use crate::plan::Plan;

/// File times move in ticks of up to 10 ms, so one may lie that far before its cause.
const TICK: u32 = 10_000_000;

pub(super) struct Run<'a> {
    pub began: Time,
    pub layers: &'a [PathBuf],
    /// The copies of single-file roots that were made for this run, as they were then.
    pub copies: &'a [Node],
    pub plan: &'a Plan,
    pub observer: &'a Observer,
}

/// It stays out of new folders, so a fresh `node_modules` costs nothing here.
pub(super) fn after(run: &Run<'_>, folder: &Folder, record: &Record) -> Result<(), Error> {
    let since = match run.began {
        (seconds, nanoseconds) if nanoseconds >= TICK => (seconds, nanoseconds - TICK),
        (seconds, nanoseconds) => (seconds - 1, nanoseconds + 1_000_000_000 - TICK),
    };
    let mut notes = Notes { bases: folder.bases()?, began: record.began, swaps: Swaps::default() };
    let (known, mut edited, mut upper) = (notes.bases.len(), Vec::new(), folder.upper());
    for layer in run.layers {
        upper.walk(layer, |upper, pair| {
            let place = upper.place(&pair.path);
            // Left in the draft, these would hide what the host does next.
            let is_idle_copy = pair.path == *layer
                && (is_the_same_file(upper, pair)
                    || pair.draft.is_some_and(|it| run.copies.contains(&it)))
                || pair.host.is_some()
                    && git::is_only_refreshed(folder, record, &pair.path, &place);
            if is_idle_copy || pair.draft.is_some_and(Node::is_placeholder) {
                drop(disk::remove(&place, false));
                return false;
            }
            let written = pair.draft.filter(|it| !it.is_folder() && it.changed >= since);
            if let Some(what) = written.and_then(|_| run.plan.reported_as(&pair.path)) {
                let note = format!("it was changed in the draft, and {what}; review it first");
                run.observer.emit(|| Event::FileChanged { path: pair.path.clone(), note });
            }
            if let Some(host) = pair.host {
                edited.extend(written.filter(|it| it.kind.is_file()).map(|_| place));
                notes.take(pair, host);
            }
            let may_hold_settings = pair.path.parent() == Some(layer)
                && pair.path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
            pair.is_two_folders() || may_hold_settings && pair.draft.is_some()
        });
    }

    let saved = (notes.bases.len() > known).then(|| folder.save_bases(&notes.bases)).transpose()?;
    if !edited.is_empty() {
        // The overlay ignores `fsync`. Cut short by a power failure, these would replace good files.
        edited.extend(saved.into_iter().chain([folder.record_path()]));
        disk::flush(&edited).step(|| "write the draft to disk")?;
    }
    Ok(())
}

fn is_the_same_file(upper: &Upper, pair: &Pair) -> bool {
    let both = pair.host.zip(pair.draft);
    both.is_some_and(|(host, draft)| host.kind.is_file() && host.mode == draft.mode)
        && has_same_content(upper, pair)
}

/// Follows a walk, to tell when it is in a folder that the host has swapped for an older one.
#[derive(Default)]
pub(super) struct Swaps(Option<PathBuf>);

impl Swaps {
    pub(super) fn reach(&mut self, pair: &Pair, bases: &Bases, began: Time) -> bool {
        self.0.take_if(|folder| !pair.path.starts_with(folder));
        // A name that comes or goes moves both times, and a rename of the folder only one.
        let was_moved = |host: Node| match bases.get(pair.path.as_os_str()) {
            Some(base) => !base.has_inode_of(host),
            None => host.changed > began && host.changed != host.modified,
        };
        if pair.is_two_folders() && pair.host.is_some_and(was_moved) {
            self.0.get_or_insert_with(|| pair.path.clone());
        }
        self.0.is_some()
    }
}

/// A ctime cannot tell that a file was deleted, or that its folder was swapped.
struct Notes {
    bases: Bases,
    began: Time,
    swaps: Swaps,
}

impl Notes {
    fn take(&mut self, pair: &Pair, host: Node) {
        let is_swapped = self.swaps.reach(pair, &self.bases, self.began);
        let is_old = host.changed <= self.began;
        let base = if pair.is_two_folders() {
            (is_old || pair.draft.is_some_and(|it| it.mode == host.mode)).then(|| Base::of(host))
        } else if is_swapped {
            Some(Base::lost())
        } else {
            is_old.then(|| Base::of(host))
        };
        if let Some(base) = base {
            self.bases.entry(pair.path.clone().into()).or_insert(base);
        }
    }
}
