//! What commands may read and run, as Landlock rules. Reads never go to the broker.
//!
//! Landlock cannot deny inside an allow. So a read-only folder that holds something hidden may
//! only be listed, and each of its other entries gets a rule of its own.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use landlock::AccessFs;
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Errno;

use super::files::resolve::Node;
use crate::Error;
use crate::backend::linux::mounts::locate_source;
use crate::backend::linux::rules::{DEVICE, READ, Rules};
use crate::error::Step;
use crate::plan::layout::{Cover, CoverKind, DEVICES, GrantKind, Layout};

/// The files and folders that have a rule for reading. Landlock knows them by inode.
#[derive(Default)]
pub(super) struct Reads {
    readable: HashSet<(u64, u64)>,
}

impl Reads {
    pub(super) fn allow(rules: &mut Rules, layout: &Layout) -> Result<Self, Error> {
        let mut reads = Self::default();
        let hidden = layout.covers.iter().filter(|cover| needs_hiding(cover));
        let hidden: BTreeSet<&Path> = hidden.map(|cover| cover.path.as_path()).collect();
        for grant in &layout.grants {
            let allowed = locate_source(&grant.source).and_then(|(file, _)| match grant.kind {
                GrantKind::Device => rules.allow_file(file, DEVICE),
                GrantKind::Socket => Ok(()),
                _ => reads.allow_around(rules, &grant.source, Node::new(file)?, &hidden),
            });
            allowed.step(|| format!("add a Landlock rule for {}", grant.source.display()))?;
        }
        // Landlock itself keeps the private parts of other processes' folders from being read.
        rules.allow(Path::new("/proc"), READ)?;
        for device in DEVICES.iter().map(Path::new).filter(|device| device.exists()) {
            rules.allow(device, DEVICE)?;
        }
        reads.require_hidden(&layout.covers)?;
        Ok(reads)
    }

    fn allow_around(
        &mut self,
        rules: &mut Rules,
        path: &Path,
        node: Node,
        hidden: &BTreeSet<&Path>,
    ) -> io::Result<()> {
        // What lies under a path sorts right after it.
        match hidden.range(path..).next().filter(|first| first.starts_with(path)) {
            Some(first) if *first == path => Ok(()),
            _ if node.kind().is_symlink() => Ok(()),
            None => {
                self.readable.insert(node.identity());
                rules.allow_file(&node.file, READ)
            }
            Some(_) => {
                rules.allow_file(&node.file, AccessFs::ReadDir.into())?;
                for entry in Dir::new(open_folder(&node)?)? {
                    let entry = entry?;
                    let name = OsStr::from_bytes(entry.file_name().to_bytes());
                    if name == "." || name == ".." || entry.file_type().is_symlink() {
                        continue;
                    }
                    match Node::at(&node.file, name) {
                        Err(Errno::NOENT | Errno::ACCESS) => {}
                        inner => self.allow_around(rules, &path.join(name), inner?, hidden)?,
                    }
                }
                Ok(())
            }
        }
    }

    /// No rule can be taken back, so a path is hidden only if none reaches it.
    pub(super) fn require_hidden(&self, covers: &[Cover]) -> Result<(), Error> {
        let has_rule = |path: &Path| {
            rustix::fs::stat(path)
                .is_ok_and(|stat| self.readable.contains(&(stat.st_dev, stat.st_ino)))
        };
        let hidden = covers.iter().filter(|cover| needs_hiding(cover)).map(|cover| &cover.path);
        let is_readable = |path: &&PathBuf| {
            path.ancestors().any(has_rule)
                || path.canonicalize().is_ok_and(|end| end.ancestors().any(has_rule))
        };
        match hidden.into_iter().find(is_readable) {
            None => Ok(()),
            Some(path) => Err(Error::Unenforceable {
                what: format!(
                    "the deny on {} with no namespaces: Landlock cannot tell it from a file that is readable",
                    path.display()
                ),
                fix: format!(
                    "take it out of deny_read or deny_exec, or {}",
                    super::GIVE_NAMESPACES
                ),
            }),
        }
    }
}

/// The broker keeps a socket out of reach, and what is absent cannot be read.
fn needs_hiding(cover: &Cover) -> bool {
    cover.kind == CoverKind::Hidden
        && cover.path.symlink_metadata().is_ok()
        && !is_socket(&cover.path)
}

pub(super) fn is_socket(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket())
}

fn open_folder(node: &Node) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(&node.file, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}
