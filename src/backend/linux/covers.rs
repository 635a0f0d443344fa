//! Mounts that hide a path, make it read-only, or pin it in place.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, StatVfsMountFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::mounts::{
    INERT, READ_ONLY, attach, copy, copy_at, file_system, locate, locate_at, write_new,
};
use super::movable::Movable;
use super::upkeep::Upkeep;
use crate::Error;
use crate::backend::VAULT;
use crate::error::Step;
use crate::host::hostile::has_gone;
use crate::host::mounts::mount_points;
use crate::layer::Layer;
use crate::plan::layout::{Cover, CoverKind, GeneratedFile, GrantKind, Layout};

pub(super) struct Covers {
    /// Where the writable grants are mounted.
    writable: Vec<PathBuf>,
    /// Such a grant may hold writable ones, which keep their access.
    read_only: HashSet<PathBuf>,
    vault: Option<Vault>,
    /// Where each generated file is mounted over another, and its name in the vault.
    replaced: Vec<(PathBuf, PathBuf)>,
    pub movable: Movable,
    /// Read at most once for each list of covers, which adds none to them.
    writable_mounts: Option<Vec<PathBuf>>,
}

/// A file system that is mounted in the jail, under another mount.
///
/// It holds what covers are made from, and second views of the writable grants. A folder that is
/// a mount point in any view cannot be renamed. Pinning it in the visible one would also make
/// moving files out of it fail with `EXDEV`.
pub(super) struct Vault {
    top: OwnedFd,
    closed_file: OwnedFd,
    closed_folder: OwnedFd,
    views: HashMap<(PathBuf, View), OwnedFd>,
    entries: usize,
}

/// What a second view of a grant is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum View {
    Pins,
    /// Copying a mount takes time by the mounts on it, so with many covers they are copied from a
    /// view that never gets any.
    Spare,
}

const MANY_COVERS: usize = 32;

impl Covers {
    /// There is no vault where the init may not mount. Then covers can only be checked.
    pub(super) fn new(layout: &Layout, vault: Option<Vault>) -> Self {
        let writable = layout.grants.iter().filter(|grant| grant.kind.is_writable());
        let writable = writable.map(|grant| grant.target.clone()).collect();
        let read_only = layout.grants.iter().filter(|grant| grant.kind == GrantKind::ReadOnly);
        Self {
            writable,
            read_only: read_only.map(|grant| grant.target.clone()).collect(),
            vault,
            replaced: Vec::new(),
            movable: Movable::default(),
            writable_mounts: None,
        }
    }

    /// A path that has gone, or that is covered already, is left alone.
    pub(super) fn apply(&mut self, covers: &[Cover]) -> Result<(), Error> {
        if Layer::Covers.is_missing() {
            return Ok(());
        }
        self.writable_mounts = None;
        if covers.len() > MANY_COVERS {
            for cover in covers.iter().filter(|cover| cover.kind != CoverKind::Hidden) {
                let _ = self.in_view(&cover.path, View::Spare);
            }
        }
        // Pins go first, while a view still has few mounts to copy.
        let is_pin = |cover: &&Cover| cover.kind == CoverKind::Pinned;
        for cover in covers.iter().filter(is_pin).chain(covers.iter().filter(|c| !is_pin(c))) {
            match self.cover(cover) {
                Err(error) if Errno::from_io_error(&error).is_some_and(has_gone) => {}
                result => result.step(|| format!("protect {}", cover.path.display()))?,
            }
        }
        Ok(())
    }

    /// Mounts a generated file over the one at its path.
    pub(super) fn replace(&mut self, file: &GeneratedFile) -> Result<(), Error> {
        let replaced = self.vault().and_then(|vault| {
            let name = vault.new_name();
            write_new(&vault.top, &name, 0o444, &file.content)?;
            attach(copy_at(&vault.top, &name, READ_ONLY)?, locate(&file.path)?)?;
            Ok(name)
        });
        let name = replaced.step(|| format!("replace {}", file.path.display()))?;
        self.replaced.push((file.path.clone(), name));
        Ok(())
    }

