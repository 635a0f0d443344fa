//! One difference between a draft and the host.

use std::path::PathBuf;

use rustix::fs::FileType;

use super::node::Node;

/// One path that a draft has added, modified or deleted. A folder's content is listed after it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Absolute. A jail chose the name, so escape it with [`crate::text::printable`] to show it.
    pub path: PathBuf,
    /// What the host has now.
    pub before: Option<Entry>,
    /// What the draft has.
    pub after: Option<Entry>,
    /// Whether it can be applied.
    pub status: Status,
    /// How tools on the host act on this file, if they do.
    pub note: Option<String>,
}

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its type.
    pub kind: Kind,
    /// Its permission bits, without set-user-ID and set-group-ID, which never land.
    pub mode: u32,
    /// Its length in bytes.
    pub size: u64,
}

/// The type of an [`Entry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A FIFO, a socket or a device.
    Special,
}

/// Whether a [`Change`] can be applied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It can.
    Ready,
    /// The host's file has changed since the draft began, as the text says.
    Conflict(String),
    /// It is never applied, for the reason given.
    Withheld(String),
}

impl Entry {
    pub(super) fn of(node: Node) -> Self {
        let kind = match node.kind {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Link,
            _ => Kind::Special,
        };
        Self { kind, mode: node.mode, size: node.size }
    }
}
