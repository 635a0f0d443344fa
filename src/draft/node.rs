//! What one look at a file tells.

use std::path::Path;

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use crate::host::hostile;

/// Seconds and nanoseconds.
pub(super) type Time = (i64, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub kind: FileType,
    /// Only the bits that may land: never set-user-ID or set-group-ID.
    pub mode: u32,
    pub size: u64,
    pub identity: (u64, u64),
    pub links: u64,
    pub modified: Time,
    pub changed: Time,
    /// Overlayfs's mark for a deletion.
    pub is_whiteout: bool,
}

impl Node {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ by platform")]
    pub(super) fn of(stat: &Stat) -> Self {
        let kind = FileType::from_raw_mode(stat.st_mode);
        let bits = match kind {
            FileType::Directory => 0o1777,
            FileType::Symlink => 0,
            _ => 0o777,
        };
        Self {
            kind,
            mode: stat.st_mode as u32 & bits,
            size: stat.st_size as u64,
            identity: (stat.st_dev as u64, stat.st_ino as u64),
            links: stat.st_nlink as u64,
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            changed: (stat.st_ctime as i64, stat.st_ctime_nsec as u32),
            is_whiteout: kind == FileType::CharacterDevice && stat.st_rdev == 0,
        }
    }

    /// What is at a path that has no link before its last name.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let (parent, name) = hostile::open_parent(path).ok()?;
        let stat = rustix::fs::statat(parent, name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW);
        stat.ok().as_ref().map(Self::of)
    }

    pub(super) fn is_folder(self) -> bool {
        self.kind.is_dir()
    }

    /// What the init puts in a draft to have something to cover.
    pub(super) fn is_placeholder(self) -> bool {
        self.kind == FileType::Socket && self.mode == 0
    }
}

/// One version of one of the host's files, which a draft is known to build on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Base {
    inode: u64,
    pub mode: u32,
    /// Not for a folder, whose names are judged one by one.
    content: Option<(Time, u64)>,
    /// Not for a file with several names, since removing one moves the ctime of all.
    changed: Option<Time>,
    /// An apply has set out to remove it.
    pub may_be_gone: bool,
}

impl Base {
    pub(super) fn of(node: Node) -> Self {
        let is_file = !node.is_folder();
        Self {
            inode: node.identity.1,
            mode: node.mode,
            content: is_file.then_some((node.modified, node.size)),
            changed: (is_file && node.links == 1).then_some(node.changed),
            may_be_gone: false,
        }
    }

    /// A version that is gone, and that nothing matches.
    pub(super) fn lost() -> Self {
        Self { inode: 0, mode: u32::MAX, content: None, changed: None, may_be_gone: false }
    }

    pub(super) fn is_of_a_folder(&self) -> bool {
        self.content.is_none()
    }

    pub(super) fn has_inode_of(&self, node: Node) -> bool {
        self.inode == node.identity.1
    }

    pub(super) fn is(&self, node: Node) -> bool {
        let now = Self::of(node);
        (self.inode, self.mode, self.content) == (now.inode, now.mode, now.content)
            && self.changed.is_none_or(|changed| changed == node.changed)
    }
}
