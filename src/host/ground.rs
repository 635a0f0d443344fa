//! Hostile ground: every place that a jail can write now, or could in an earlier run.
//!
//! A link there may have been planted, so no grant is derived from it.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::resolve::{Trail, follow};
use crate::error::{Error, Step};
use crate::policy::{Launcher, Policy};
use crate::state::replace_file;

/// For each entry: `n` or `d`, the path, and a NUL. Appending is atomic, so launches need no lock.
const RECORD: &str = "writable.v1";

/// A writable place, and whether vis-jail derived it, as it does a worktree's git directory.
type Entry<'a> = (&'a Path, bool);

pub(crate) struct Ground {
    /// This jail's workspace and writable roots, and vis-jail's state, which holds private homes.
    pub now: Vec<PathBuf>,
    record: PathBuf,
    earlier: OnceLock<Option<Vec<u8>>>,
}

impl Ground {
    pub(crate) fn new(state: &Path) -> Self {
        Self { now: vec![state.into()], record: state.join(RECORD), earlier: OnceLock::new() }
    }

    /// Every place that a jail could write in an earlier run.
    pub(crate) fn of(launcher: &Launcher) -> Self {
        Self::new(&follow(&launcher.state_dir).real)
    }

    pub(crate) fn holds_now(&self, path: &Path) -> bool {
        self.now.iter().any(|root| path.starts_with(root))
    }

    /// The place that makes a path hostile, if any. With an unreadable record, that is everywhere.
    pub(crate) fn over(&self, path: &Path) -> Option<&Path> {
        let now = self.now.iter().map(PathBuf::as_path);
        let everywhere = self.earlier().is_none().then_some(Path::new("/"));
        let earlier = entries(self.earlier().unwrap_or_default()).map(|(path, _)| path);
        let bytes = path.as_os_str().as_bytes();
        now.chain(everywhere)
            .chain(earlier)
            .find(|root| bytes.starts_with(root.as_os_str().as_bytes()) && path.starts_with(root))
    }

    /// The first link on the way that a jail could have made, and the place that it could write.
    pub(crate) fn planted_link<'a>(&'a self, trail: &'a Trail) -> Option<(&'a Path, &'a Path)> {
        trail.links.iter().find_map(|link| Some((link.path.as_path(), self.over(&link.path)?)))
    }

    /// Like `planted_link`, for a link that leads out of that place, to what no jail could reach.
    pub(crate) fn way_out<'a>(&'a self, trail: &'a Trail) -> Option<(&'a Path, &'a Path)> {
        let mut places =
            trail.links.iter().filter_map(|it| Some((&*it.path, self.over(&it.path)?)));
        places.find(|(_, place)| !trail.real.starts_with(place))
    }

    /// Whether a jail could have changed what is at the end of this trail.
    pub(crate) fn touches(&self, trail: &Trail) -> bool {
        trail.stops().any(|path| self.over(path).is_some())
    }

    /// Whether a path lay in the workspace or a writable root of an earlier jail.
    pub(crate) fn was_named_by_the_user(&self, path: &Path) -> bool {
        let mut named = entries(self.earlier().unwrap_or_default()).filter(|(_, derived)| !derived);
        named.any(|(root, _)| path.starts_with(root))
    }

    /// The workspaces and writable roots of earlier jails that lie below a folder.
    pub(crate) fn places_below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Path> {
        let places = entries(self.earlier().unwrap_or_default()).map(|(place, _)| place);
        let bytes = folder.as_os_str().as_bytes();
        places.filter(move |place| {
            place.as_os_str().as_bytes().strip_prefix(bytes).is_some_and(|it| it.starts_with(b"/"))
        })
    }

    /// Adds to the record, before a jail gets to write.
    pub(crate) fn remember<'a>(&self, writable: impl Iterator<Item = Entry<'a>>) -> io::Result<()> {
        let earlier = self.earlier().unwrap_or_default();
        let is_known = |(path, derived): &Entry| {
            entries(earlier).any(|it| it.0.as_os_str() == *path && it.1 == *derived)
        };
        let new = joined(writable.filter(|entry| !is_known(entry)));
        if new.is_empty() {
            return Ok(());
        }
        fs::File::options().append(true).create(true).open(&self.record)?.write_all(&new)
    }

    /// Takes a place out of the record. Tells whether it was there.
    pub(crate) fn forget(&self, place: &Path) -> io::Result<bool> {
        let earlier = self.earlier().unwrap_or_default();
        let kept = joined(entries(earlier).filter(|(path, _)| *path != place));
        if kept.len() == earlier.len() {
            return Ok(false);
        }
        replace_file(&self.record, &kept).map(|()| true)
    }

    fn earlier(&self) -> Option<&[u8]> {
        let read = || match fs::read(&self.record) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(Vec::new()),
            other => other.ok(),
        };
        self.earlier.get_or_init(read).as_deref()
    }
}

fn entries(record: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let entries = record.split(|&byte| byte == 0).filter_map(<[u8]>::split_first);
    entries.map(|(&mark, path)| (Path::new(OsStr::from_bytes(path)), mark == b'd'))
}

fn joined<'a>(entries: impl Iterator<Item = Entry<'a>>) -> Vec<u8> {
    let bytes = |(path, derived): Entry| {
        [if derived { b"d" } else { b"n" }, path.as_os_str().as_bytes(), b"\0"].concat()
    };
    entries.flat_map(bytes).collect()
}

/// Trusts the links in a place again, which a jail could once write. Tells whether one could.
pub fn forget_writable(policy: &Policy, place: &Path) -> Result<bool, Error> {
    let ground = Ground::of(&policy.launcher);
    let place = follow(&policy.launcher.start_dir.join(place)).real;
    ground.forget(&place).step(|| "update the record of writable places")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a release stored must open in every later one. Never edit these bytes: add new ones.
    #[test]
    fn version_1_of_the_record_opens() {
        let state = tempfile::tempdir().unwrap();
        fs::write(state.path().join("writable.v1"), b"n/my \xff shop\0d/main/.git\0").unwrap();
        let ground = Ground::new(state.path());
        let (named, derived) =
            (Path::new(OsStr::from_bytes(b"/my \xff shop")), "/main/.git".as_ref());
        for (place, is_named) in [(named, true), (derived, false)] {
            assert_eq!(ground.over(&place.join("file")), Some(place));
            assert_eq!(ground.was_named_by_the_user(place), is_named);
        }
        assert_eq!(ground.over("/main".as_ref()), None);
    }
}
