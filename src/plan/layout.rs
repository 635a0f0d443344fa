//! The file tree that a jail sees. Backends enforce it and decide nothing.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::Content;
use crate::host::resolve::Link;

/// The devices of the host that every jail can use.
pub(crate) const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// The file tree that a jail sees. Backends add `/proc`, `/dev` and an empty root themselves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// Sorted by target, so parents come before their children. The innermost grant decides.
    pub grants: Vec<Grant>,
    /// Links of the host that lie outside every grant but lead to one, such as `/bin`.
    pub links: Vec<Link>,
    /// Files whose content vis-jail supplies, such as `resolv.conf`.
    pub generated: Vec<GeneratedFile>,
    /// Those that a link of the host leads to, again at the link, which the host may replace.
    pub over_links: Vec<GeneratedFile>,
    /// Applied after everything else, parents before their children.
    pub covers: Vec<Cover>,
    /// In a draft, what is copy-on-write. A backend that cannot give that must refuse the layout.
    pub draft: Option<Drafted>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Drafted {
    pub overlays: Vec<Overlay>,
    /// The covered paths where the jail finds the draft's file, and not the host's.
    pub held: Vec<OsString>,
}

/// Makes the source of the grant at `target` a lower layer, which is never written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Overlay {
    #[serde(with = "crate::text::path_bytes")]
    pub target: PathBuf,
    #[serde(with = "crate::text::path_bytes")]
    pub upper: PathBuf,
    #[serde(with = "crate::text::path_bytes")]
    pub work: PathBuf,
}

impl Layout {
    /// The innermost grant that is at `path` or above it. Grants are sorted by their targets.
    pub(crate) fn grant_above(&self, path: &Path) -> Option<&Grant> {
        let at =
            |path: &Path| self.grants.binary_search_by(|grant| grant.target.as_path().cmp(path));
        path.ancestors().find_map(|path| at(path).ok()).map(|index| &self.grants[index])
    }

    /// Whether the jail sees a folder of the user's at `path`, where nothing may be made.
    pub(crate) fn is_hosts(&self, path: &Path) -> bool {
        self.grant_above(path).is_some_and(|grant| grant.kind != GrantKind::Private)
    }

    /// The overlay that takes the jail's writes to this path, if there is one.
    pub(crate) fn overlay_above(&self, path: &Path) -> Option<&Overlay> {
        let overlays = &self.draft.as_ref()?.overlays;
        let grant = self.grant_above(path)?;
        overlays.iter().find(|overlay| overlay.target == grant.target)
    }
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

/// A read-only file. Its path has no link in it, and inside a host folder it must exist already.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GeneratedFile {
    #[serde(with = "crate::text::path_bytes")]
    pub path: PathBuf,
    pub content: Content,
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

impl GrantKind {
    pub(crate) fn is_writable(self) -> bool {
        matches!(self, Self::ReadWrite | Self::Private)
    }
}