    /// The same for links. Without a vault they stay links, and lead to the same content.
    pub(super) fn replace_links(&mut self, layout: &Layout) -> Result<(), Error> {
        let links = if self.vault.is_some() { &layout.over_links[..] } else { &[] };
        links.iter().try_for_each(|file| self.replace(file))
    }

    pub(super) fn upkeep(&mut self) -> Option<Upkeep> {
        Upkeep::new(self.vault.as_ref()?.top.try_clone().ok()?, std::mem::take(&mut self.replaced))
    }

    fn cover(&mut self, cover: &Cover) -> io::Result<()> {
        let place = self.movable.locate(&cover.path)?;
        let (is_mount, mode) = describe(&place)?;
        let is_folder = FileType::from_raw_mode(mode).is_dir();
        let is_sealed = || io::Result::Ok(is_mount && is_read_only(&place)?);
        match cover.kind {
            CoverKind::Hidden if is_mount && is_hidden(&place)? => Ok(()),
            CoverKind::Hidden => {
                let vault = self.vault()?;
                let closed = if is_folder { &vault.closed_folder } else { &vault.closed_file };
                let mount = copy(closed, READ_ONLY)?;
                self.put(&mount, &cover.path, &place)
            }
            CoverKind::ReadOnly
                if is_sealed()? && !self.has_writable_under(&cover.path, is_folder)? =>
            {
                Ok(())
            }
            // A folder takes along the covers that are in it already.
            CoverKind::ReadOnly if is_folder => {
                self.put(&copy(&place, READ_ONLY)?, &cover.path, &place)
            }
            CoverKind::ReadOnly => {
                let mount = self.copy_of(&cover.path, &place)?;
                self.put(&mount, &cover.path, &place)
            }
            CoverKind::Pinned if is_mount => Ok(()),
            CoverKind::Pinned if self.vault.is_none() && self.bubblewrap_pinned(&cover.path)? => {
                Ok(())
            }
            CoverKind::Pinned => self.pin(&cover.path),
        }
    }

    fn put(&mut self, mount: &OwnedFd, path: &Path, place: &OwnedFd) -> io::Result<()> {
        attach(mount, place).map(|()| self.movable.follow_cover(path, mount))
    }

    fn has_writable_under(&mut self, path: &Path, is_folder: bool) -> io::Result<bool> {
        if self.read_only.contains(path) {
            return Ok(false);
        }
        let is_under = |inner: &PathBuf| inner != path && inner.starts_with(path);
        // With no vault it is bubblewrap's cover, which took the host's mounts along.
        if self.vault.is_none() || !is_folder {
            return Ok(self.writable.iter().any(is_under));
        }
        let is_writable =
            |point: &PathBuf| locate(point).is_ok_and(|it| !is_read_only(it).unwrap_or(false));
        if self.writable_mounts.is_none() {
            self.writable_mounts = Some(mount_points()?.into_iter().filter(is_writable).collect());
        }
        Ok(self.writable_mounts.iter().flatten().any(is_under))
    }

    fn pin(&mut self, path: &Path) -> io::Result<()> {
        match self.in_view(path, View::Pins)? {
            Some(place) if !describe(&place)?.0 => attach(self.copy_of(path, &place)?, &place),
            _ => Ok(()),
        }
    }

    /// Its views are buried out of reach, but the list of mounts still shows what is in them.
    fn bubblewrap_pinned(&self, path: &Path) -> io::Result<bool> {
        let Some(grant) = self.grant_of(path) else { return Ok(true) };
        let inside = path.strip_prefix(grant).map_err(io::Error::other)?;
        let view = self.writable.iter().position(|other| other == grant).unwrap_or_default();
        let place = Path::new(VAULT).join(view.to_string()).join(inside).into_os_string();
        Ok(mount_points()?.iter().any(|point| point.as_os_str() == place))
    }

