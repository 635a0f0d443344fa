//! Tidies a draft up after a run, and notes which of the host's files it was built on.

use std::path::PathBuf;

use super::disk;
use super::node::{Base, Time};
use super::review::has_same_content;
use super::store::{Folder, Record};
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
    let (mut seen, mut edited, mut upper) = (Vec::new(), Vec::new(), folder.upper());
    for layer in run.layers {
        upper.walk(layer, |upper, pair| {
            let place = upper.place(&pair.path);
            let is_idle_copy = pair.path == *layer
                && pair.host.zip(pair.draft).is_some_and(|(host, draft)| {
                    host.kind.is_file() && host.mode == draft.mode && has_same_content(upper, pair)
                });
            if is_idle_copy || pair.draft.is_some_and(|it| it.is_placeholder()) {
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
                // A folder's ctime moves with the names in it, which are judged by themselves.
                if host.changed <= record.began || pair.is_two_folders() {
                    seen.push((pair.path.clone(), Base::of(host)));
                }
            }
            let holds_settings = pair.path.parent() == Some(layer)
                && pair.path.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
            pair.is_two_folders() || holds_settings && pair.draft.is_some()
        });
    }

    let mut bases = folder.bases()?;
    let known = bases.len();
    for (path, base) in seen {
        bases.entry(path.into()).or_insert(base);
    }
    let saved = (bases.len() > known).then(|| folder.save_bases(&bases)).transpose()?;
    if !edited.is_empty() {
        // The overlay ignores `fsync`. Cut short by a power failure, these would replace good files.
        edited.extend(saved.into_iter().chain([folder.record_path()]));
        disk::flush(&edited).step(|| "write the draft to disk")?;
    }
    Ok(())
}
