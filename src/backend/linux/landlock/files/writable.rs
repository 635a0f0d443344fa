//! Whether a change may be made at a real path.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::super::liaison::{Launcher, Question};
use crate::plan::layout::{Cover, CoverKind, Grant};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in super::super) enum Change {
    /// Of an existing file, or its attributes.
    Content,
    /// The attributes of an existing folder.
    Folder,
    MakeFile,
    MakeFolder,
    MakeLink,
    /// The folder at this path arrives, with all that it holds.
    MoveFolderFrom(OsString),
    MoveAway {
        is_folder: bool,
    },
    Remove {
        is_folder: bool,
    },
}

/// Paths, found however their letters are cased, since some file systems ignore that.
#[derive(Default)]
struct Paths(HashMap<String, Vec<PathBuf>>);

impl Paths {
    fn key(path: &Path) -> String {
        let text = path.to_string_lossy();
        if text.is_ascii() { text.to_ascii_lowercase() } else { text.to_uppercase().to_lowercase() }
    }

    fn insert(&mut self, path: &Path) {
        let spellings = self.0.entry(Self::key(path)).or_default();
        if !spellings.iter().any(|known| known == path) {
            spellings.push(path.into());
        }
    }

    fn contains(&self, path: &Path) -> bool {
        let identity = |path: &Path| rustix::fs::lstat(path).map(|it| (it.st_dev, it.st_ino)).ok();
        let is_it = |known: &PathBuf| {
            known == path
                || match (identity(known.as_path()), identity(path)) {
                    (None, None) => path.parent().is_none_or(may_ignore_case),
                    (one, other) => one == other,
                }
        };
        self.0.get(&Self::key(path)).is_some_and(|spellings| spellings.iter().any(is_it))
    }
}

/// Tries another spelling of a name in the folder. With no such name, nothing tells.
fn may_ignore_case(folder: &Path) -> bool {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let respelt = entries.map(|entry| entry.file_name()).find_map(|name| {
        [name.to_ascii_uppercase(), name.to_ascii_lowercase()].into_iter().find(|it| *it != name)
    });
    respelt.is_none_or(|name| rustix::fs::lstat(folder.join(name)).err() != Some(Errno::NOENT))
}

pub(in super::super) struct Writable {
    /// Whether each granted path is writable. The innermost decides.
    grants: HashMap<PathBuf, bool>,
    /// Read-only with everything under them, whether or not they exist.
    kept: Paths,
    /// They cannot be removed, moved or replaced.
    pinned: Paths,
    /// Folders on the way to the others. They cannot be moved, or become links.
    above: Paths,
    launcher: Arc<Launcher>,
    has_patterns: OnceLock<bool>,
}

impl Writable {
    pub(in super::super) fn new(
        grants: &[Grant],
        covers: &[Cover],
        launcher: Arc<Launcher>,
    ) -> Self {
        let grants = grants.iter().map(|it| (it.source.clone(), it.kind.is_writable())).collect();
        let (kept, pinned, above, has_patterns) = Default::default();
        let mut writable = Self { grants, kept, pinned, above, launcher, has_patterns };
        let nested = writable.grants.iter().filter(|(path, _)| {
            path.parent().is_some_and(|around| writable.root_of(around).is_some())
        });
        let nested = nested.map(|(path, &is_writable)| Cover {
            path: path.clone(),
            kind: if is_writable { CoverKind::Pinned } else { CoverKind::ReadOnly },
        });
        let nested: Vec<_> = nested.collect();
        writable.cover(&nested);
        writable.cover(covers);
        writable
    }

    pub(in super::super) fn cover(&mut self, covers: &[Cover]) {
        for Cover { path, kind } in covers {
            match kind {
                CoverKind::Pinned => self.pinned.insert(path),
                CoverKind::ReadOnly | CoverKind::Hidden => self.kept.insert(path),
            }
            path.ancestors().skip(1).for_each(|folder| self.above.insert(folder));
        }
    }

    /// The writable grant that decides about a path.
    fn root_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let (root, is_writable) =
            path.ancestors().find_map(|it| Some((it, *self.grants.get(it)?)))?;
        is_writable.then_some(root)
    }

    pub(in super::super) fn permits(&self, change: Change, path: &Path) -> bool {
        let Some(root) = self.root_of(path) else { return false };
        let mut within = path.ancestors().take_while(|above| above.starts_with(root));
        if within.any(|above| self.kept.contains(above)) {
            return false;
        }
        let is_fixed = || path == root || self.pinned.contains(path);
        let is_free = match change {
            Change::Content | Change::Folder => true,
            Change::MakeFile | Change::MakeFolder => path != root,
            Change::Remove { .. } => !is_fixed(),
            Change::MakeLink | Change::MoveFolderFrom(_) | Change::MoveAway { .. } => {
                !is_fixed() && !self.above.contains(path)
            }
        };
        let has_patterns = || self.launcher.ask(&Question::HasPatterns) != Some(false);
        is_free
            && (!self.has_patterns.get_or_init(has_patterns)
                || self.launcher.ask(&Question::Permits(change, path.into())) == Some(true))
    }
}