    fn copy_of(&mut self, path: &Path, place: &OwnedFd) -> io::Result<OwnedFd> {
        let has_spare = self
            .grant_of(path)
            .zip(self.vault.as_ref())
            .is_some_and(|(grant, vault)| vault.views.contains_key(&(grant.clone(), View::Spare)));
        let spare = has_spare.then(|| self.in_view(path, View::Spare).ok()).flatten().flatten();
        let spare = spare.filter(|spare| identity(spare) == identity(place));
        copy(spare.as_ref().unwrap_or(place), READ_ONLY)
    }

    fn grant_of(&self, path: &Path) -> Option<&PathBuf> {
        self.writable.iter().rfind(|grant| path.starts_with(grant))
    }

    /// Locates a path in a view of its writable grant, if it has one.
    fn in_view(&mut self, path: &Path, view: View) -> io::Result<Option<OwnedFd>> {
        let Some(grant) = self.grant_of(path).cloned() else { return Ok(None) };
        let inside = path.strip_prefix(&grant).map_err(io::Error::other)?;
        let vault = self.vault.as_mut().ok_or_else(no_vault)?;
        let view = vault.view((grant, view), |grant| self.movable.locate(grant))?;
        Ok(Some(locate_at(view, inside)?))
    }

    fn vault(&mut self) -> io::Result<&mut Vault> {
        self.vault.as_mut().ok_or_else(no_vault)
    }
}

fn no_vault() -> io::Error {
    io::Error::other("this host gives the jail's init no right to mount")
}

impl Vault {
    /// Makes a vault in a tree that bubblewrap has built.
    pub(super) fn new() -> io::Result<Self> {
        let top = file_system("tmpfs", &[("mode", "0")], INERT)?;
        attach(&top, locate(Path::new(VAULT))?)?;
        let vault = Self::furnish(top)?;
        attach(copy(&vault.closed_folder, READ_ONLY)?, &vault.top)?;
        Ok(vault)
    }

    /// Makes a vault of a new file system, which the caller buries.
    pub(super) fn furnish(top: OwnedFd) -> io::Result<Self> {
        write_new(&top, Path::new("file"), 0, &Default::default())?;
        rustix::fs::mkdirat(&top, "folder", Mode::empty())?;
        let closed_file = locate_at(&top, Path::new("file"))?;
        let closed_folder = locate_at(&top, Path::new("folder"))?;
        Ok(Self { top, closed_file, closed_folder, views: HashMap::new(), entries: 0 })
    }

    fn new_name(&mut self) -> PathBuf {
        self.entries += 1;
        self.entries.to_string().into()
    }

    fn view(
        &mut self,
        key: (PathBuf, View),
        find: impl FnOnce(&Path) -> rustix::io::Result<OwnedFd>,
    ) -> io::Result<&OwnedFd> {
        if !self.views.contains_key(&key) {
            let name = self.new_name();
            rustix::fs::mkdirat(&self.top, &name, Mode::empty())?;
            let view = copy(find(&key.0)?, READ_ONLY)?;
            attach(&view, locate_at(&self.top, &name)?)?;
            self.views.insert(key.clone(), view);
        }
        Ok(&self.views[&key])
    }
}

pub(super) fn identity(file: &OwnedFd) -> Option<(u64, u64)> {
    rustix::fs::fstat(file).ok().map(|it| (it.st_dev, it.st_ino))
}

pub(super) fn is_hidden(place: &OwnedFd) -> io::Result<bool> {
    let (is_mount, mode) = describe(place)?;
    Ok(is_mount && mode & 0o777 == 0 && is_read_only(place)?)
}

/// Whether it is the root of a mount, and its type and mode.
pub(super) fn describe(file: impl AsFd) -> io::Result<(bool, u32)> {
    let status =
        rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE | StatxFlags::MODE)?;
    Ok((status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT), status.stx_mode.into()))
}

fn is_read_only(file: impl AsFd) -> io::Result<bool> {
    Ok(rustix::fs::fstatvfs(file)?.f_flag.contains(StatVfsMountFlags::RDONLY))
}
