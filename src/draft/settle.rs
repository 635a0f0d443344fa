//! Tidies a draft up after a run, and notes which of the host's files it was built on.

use std::path::PathBuf;

use super::disk;
use super::node::{Base, Node, Time};
use super::review::has_same_content;
use super::store::{Bases, Folder, Record};
use super::upper::{Pair, Upper};
use crate::Error;
use crate::error::Step;
use crate::events::{Event, Observer};
use crate::plan::Plan;

/// File times move in ticks of up to 10 ms, so one may lie that far before its cause.
const TICK: u32 = 10_000_000;

pub(super) struct Run<'a> {
    pub began: Time,
    pub layers: &'a [PathBuf],
    pub plan: &'a Plan,
    pub observer: &'a Observer,
}

/// It stays out of new folders, so a fresh `node_modules` costs nothing here.
pub(super) fn after(run: &Run<'_>, folder: &Folder, record: &Record) -> Result<(), Error> {
    let since = match run.began {
        (seconds, nanoseconds) if nanoseconds >= TICK => (seconds, nanoseconds - TICK),
        (seconds, nanoseconds) => (seconds - 1, nanoseconds + 1_000_000_000 - TICK),
    };
    let mut notes = Notes { bases: folder.bases()?, began: record.began, swapped: None };
    let (known, mut edited, mut upper) = (notes.bases.len(), Vec::new(), folder.upper());
    for layer in run.layers {
        upper.walk(layer, |upper, pair| {
            let place = upper.place(&pair.path);
            let is_idle_copy = pair.path == *layer && is_the_same_file(upper, pair);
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

/// A ctime cannot tell that a file was deleted, or that its folder was swapped for an older one.
struct Notes {
    bases: Bases,
    began: Time,
    /// The folder that the walk is in, if the host has moved it there.
    swapped: Option<PathBuf>,
}

impl Notes {
    fn take(&mut self, pair: &Pair, host: Node) {
        self.swapped.take_if(|folder| !pair.path.starts_with(folder));
        let is_old = host.changed <= self.began;
        let base = if pair.is_two_folders() {
            // A name that comes or goes moves both times, and a rename of the folder only one.
            let was_moved = match self.bases.get(pair.path.as_os_str()) {
                Some(base) => !base.has_inode_of(host),
                None => !is_old && host.changed != host.modified,
            };
            if was_moved {
                self.swapped.get_or_insert_with(|| pair.path.clone());
            }
            (is_old || pair.draft.is_some_and(|it| it.mode == host.mode)).then(|| Base::of(host))
        } else if self.swapped.is_some() {
            Some(Base::lost())
        } else {
            is_old.then(|| Base::of(host))
        };
        if let Some(base) = base {
            self.bases.entry(pair.path.clone().into()).or_insert(base);
        }
    }
}
