//! Builds the jail's file tree on an empty root, and moves into it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    MountAttrFlags, MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind,
    mount_change,
};

use super::covers::{Covers, Vault};
use super::mounts::{
    INERT, NO_SETUID, READ_ONLY, attach, copy, file_system, locate, locate_at, locate_source,
    locate_with, write_new,
};
use super::movable::Movable;
use super::rules::{Rules, rights_of};
use crate::Error;
use crate::backend::bwrap_arguments::waiting_name;
use crate::error::Step;
use crate::layer::Layer;
use crate::plan::layout::{DEVICES, GeneratedFile, Grant, GrantKind, Layout};
use crate::sys::files::type_of;
use crate::sys::namespace::restrict_mount;

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("dev/fd", "/proc/self/fd"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
    ("dev/stderr", "/proc/self/fd/2"),
    ("dev/ptmx", "pts/ptmx"),
];

/// Where the host's tree waits, in the vault, to be detached.
const HOST: &str = "host";

/// The root while it is being built. Absolute paths still mean the host's.
///
/// The namespace's own root is the [`Vault`]. The jail's root is mounted on top of it, so nothing
/// in the vault can be reached from the jail, or is even listed among its mounts.
pub(super) struct Root {
    tree: OwnedFd,
    beneath: OwnedFd,
}

/// The host's tree, out of the jail's reach but still mounted.
pub(super) struct Host(OwnedFd);

impl Root {
    /// The part that every jail has, made before the plan arrives.
    pub(super) fn new() -> Result<(Self, Vault), Error> {
        let (root, vault) = Self::empty().step(|| "make the jail's root")?;
        // Nothing of the user's is here yet, so plain paths are safe, and they take fewer calls.
        rustix::process::fchdir(&root.tree).step(|| "make the jail's root")?;
        add_proc().step(|| "mount /proc")?;
        add_devices().step(|| "make /dev")?;
        root.pivot().step(|| "enter the jail's root")?;
        Ok((root, vault))
    }

    pub(super) fn tree(&self) -> &OwnedFd {
        &self.tree
    }

    fn empty() -> io::Result<(Self, Vault)> {
        let beneath = file_system("tmpfs", &[("mode", "0")], INERT)?;
        attach(&beneath, locate(Path::new("/"))?)?;
        for folder in [HOST, "root"] {
            rustix::fs::mkdirat(&beneath, folder, Mode::from_raw_mode(0o755))?;
        }
        let tree = copy(locate_at(&beneath, Path::new("root"))?, MountAttrFlags::empty())?;
        attach(&tree, &beneath)?;
        let vault = Vault::furnish(beneath.try_clone()?)?;
        Ok((Self { tree, beneath }, vault))
    }

