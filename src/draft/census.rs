//! Which folders and names the host had when a run began.
//!
//! No time tells that a name was deleted, or that a folder was swapped for an older one. So a
//! thread lists the drafted roots while the jail runs. The list is kept until the run has been
//! settled, which for a killed one is at the start of the next.

use std::cell::OnceCell;
use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::fs::{Dir, FileType, OFlags};
use serde::{Deserialize, Serialize};

use super::node::{Base, Node, Time};
use super::store::Folder;
use super::upper::Pair;
use crate::host::hostile::open_exactly;

const START: &str = "run";
const LISTINGS: &str = "listings";
/// The first command's start has the processors to itself for this long.
const HEAD_START: Duration = Duration::from_millis(3);

#[derive(Serialize, Deserialize)]
struct Start {
    began: Time,
    /// Each drafted root, and its inode.
    roots: Vec<(OsString, u64)>,
    /// The draft's copies of single-file roots, as they were made for this run.
    copies: Vec<Base>,
}

#[derive(Serialize, Deserialize)]
struct Listing {
    /// None if the folder may have been moved there since the run began.
    inode: Option<u64>,
    /// Sorted.
    names: Vec<OsString>,
}

/// What is known of the host as the unsettled run found it.
pub(super) struct Census {
    start: Start,
    file: Option<PathBuf>,
    /// Read only once the host is seen to have changed.
    listings: OnceCell<HashMap<OsString, Listing>>,
}

impl Census {
    /// With no census, all that is known is when the draft began.
    pub(super) fn of(folder: &Folder, draft_began: Time) -> Self {
        let start = folder.read::<Start>(START).ok().flatten();
        let file = start.is_some().then(|| folder.path.join(LISTINGS));
        let start =
            start.unwrap_or(Start { began: draft_began, roots: Vec::new(), copies: Vec::new() });
        Self { start, file, listings: OnceCell::new() }
    }

    pub(super) fn began(&self) -> Time {
        self.start.began
    }

    /// Whether the draft has the path only because a root that is one file has to be copied.
    pub(super) fn is_untouched_copy(&self, pair: &Pair) -> bool {
        pair.draft.is_some_and(|node| self.start.copies.iter().any(|copy| copy.is(node)))
    }

    pub(super) fn inode_of_root(&self, path: &Path) -> Option<u64> {
        self.start.roots.iter().find(|(root, _)| root == path).map(|(_, inode)| *inode)
    }

    pub(super) fn inode_of_folder(&self, path: &Path) -> Option<u64> {
        self.listing(path)?.inode
    }

    pub(super) fn had(&self, path: &Path) -> bool {
        if self.inode_of_root(path).is_some() {
            return true;
        }
        let listed = path.parent().and_then(|parent| self.listing(parent)).zip(path.file_name());
        listed.is_some_and(|(it, name)| it.names.binary_search_by(|it| (**it).cmp(name)).is_ok())
    }

    fn listing(&self, folder: &Path) -> Option<&Listing> {
        let read = || {
            let bytes = self.file.iter().find_map(|file| fs::read(file).ok()).unwrap_or_default();
            let mut rest = &bytes[..];
            // The last may be cut short.
            let next = || {
                let listing;
                (listing, rest) = postcard::take_from_bytes(rest).ok()?;
                Some(listing)
            };
            std::iter::from_fn(next).collect()
        };
        self.listings.get_or_init(read).get(folder.as_os_str())
    }

    /// Call it once the bases hold what it told.
    pub(super) fn remove(self, folder: &Folder) {
        if let Some(listings) = self.file {
            drop(fs::remove_file(folder.path.join(START)).and_then(|()| fs::remove_file(listings)));
        }
    }
}

/// A census that has been opened. What it misses, for want of time or room, can only add conflicts
/// or bring a deleted file back.
pub(super) struct Taker {
    file: File,
    began: Time,
    roots: Vec<PathBuf>,
}

/// Dropping it ends the census where it stands.
pub(super) struct Taking {
    must_stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Taker {
    /// Call it before the roots are mounted.
    pub(super) fn open(
        folder: &Folder,
        began: Time,
        roots: Vec<PathBuf>,
        copies: Vec<Base>,
    ) -> Option<Self> {
        let file = File::create(folder.path.join(LISTINGS)).ok()?;
        let with_inode = |root: &PathBuf| Some((root.into(), Node::at(root)?.identity.1));
        let start = Start { began, roots: roots.iter().filter_map(with_inode).collect(), copies };
        folder.write(START, &start).ok().map(|_| Self { file, began, roots })
    }

    pub(super) fn start(self) -> Taking {
        let must_stop = Arc::new(AtomicBool::new(false));
        let signal = must_stop.clone();
        let thread = std::thread::Builder::new().spawn(move || self.take(&signal)).ok();
        Taking { must_stop, thread }
    }

    /// Breadth first, since the host is likeliest to change what is near the top.
    fn take(mut self, must_stop: &AtomicBool) -> io::Result<()> {
        std::thread::park_timeout(HEAD_START);
        self.roots.sort_unstable();
        self.roots.dedup_by(|inner, outer| inner.starts_with(outer));
        let (mut waiting, mut out) = (VecDeque::from(self.roots), BufWriter::new(self.file));
        while let Some(path) = waiting.pop_front()
            && !must_stop.load(Ordering::Relaxed)
        {
            if let Ok(listing) = list(&path, self.began, &mut waiting, must_stop) {
                let bytes = postcard::to_vec(&(path.as_os_str(), listing));
                out.write_all(&bytes.map_err(io::Error::other)?)?;
            }
        }
        out.flush()
    }
}

fn list(
    path: &Path,
    began: Time,
    folders: &mut VecDeque<PathBuf>,
    must_stop: &AtomicBool,
) -> io::Result<Listing> {
    let entries = Dir::new(open_exactly(path, OFlags::DIRECTORY)?)?;
    let node = Node::of(&entries.stat()?);
    // A move changes the folder and the one that takes it in.
    let is_unmoved = node.changed <= began
        || path.parent().and_then(Node::at).is_some_and(|parent| parent.changed <= began);
    let mut names = Vec::new();
    for entry in entries.take_while(|_| !must_stop.load(Ordering::Relaxed)) {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            let may_be_folder =
                matches!(entry.file_type(), FileType::Directory | FileType::Unknown);
            folders.extend(may_be_folder.then(|| path.join(name)));
            names.push(name.to_owned());
        }
    }
    names.sort_unstable();
    Ok(Listing { inode: is_unmoved.then_some(node.identity.1), names })
}

impl Drop for Taking {
    fn drop(&mut self) {
        self.must_stop.store(true, Ordering::Relaxed);
        if let Some(census) = self.thread.take() {
            census.thread().unpark();
            drop(census.join());
        }
    }
}
