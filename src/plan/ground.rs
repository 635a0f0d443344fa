//! Hostile ground: every place that a jail can write now, or could in an earlier run.
//!
//! A link there may have been planted, so no grant is derived from it.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::resolve::Trail;

/// Paths, each ended by a NUL. Appending is atomic, so launches need no lock.
const RECORD: &str = "writable.v1";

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

    pub(crate) fn holds_now(&self, path: &Path) -> bool {
        self.now.iter().any(|root| path.starts_with(root))
    }

    /// The place that makes a path hostile, if any. With an unreadable record, that is everywhere.
    pub(crate) fn over(&self, path: &Path) -> Option<&Path> {
        let now = self.now.iter().map(PathBuf::as_path);
        let everywhere = self.earlier().is_none().then_some(Path::new("/"));
        let earlier = entries(self.earlier().unwrap_or_default());
        let bytes = path.as_os_str().as_bytes();
        now.chain(everywhere)
            .chain(earlier)
            .find(|root| bytes.starts_with(root.as_os_str().as_bytes()) && path.starts_with(root))
    }

    /// The first link on the way that a jail could have made, and the place that it could write.
    pub(crate) fn planted_link<'a>(&'a self, trail: &'a Trail) -> Option<(&'a Path, &'a Path)> {
        trail.links.iter().find_map(|link| Some((link.path.as_path(), self.over(&link.path)?)))
    }

    /// Whether a jail could have changed what is at the end of this trail.
    pub(crate) fn touches(&self, trail: &Trail) -> bool {
        trail.stops().any(|path| self.over(path).is_some())
    }

    /// Adds to the record, before a jail gets to write.
    pub(crate) fn remember<'a>(&self, writable: impl Iterator<Item = &'a Path>) -> io::Result<()> {
        let earlier = self.earlier().unwrap_or_default();
        let new =
            joined(writable.filter(|&path| !entries(earlier).any(|it| it.as_os_str() == path)));
        if new.is_empty() {
            return Ok(());
        }
        fs::File::options().append(true).create(true).open(&self.record)?.write_all(&new)
    }

    /// Takes a place out of the record. Tells whether it was there.
    pub(crate) fn forget(&self, place: &Path) -> io::Result<bool> {
        let earlier = self.earlier().unwrap_or_default();
        let kept = joined(entries(earlier).filter(|&entry| entry != place));
        if kept.len() == earlier.len() {
            return Ok(false);
        }
        super::private::replace_file(&self.record, &kept).map(|()| true)
    }

    fn earlier(&self) -> Option<&[u8]> {
        let read = || match fs::read(&self.record) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(Vec::new()),
            other => other.ok(),
        };
        self.earlier.get_or_init(read).as_deref()
    }
}

fn entries(record: &[u8]) -> impl Iterator<Item = &Path> {
    let entries = record.split(|&byte| byte == 0).filter(|entry| !entry.is_empty());
    entries.map(|entry| Path::new(OsStr::from_bytes(entry)))
}

fn joined<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<u8> {
    paths.flat_map(|path| path.as_os_str().as_bytes().iter().copied().chain([0])).collect()
}