    /// Adds the layout, and makes the result the root.
    pub(super) fn enter(
        self,
        layout: &Layout,
        covers: &mut Covers,
        rules: &mut Rules,
    ) -> Result<Host, Error> {
        mount_change(".", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .step(|| "cut the jail's mounts off from the host's")?;
        for grant in &layout.grants {
            let mount = self
                .grant(layout, &covers.movable, grant)
                .and_then(|mount| rules.allow_file(&mount, rights_of(grant.kind)).map(|()| mount))
                .step(|| format!("mount {}", grant.target.display()))?;
            covers.movable.note(layout, grant, mount);
        }
        for link in &layout.links {
            let made = self.in_parent(layout, &covers.movable, &link.path, |parent, name| {
                Ok(rustix::fs::symlinkat(&link.points_to, parent, name).or_else(already_there)?)
            });
            made.step(|| format!("make the link {}", link.path.display()))?;
        }
        let mut over_host_files = Vec::new();
        for file in &layout.generated {
            if !self
                .generate(layout, &covers.movable, file)
                .step(|| format!("write {}", file.path.display()))?
            {
                over_host_files.push(file);
            }
        }
        let host = self.move_in().step(|| "enter the jail's root")?;
        over_host_files.into_iter().try_for_each(|file| covers.replace(file))?;
        Ok(host)
    }

    /// Mounts what an older bubblewrap was not trusted with: all that lies inside a grant.
    pub(super) fn complete(
        waiting_room: OwnedFd,
        layout: &Layout,
        covers: &mut Covers,
    ) -> Result<(), Error> {
        let tree = locate(Path::new("/")).step(|| "open the jail's root")?;
        let root = Self { tree, beneath: waiting_room };
        for grant in &layout.grants {
            let Some(name) = waiting_name(layout, grant) else { continue };
            let mount = || {
                let tree = copy(locate_at(&root.beneath, &name)?, MountAttrFlags::empty())?;
                let is_folder = type_of(&tree)?.is_dir();
                let place = root.mount_point(layout, &covers.movable, &grant.target, is_folder)?;
                attach(&tree, place).map(|()| tree)
            };
            let mount = mount().step(|| format!("mount {}", grant.target.display()))?;
            covers.movable.note(layout, grant, mount);
        }
        for file in layout.generated.iter().filter(|it| layout.grant_above(&it.path).is_some()) {
            root.generate(layout, &covers.movable, file)
                .step(|| format!("write {}", file.path.display()))?;
            covers.replace(file)?;
        }
        Ok(())
    }

    fn grant(&self, layout: &Layout, movable: &Movable, grant: &Grant) -> io::Result<OwnedFd> {
        let attributes = match grant.kind {
            GrantKind::ReadWrite | GrantKind::Private => INERT,
            GrantKind::ReadOnly if Layer::ReadOnlyMounts.is_missing() => INERT,
            GrantKind::ReadOnly | GrantKind::Socket => INERT | READ_ONLY,
            // A device can be written through a read-only mount, but not changed.
            GrantKind::Device => NO_SETUID | READ_ONLY,
        };
        let (source, is_folder) = locate_source(&grant.source)?;
        let tree = match layout.overlay_above(&grant.target) {
            Some(overlay) => super::overlay::over(source, overlay)?,
            None => copy(source, attributes)?,
        };
        attach(&tree, self.mount_point(layout, movable, &grant.target, is_folder)?).map(|()| tree)
    }

    /// Writes a file into the root. If a grant is in the way, it says `false` instead.
    fn generate(
        &self,
        layout: &Layout,
        movable: &Movable,
        file: &GeneratedFile,
    ) -> io::Result<bool> {
        if file.path.parent().is_some_and(|parent| layout.is_hosts(parent)) {
            return Ok(false);
        }
        if layout.grant_above(&file.path).is_some() {
            return self.make(layout, movable, &file.path, false).map(|_| false);
        }
        self.in_parent(layout, movable, &file.path, |parent, name| {
            write_new(parent, name, 0o444, &file.content)
        })?;
        Ok(true)
    }

    /// Nothing is ever made in a folder of the user's.
    fn mount_point(
        &self,
        layout: &Layout,
        movable: &Movable,
        path: &Path,
        is_folder: bool,
    ) -> io::Result<OwnedFd> {
        match path.parent().is_some_and(|parent| layout.is_hosts(parent)) {
            true => Ok(self.find(movable, path)?),
            false => self.make(layout, movable, path, is_folder),
        }
    }

    fn find(&self, movable: &Movable, path: &Path) -> rustix::io::Result<OwnedFd> {
        let from_the_top = || locate_at(&self.tree, path.strip_prefix("/").unwrap_or(path));
        movable.locate_within(path).unwrap_or_else(from_the_top)
    }

    /// Locates a path, after making it and its parents if need be.
    fn make(
        &self,
        layout: &Layout,
        movable: &Movable,
        path: &Path,
        is_folder: bool,
    ) -> io::Result<OwnedFd> {
        match self.find(movable, path) {
            Err(Errno::NOENT) => {}
            found => return Ok(found?),
        }
        self.in_parent(layout, movable, path, |parent, name| {
            make_in(parent, name, is_folder).and_then(|()| Ok(locate_at(parent, name)?))
        })
    }

    fn in_parent<T>(
        &self,
        layout: &Layout,
        movable: &Movable,
        path: &Path,
        action: impl FnOnce(&OwnedFd, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let private = layout.grant_above(parent).map(|grant| &*grant.target);
        let found = private.map(|it| self.find(movable, it)).transpose()?;
        let top = found.as_ref().unwrap_or(&self.tree);
        let inside =
            parent.strip_prefix(private.unwrap_or("/".as_ref())).map_err(io::Error::other)?;
        // Another jail could move a grant's mount point into the way.
        let limits = if private.is_some() { ResolveFlags::NO_XDEV } else { ResolveFlags::empty() };
        let parent =
            (!inside.as_os_str().is_empty()).then(|| make_way(top, inside, limits)).transpose()?;
        action(parent.as_ref().unwrap_or(top), Path::new(name))
    }

    /// Makes the vault the namespace's root and the working folder.
    fn pivot(&self) -> rustix::io::Result<()> {
        rustix::process::fchdir(&self.beneath)?;
        rustix::process::pivot_root(".", HOST)?;
        rustix::process::chroot(HOST)
    }

    fn move_in(self) -> io::Result<Host> {
        restrict_mount(&self.tree, READ_ONLY, false)?;
        rustix::process::fchdir(&self.tree)?;
        rustix::process::chroot(".")?;
        Ok(Host(self.beneath))
    }
}

impl Host {
    /// This waits for the kernel, so it is done once the first command has started.
    pub(super) fn detach(self) -> io::Result<()> {
        let path = format!("/proc/self/fd/{}/{HOST}", self.0.as_raw_fd());
        Ok(rustix::mount::unmount(path, UnmountFlags::DETACH)?)
    }
}

/// The kernel wants the access time rule of the host's `/proc`, whichever that is.
fn add_proc() -> rustix::io::Result<()> {
    make_folder("proc")?;
    let inert = MountFlags::NOSUID | MountFlags::NOEXEC | MountFlags::NODEV;
    let rules = [MountFlags::RELATIME, MountFlags::NOATIME, MountFlags::STRICTATIME];
    let rules = rules.into_iter().flat_map(|it| [it, it | MountFlags::NODIRATIME]);
    let mut attempts = rules.map(|rule| mount("proc", "proc", "proc", inert | rule, None));
    attempts.find(|it| *it != Err(Errno::PERM)).unwrap_or(Err(Errno::PERM))
}

/// Locates a folder under `top`, after making it and its parents if need be.
fn make_way(top: &OwnedFd, folder: &Path, limits: ResolveFlags) -> io::Result<OwnedFd> {
    match locate_with(top, folder, limits) {
        Err(Errno::NOENT) => {}
        found => return Ok(found?),
    }
    folder.iter().map(Path::new).try_fold(top.try_clone()?, |parent, name| {
        make_in(&parent, name, true)?;
        Ok(locate_with(parent, name, limits)?)
    })
}

fn make_in(parent: &OwnedFd, name: &Path, is_folder: bool) -> io::Result<()> {
    let mode = Mode::from_raw_mode(0o755);
    let made = match is_folder {
        true => rustix::fs::mkdirat(parent, name, mode),
        false => rustix::fs::mknodat(parent, name, FileType::RegularFile, mode, 0),
    };
    // Another jail of this project may be making the same path in the private home.
    Ok(made.or_else(already_there)?)
}

fn add_devices() -> rustix::io::Result<()> {
    ["dev", "dev/pts", "dev/shm"].into_iter().try_for_each(make_folder)?;
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    mount("devpts", "dev/pts", "devpts", flags, c"ptmxmode=0666,mode=0620")?;
    // A mount of its own keeps the folder writable, and is cheaper than a file system.
    rustix::fs::chmod("dev/shm", Mode::from_raw_mode(0o1777))?;
    mount_bind("dev/shm", "dev/shm")?;
    for device in DEVICES {
        let place = device.trim_start_matches('/');
        rustix::fs::mknodat(CWD, place, FileType::RegularFile, Mode::empty(), 0)?;
        mount_bind(device, place)?;
    }
    DEVICE_LINKS.into_iter().try_for_each(|(path, points_to)| rustix::fs::symlink(points_to, path))
}

fn make_folder(path: &str) -> rustix::io::Result<()> {
    rustix::fs::mkdir(path, Mode::from_raw_mode(0o755))
}

fn already_there(errno: Errno) -> rustix::io::Result<()> {
    if errno == Errno::EXIST { Ok(()) } else { Err(errno) }
}
