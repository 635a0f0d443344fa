//! Tidies a draft up after a run, and notes which of the host's files it was built on.

use std::path::{Path, PathBuf};

use super::census::Census;
use super::displaced::Displaced;
use super::node::{Base, Node, Time};
use super::review::has_same_content;
use super::store::{Bases, Folder, Record};
use super::upper::{Held, Pair, Upper};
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
    pub plan: &'a Plan,
    pub observer: &'a Observer,
}

/// Notes what a killed run could not, and what the host has moved under the draft since the last.
pub(super) fn before(folder: &Folder, record: &Record) -> Result<(), Error> {
    let census = Census::of(folder, record.began);
    let (mut notes, mut upper) = (Notes::new(folder, record, &census)?, folder.upper());
    for layer in record.outermost_layers() {
        upper.walk(layer, |upper, pair| !notes.tidy(upper, pair) && notes.take(upper, pair));
    }
    notes.refresh_landed_folders(&upper);
    notes.save()?;
    census.remove(folder);
    Ok(())
}

/// It stays out of new folders, so a fresh `node_modules` costs nothing here.
pub(super) fn after(run: &Run<'_>, folder: &Folder, record: &Record) -> Result<(), Error> {
    let since = match run.began {
        (seconds, nanoseconds) if nanoseconds >= TICK => (seconds, nanoseconds - TICK),
        (seconds, nanoseconds) => (seconds - 1, nanoseconds + 1_000_000_000 - TICK),
    };
    let census = Census::of(folder, record.began);
    let mut notes = Notes::new(folder, record, &census)?;
    let (mut edited, mut upper) = (Vec::new(), folder.upper());
    for layer in run.layers {
        upper.walk(layer, |upper, pair| {
            if notes.tidy(upper, pair) {
                return false;
            }
            let written = pair.draft.filter(|it| !it.is_folder() && it.changed >= since);
            if let Some(what) = written.and_then(|_| run.plan.reported_as(&pair.path)) {
                let note = format!("it was changed in the draft, and {what}; review it first");
                run.observer.emit(|| Event::FileChanged { path: pair.path.clone(), note });
            }
            edited.extend(
                pair.host
                    .and(written)
                    .filter(|it| it.kind.is_file())
                    .map(|_| upper.place(&pair.path)),
            );
            let may_hold_settings = pair.path.parent() == Some(layer)
                && pair.path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
            notes.take(upper, pair) || may_hold_settings && pair.draft.is_some()
        });
    }

    let saved = notes.save()?;
    census.remove(folder);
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

/// A ctime cannot tell that a file was deleted, or that its folder was swapped.
struct Notes<'a> {
    bases: Bases,
    has_news: bool,
    folder: &'a Folder,
    record: &'a Record,
    census: &'a Census,
    displaced: Displaced<'a>,
}

impl<'a> Notes<'a> {
    fn new(folder: &'a Folder, record: &'a Record, census: &'a Census) -> Result<Self, Error> {
        let (bases, displaced) = (folder.bases()?, Displaced::new(census, record.began));
        Ok(Self { has_news: false, bases, folder, record, census, displaced })
    }

    /// Removes what no command wrote, which would hide what the host does next. Says if it did.
    fn tidy(&mut self, upper: &Upper, pair: &Pair) -> bool {
        let (record, place) = (self.record, upper.place(&pair.path));
        let is_a_root = || record.layers.iter().any(|layer| *layer == pair.path);
        let is_a_copy = || {
            self.census.is_untouched_copy(pair)
                || is_a_root() && is_the_same_file(upper, pair)
                || pair.host.is_some()
                    && git::is_only_refreshed(self.folder, record, &pair.path, &place)
        };
        // Where the host's file would not show through, removing the copy would delete it.
        let is_idle =
            pair.draft.is_some_and(Node::is_placeholder) || !pair.is_cut_off && is_a_copy();
        if is_idle {
            let known = self.bases.get(pair.path.as_os_str()).copied();
            self.note(pair, self.common_ground(upper, pair, known));
            drop(disk::remove(&place, false));
        }
        is_idle
    }

    /// Says whether there is more to note inside.
    fn take(&mut self, upper: &Upper, pair: &Pair) -> bool {
        let is_displaced = self.displaced.reach(pair, &self.bases);
        let base = match pair.host {
            Some(host) if pair.is_two_folders() => {
                match pair.draft.is_some_and(|it| it.mode == host.mode) {
                    false if is_displaced => Some(Base::lost()),
                    false if host.changed > self.record.began => None,
                    _ => Some(Base::of(host)),
                }
            }
            None if pair.draft.is_none() => None,
            _ if is_displaced => Some(Base::lost()),
            Some(host) if host.changed <= self.record.began => Some(Base::of(host)),
            // Should the user now delete what they have edited, that is still a conflict.
            Some(host) => (!host.is_folder() && self.census.had(&pair.path)).then(Base::lost),
            None => None,
        };
        let known = self.bases.get(pair.path.as_os_str()).copied();
        self.note(pair, self.common_ground(upper, pair, known).or(known).or(base));
        pair.is_two_folders() || is_displaced && pair.host.is_none()
    }

    fn note(&mut self, pair: &Pair, base: Option<Base>) {
        if let Some(base) = base {
            self.has_news |= self.bases.insert(pair.path.clone().into(), base) != Some(base);
        }
    }

    /// The host's version, if it is new and the draft's is the same, as after a killed apply.
    fn common_ground(&self, upper: &Upper, pair: &Pair, known: Option<Base>) -> Option<Base> {
        let (host, draft) = pair.host.zip(pair.draft)?;
        let is_new = known.map_or(host.changed > self.record.began, |base| !base.is(host));
        let is_comparable = match host.is_folder() {
            // Its base must go on telling that it was swapped.
            true => known.is_some_and(|it| it.may_be_gone || it.has_inode_of(host)),
            false => pair.is_newer_on_the_host(),
        };
        (is_new && is_comparable && host.mode == draft.mode && has_same_content(upper, pair))
            .then(|| Base::of(host))
    }

    /// The next run finds a folder that has landed as the host has it now.
    fn refresh_landed_folders(&mut self, upper: &Upper) {
        self.bases.retain(|path, base| {
            let path = Path::new(path);
            let has_landed = || !upper.place(path).exists() && upper.held(path) == Held::Nothing;
            if !base.is_of_a_folder() || !has_landed() {
                return true;
            }
            let host = Node::at(path);
            let now = host.map(|host| if base.has_inode_of(host) { Base::of(host) } else { *base });
            self.has_news |= now != Some(*base);
            now.map(|now| *base = now).is_some()
        });
    }

    /// Gives the file, if there was anything new to write.
    fn save(self) -> Result<Option<PathBuf>, Error> {
        self.has_news.then(|| self.folder.save_bases(&self.bases)).transpose()
    }
}
