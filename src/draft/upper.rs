//! A draft's upper layer, in overlayfs's format, and the walk that sets it beside the host.
//!
//! One tree mirrors the host's absolute paths, so it stays true when a later run has other roots.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;

use super::disk;
use super::node::Node;
use crate::host::hostile::{self, open_exactly};

/// Under a longer path, a name could pass the kernel's limit.
const LONGEST_FOLDER_PATH: usize = libc::PATH_MAX as usize - 320;

pub(super) struct Upper {
    top: PathBuf,
    /// Folders that a jail locked, and the modes that they get back when this is dropped.
    unlocked: Vec<(PathBuf, u32)>,
}

/// One path, as the host has it and as the draft does.
#[derive(Clone, Debug)]
pub(super) struct Pair {
    pub path: PathBuf,
    pub host: Option<Node>,
    pub draft: Option<Node>,
    /// A folder above it has replaced the host's, so the host's file does not show through.
    pub is_cut_off: bool,
}

/// What a draft has done to a path of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Held {
    /// The host's file shows, or the host's folder with the draft's changes.
    Nothing,
    Deleted,
    /// The draft has something of its own there, or above it.
    Replaced,
}

impl Pair {
    /// A file that has landed is. One that the draft has merely copied up is not.
    pub(super) fn is_newer_on_the_host(&self) -> bool {
        self.host.zip(self.draft).is_some_and(|(host, draft)| host.changed >= draft.changed)
    }

    pub(super) fn is_two_folders(&self) -> bool {
        self.host.is_some_and(Node::is_folder) && self.draft.is_some_and(Node::is_folder)
    }
}

impl Upper {
    pub(super) fn new(top: PathBuf) -> Self {
        Self { top, unlocked: Vec::new() }
    }

    /// Where the draft keeps its version of a path of the host.
    pub(super) fn place(&self, path: &Path) -> PathBuf {
        self.top.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub(super) fn held(&self, path: &Path) -> Held {
        let mut place = self.top.clone();
        for name in crate::policy::files::names(path) {
            place.push(name);
            // Each folder on the way has been seen to be one.
            let node = match rustix::fs::lstat(&place) {
                Err(Errno::NOENT) => break,
                found => found.as_ref().ok().map(Node::of),
            };
            match node {
                Some(node) if node.is_whiteout => return Held::Deleted,
                Some(node) if node.is_folder() && !is_opaque(&place) => {}
                _ => return Held::Replaced,
            }
        }
        Held::Nothing
    }

    /// Makes the folders down to `folder` that the draft lacks, with the host's modes.
    pub(super) fn make_way(&self, folder: &Path) -> io::Result<()> {
        let is_missing = |it: &&Path| rustix::fs::lstat(self.place(it)).is_err();
        let missing: Vec<_> = folder.ancestors().take_while(is_missing).collect();
        for path in missing.into_iter().rev() {
            let place: PathBuf = self.place(path).components().collect();
            disk::create_folder(&place)?;
            if let Some(host) = Node::at(path) {
                disk::set_mode(&place, host.mode | if path == folder { 0 } else { 0o700 })?;
            }
        }
        Ok(())
    }

    /// Visits, parents first and in order, each path under `root` that the draft holds or hides.
    /// `visit` says whether to go inside. Gives the folders that could not be gone into.
    pub(super) fn walk(
        &mut self,
        root: &Path,
        mut visit: impl FnMut(&Self, &Pair) -> bool,
    ) -> Vec<(PathBuf, io::Error)> {
        let draft = Node::at(&self.place(root));
        let first = Pair { path: root.into(), host: Node::at(root), draft, is_cut_off: false };
        let (mut waiting, mut faults) = (Vec::from_iter(draft.map(|_| first)), Vec::new());
        while let Some(pair) = waiting.pop() {
            let has_folder = [pair.host, pair.draft].into_iter().flatten().any(Node::is_folder);
            if visit(self, &pair) && has_folder {
                match self.children(&pair) {
                    Ok(children) => waiting.extend(children.into_iter().rev()),
                    Err(error) => faults.push((pair.path, error)),
                }
            }
        }
        faults
    }

    fn children(&mut self, pair: &Pair) -> io::Result<Vec<Pair>> {
        let place = self.place(&pair.path);
        if place.as_os_str().len() > LONGEST_FOLDER_PATH {
            return Err(Errno::NAMETOOLONG.into());
        }
        let folder = |node: Option<Node>| node.filter(|node| node.is_folder());
        if let Some(node) = folder(pair.draft).filter(|node| node.mode & 0o500 != 0o500) {
            disk::set_mode(&place, node.mode | 0o500)?;
            self.unlocked.push((place.clone(), node.mode));
        }
        let open = |node, path| folder(node).map(|_| open_exactly(path, OFlags::DIRECTORY));
        let draft = open(pair.draft, &place).transpose()?;
        let host = open(pair.host, &pair.path).transpose()?;
        let is_cut_off = pair.is_cut_off || draft.is_none() || is_opaque(&place);

        let mut names: Vec<OsString> = Vec::new();
        for listed in draft.iter().chain(host.iter().filter(|_| is_cut_off)) {
            names.extend(hostile::names(listed)?);
        }
        names.sort_unstable();
        names.dedup();
        let look = |folder: &Option<OwnedFd>, name: &OsString| {
            let stat = |folder| rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW);
            match folder.as_ref().map(stat) {
                None | Some(Err(Errno::NOENT)) => Ok(None),
                Some(stat) => stat.map(|stat| Some(Node::of(&stat))),
            }
        };
        let child = |name: OsString| {
            let draft = look(&draft, &name)?.filter(|node| !node.is_whiteout);
            Ok(Pair { host: look(&host, &name)?, draft, path: pair.path.join(name), is_cut_off })
        };
        names.into_iter().map(child).collect()
    }
}

impl Drop for Upper {
    fn drop(&mut self) {
        for (place, mode) in self.unlocked.iter().rev() {
            drop(disk::set_mode(place, *mode));
        }
    }
}

/// Overlayfs's mark for a folder that has replaced the host's. A jail cannot set it or take it off.
fn is_opaque(folder: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut value[..]).is_ok() && value == *b"y"
}
