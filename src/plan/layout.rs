//! The file tree that a jail sees. Backends enforce it and decide nothing.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The file tree that a jail sees. Backends add `/proc`, `/dev` and an empty root themselves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// Parents come before their children, and the innermost grant decides.
    pub grants: Vec<Grant>,
    /// Links of the host that lie outside every grant but lead to one, such as `/bin`.
    pub links: Vec<Link>,
    /// Files whose content vis-jail supplies, such as `resolv.conf`.
    pub generated: Vec<GeneratedFile>,
    /// Applied after everything else, parents before their children.
    pub covers: Vec<Cover>,
}

/// A host path that the jail sees. Neither path has a link in it, and backends follow none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    #[serde(with = "crate::text::path_bytes")]
    pub source: PathBuf,
    /// The same as `source`, except for private folders and relayed sockets.
    #[serde(with = "crate::text::path_bytes")]
    pub target: PathBuf,
    pub kind: GrantKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum GrantKind {
    ReadOnly,
    ReadWrite,
    /// Writable and owned by vis-jail, so backends may make mount points in it.
    Private,
    Device,
    Socket,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    #[serde(with = "crate::text::path_bytes")]
    pub path: PathBuf,
    #[serde(with = "crate::text::path_bytes")]
    pub points_to: PathBuf,
}

/// A read-only file. Its path has no link in it, and inside a host folder it must exist already.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GeneratedFile {
    #[serde(with = "crate::text::path_bytes")]
    pub path: PathBuf,
    pub content: Vec<u8>,
}

/// A restriction on one existing path inside a grant. Only a pinned path may itself be a link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cover {
    #[serde(with = "crate::text::path_bytes")]
    pub path: PathBuf,
    pub kind: CoverKind,
}

/// Every kind also keeps its path from being renamed, replaced or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CoverKind {
    /// Fails to open, and so does everything under it.
    Hidden,
    /// Read-only, with everything under it.
    ReadOnly,
    /// Only immovable: a folder above a covered path, or a link that leads to one.
    Pinned,
}
