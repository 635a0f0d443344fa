//! What may be read, written and run.

pub(crate) mod denies;
pub(crate) mod pattern;
pub(crate) mod rules;
mod widen;
pub(crate) mod wildcard;

use std::ffi::OsStr;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use pattern::PathPattern;

use super::Sourced;

/// The spellings of a project's config files, tier by tier. The plan protects what the config reads.
pub(crate) const PROJECT_TIERS: &[&[&str]] =
    &[&["vis.yml", "vis.yaml"], &["vis-jail.yml", "vis-jail.yaml"]];
/// Holds a project's local tier.
pub(crate) const LOCAL_FOLDER: &str = ".vis";

/// The file rules as decided, before they meet a host. Every path is absolute.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FilePolicy {
    /// The project's folder, unless the jail has none.
    pub workspace: Option<Sourced<Workspace>>,
    /// Whether the project has a config file.
    pub workspace_has_config: bool,
    /// The allowed catalog entries whose `when` holds, and `--ro` and `--rw`.
    pub roots: Vec<Sourced<Root>>,
    /// What can be neither read nor written: one list for each tier.
    pub deny_read: Vec<DenyList>,
    /// What cannot be written: one list for each tier.
    pub deny_write: Vec<DenyList>,
    /// Files in gitignore syntax, each a `deny_read` list of its own.
    pub deny_read_from: Vec<Sourced<PathBuf>>,
    /// Programs that cannot be run.
    pub deny_exec: Vec<Sourced<Program>>,
    /// Built-in protections that are lifted.
    pub unprotect: Vec<Sourced<PathPattern>>,
    /// Unix sockets of the host that the command may connect to.
    pub sockets: Vec<Sourced<PathBuf>>,
    /// Devices beyond the harmless few.
    pub devices: Vec<Sourced<PathBuf>>,
    /// The profiles that were named.
    pub profiles: Vec<Sourced<String>>,
    /// Whether the command may reach the keychain.
    pub keychain: Sourced<bool>,
    /// Further Mach services, on macOS.
    pub mach_services: Vec<Sourced<String>>,
    /// The name of a private home that projects share.
    pub home_name: Option<Sourced<String>>,
    /// Config files that are protected wherever a grant would make them writable.
    pub config_files: Vec<PathBuf>,
}

/// One list of patterns. The last one to match decides, so `!` excepts from its own list only.
pub type DenyList = Vec<Sourced<PathPattern>>;

/// The project's folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workspace {
    /// Its path, with no links.
    pub path: PathBuf,
    /// Whether writing is withheld.
    pub read_only: bool,
}

impl Workspace {
    pub(crate) fn access(&self) -> Access {
        if self.read_only { Access::ReadOnly } else { Access::ReadWrite }
    }
}

/// A folder or file of the host that the jail is given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Root {
    /// Its id in the catalog; a flag's root has none.
    pub id: Option<String>,
    /// Its path as written, links and all.
    pub path: PathBuf,
    /// What the command may do there.
    pub access: Access,
    /// Whether a missing path is skipped quietly.
    pub optional: bool,
    /// What a draft may do with it.
    pub draft: DraftMode,
    /// What it holds, for people.
    pub description: Option<String>,
    /// Whether Vis searches it.
    pub search: Option<bool>,
    /// Its name in Vis's Python.
    pub python_name: Option<String>,
    /// Where its path led when the policy was loaded.
    pub(crate) real: Option<PathBuf>,
}

impl Root {
    /// The path to compare with others, however each is spelt. No grant comes from it.
    pub(crate) fn place(&self) -> &Path {
        self.real.as_deref().unwrap_or(&self.path)
    }
}

/// What a command may do under a grant.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Access {
    /// Read and run.
    ReadOnly,
    /// Read, run and write.
    #[default]
    ReadWrite,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReadOnly => "read-only",
            Self::ReadWrite => "read-write",
        })
    }
}

/// What a draft may do with a root, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DraftMode {
    /// The root is absent.
    NotAllowed,
    /// Changes stay in the draft.
    CopyOnly,
    /// Changes stay in the draft until they are applied.
    #[default]
    CopyAndApply,
    /// Changes are written through.
    Shared,
}

impl fmt::Display for DraftMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotAllowed => "not-allowed",
            Self::CopyOnly => "copy-only",
            Self::CopyAndApply => "copy-and-apply",
            Self::Shared => "shared",
        })
    }
}

/// An entry of `deny_exec`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    /// Every match on `PATH` and in the system's bin folders.
    Name(String),
    /// That one file.
    Path(PathBuf),
}

impl Program {
    /// Text with a `/` in it is a path: absolute, `~/` or relative to `anchor`.
    pub fn parse(text: &str, anchor: &Path, home: &Path) -> Result<Self, String> {
        if text.trim().is_empty() || text.contains(['\0', '*', '?']) {
            return Err("give a program's name or path, with no wildcard, such as wget".into());
        }
        Ok(match text.strip_prefix("~/") {
            Some(rest) => Self::Path(home.join(rest)),
            None if text.contains('/') => Self::Path(anchor.join(text)),
            None => Self::Name(text.into()),
        })
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

/// The names in a path, from the root down.
pub(crate) fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name),
        _ => None,
    })
}
