//! Finds paths in grants whose mount points could be moved.
//!
//! A pin holds only in its own jail, and the private folders are shared between jails. So what lies
//! in such a grant is found from the mount itself, and not from `/`.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::covers::{describe, identity};
use super::mounts::{locate, locate_at};
use crate::Error;
use crate::plan::layout::{Cover, Grant, GrantKind, Layout};

/// The root of each such mount, by its path.
#[derive(Default)]
pub(super) struct Movable(HashMap<PathBuf, OwnedFd>);

impl Movable {
    pub(super) fn note(&mut self, layout: &Layout, grant: &Grant, mount: OwnedFd) {
        if is_movable(layout, grant) {
            self.0.insert(grant.target.clone(), mount);
        }
    }

    /// Takes note of those that bubblewrap has mounted.
    pub(super) fn note_the_rest(&mut self, layout: &Layout) -> Result<(), Error> {
        for grant in layout.grants.iter().filter(|grant| is_movable(layout, grant)) {
            if !self.0.contains_key(&grant.target) {
                let mount = locate(&grant.target).ok();
                let mount = mount.filter(|it| describe(it).is_ok_and(|(is_mount, _)| is_mount));
                self.0.insert(grant.target.clone(), mount.ok_or_else(|| has_moved(&grant.target))?);
            }
        }
        Ok(())
    }

    fn above<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a OwnedFd)> {
        path.ancestors().find_map(|above| Some((above, self.0.get(above)?)))
    }

    pub(super) fn locate(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        self.locate_within(path).unwrap_or_else(|| locate(path))
    }

    /// None if the path is in no such grant.
    pub(super) fn locate_within(&self, path: &Path) -> Option<rustix::io::Result<OwnedFd>> {
        let (grant, mount) = self.above(path)?;
        Some(locate_in(mount, path.strip_prefix(grant).ok()?))
    }

    /// A cover on this path has put `cover` in place of the mounts at and under it.
    pub(super) fn follow_cover(&mut self, path: &Path, cover: &OwnedFd) {
        self.0.retain(|grant, mount| match grant.strip_prefix(path) {
            Ok(inside) => locate_in(cover, inside).map(|new| *mount = new).is_ok(),
            Err(_) => true,
        });
    }

    /// Once its mount point is removed, a mount takes no more covers, but a command may be in it.
    pub(super) fn require_in_place(&self, covers: &[Cover]) -> Result<(), Error> {
        let grants: HashMap<_, _> = covers.iter().filter_map(|it| self.above(&it.path)).collect();
        let is_away = |(grant, mount): &(&Path, &OwnedFd)| {
            locate(grant).ok().and_then(|place| identity(&place)) != identity(mount)
        };
        grants.into_iter().find(is_away).map_or(Ok(()), |(grant, _)| Err(has_moved(grant)))
    }
}

/// The mount may be of one file.
fn locate_in(mount: &OwnedFd, inside: &Path) -> rustix::io::Result<OwnedFd> {
    match inside.as_os_str().is_empty() {
        true => rustix::io::fcntl_dupfd_cloexec(mount, 0),
        false => locate_at(mount, inside),
    }
}

fn is_movable(layout: &Layout, grant: &Grant) -> bool {
    let around = grant.target.parent().and_then(|parent| layout.grant_above(parent));
    around.map_or(grant.target.starts_with("/dev/shm"), |it| it.kind == GrantKind::Private)
}

fn has_moved(grant: &Path) -> Error {
    let cause = io::Error::other("a jail has moved or removed its mount point");
    Error::Setup { step: format!("protect files in {}", grant.display()), cause }
}
