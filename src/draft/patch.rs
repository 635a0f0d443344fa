//! The lines that a change adds and removes.

use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use super::change::{Change, Entry, Kind, Status};
use super::disk;
use super::review::Review;
use crate::Error;
use crate::error::Step;

const MOST_BYTES: u64 = 8 << 20;
/// After this long, the diff is still right, but no longer the shortest.
const PATIENCE: Duration = Duration::from_millis(500);

/// How the content of one file differs. A link's content is where it points.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Patch {
    /// There is nothing to show: a folder, a new mode, an empty file or a withheld change.
    Empty,
    /// The hunks of a unified diff. They are untrusted text, control characters and all.
    Text(String),
    /// One side holds a NUL byte.
    Binary,
    /// One side is larger than 8 MiB.
    TooLarge,
}

impl Review {
    /// Compares the two sides of one of this review's changes. A denied file is never read.
    pub fn patch(&self, change: &Change) -> Result<Patch, Error> {
        let Ok(at) = self.find(&change.path) else { return Ok(Patch::Empty) };
        let Change { path, before, after, status, .. } = &self.changes[at];
        if matches!(status, Status::Withheld(_)) || self.details[at].has_same_content {
            return Ok(Patch::Empty);
        }
        if [before, after].into_iter().flatten().any(|it| it.size > MOST_BYTES) {
            return Ok(Patch::TooLarge);
        }
        let step = || format!("read {}", path.display());
        let old = content(*before, path, disk::open_file).step(step)?;
        let new = content(*after, &self.upper.place(path), disk::open_own_file).step(step)?;
        Ok(if old == new {
            Patch::Empty
        } else if old.contains(&0) || new.contains(&0) {
            Patch::Binary
        } else {
            Patch::Text(hunks(&old, &new))
        })
    }
}

fn content(
    entry: Option<Entry>,
    path: &Path,
    open: fn(&Path) -> io::Result<std::fs::File>,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match entry.map(|entry| entry.kind) {
        Some(Kind::Link) => bytes = disk::read_link(path)?.into_vec(),
        Some(Kind::File) => drop(open(path)?.take(MOST_BYTES).read_to_end(&mut bytes)?),
        _ => {}
    }
    Ok(bytes)
}

/// Only a line feed ends a line, as in git. A lone carriage return could forge a line of the diff.
fn hunks(old: &[u8], new: &[u8]) -> String {
    let [old, new] =
        [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for line in hunk.iter_changes() {
            text += &format!("{}{}", line.tag(), String::from_utf8_lossy(line.value()));
            if !text.ends_with('\n') {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    text
}
