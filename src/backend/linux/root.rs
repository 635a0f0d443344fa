//! Builds the jail's file tree on an empty root, and moves into it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};

use super::covers::{Covers, Vault};
use super::mounts::{
    INERT, NO_SETUID, READ_ONLY, attach, copy, file_system, locate, locate_at, locate_source,
    write_new,
};
use crate::Error;
use crate::backend::VAULT;
use crate::error::Step;
use crate::plan::layout::{GeneratedFile, Grant, GrantKind, Layout};
use crate::sys::namespace::restrict_mount;

pub(super) const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("dev/fd", "/proc/self/fd"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
    ("dev/stderr", "/proc/self/fd/2"),
    ("dev/ptmx", "pts/ptmx"),
];

/// The root while it is being built. Absolute paths still mean the host's.
pub(super) struct Root(OwnedFd);

impl Root {
    /// The part that every jail has, made before the plan arrives.
    pub(super) fn new() -> Result<Self, Error> {
        let root = Self::empty().step(|| "make the jail's root")?;
        let no_programs = MountAttrFlags::MOUNT_ATTR_NOEXEC;
        root.mount_new("/proc", "proc", &[], INERT | no_programs)?;
        root.writable_folder("/dev/shm", 0o1777).step(|| "make /dev/shm")?;
        let terminals = [("ptmxmode", "0666"), ("mode", "0620")];
        root.mount_new("/dev/pts", "devpts", &terminals, NO_SETUID | no_programs)?;
        root.add_devices().step(|| "make /dev")?;
        Ok(root)
    }

    fn empty() -> io::Result<Self> {
        // A mount that the host makes later must not turn up, writable, inside a grant.
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", private)?;
        let root = file_system("tmpfs", &[("mode", "0755")], INERT)?;
        attach(&root, locate(Path::new("/"))?)?;
        Ok(Self(root))
    }

    fn mount_new(
        &self,
        path: &str,
        kind: &str,
        options: &[(&str, &str)],
        attributes: MountAttrFlags,
    ) -> Result<(), Error> {
        let mounted = file_system(kind, options, attributes)
            .and_then(|tree| attach(tree, self.make(Path::new(path), true)?));
        mounted.step(|| format!("mount {path}"))
    }

    /// A folder that stays writable when the root does not. It is cheaper than a file system.
    fn writable_folder(&self, path: &str, mode: u32) -> io::Result<OwnedFd> {
        let folder = self.make(Path::new(path), true)?;
        rustix::fs::chmodat(&folder, ".", Mode::from_raw_mode(mode), AtFlags::empty())?;
        let tree = copy(&folder, MountAttrFlags::empty())?;
        attach(&tree, folder)?;
        Ok(tree)
    }

    pub(super) fn add_vault(&self) -> Result<Vault, Error> {
        self.writable_folder(VAULT, 0).and_then(Vault::bury).step(|| "make the vault")
    }

    fn add_devices(&self) -> io::Result<()> {
        for device in DEVICES.map(Path::new) {
            let place = device.strip_prefix("/").unwrap_or(device);
            rustix::fs::mknodat(&self.0, place, FileType::RegularFile, Mode::empty(), 0)?;
            attach(copy(locate(device)?, MountAttrFlags::empty())?, self.locate(place)?)?;
        }
        for (path, points_to) in DEVICE_LINKS {
            rustix::fs::symlinkat(points_to, &self.0, path)?;
        }
        Ok(())
    }

    /// Adds the layout, and makes the result the root. See [`detach_host`] for the last step.
    pub(super) fn enter(self, layout: &Layout, covers: &mut Covers) -> Result<(), Error> {
        for grant in &layout.grants {
            self.grant(layout, grant).step(|| format!("mount {}", grant.target.display()))?;
        }
        for link in &layout.links {
            let made = self.in_parent(&link.path, |parent, name| {
                Ok(rustix::fs::symlinkat(&link.points_to, parent, name).or_else(already_there)?)
            });
            made.step(|| format!("make the link {}", link.path.display()))?;
        }
        let mut over_host_files = Vec::new();
        for file in &layout.generated {
            if !self.generate(layout, file).step(|| format!("write {}", file.path.display()))? {
                over_host_files.push(file);
            }
        }
        self.pivot().step(|| "enter the jail's root")?;
        over_host_files.into_iter().try_for_each(|file| covers.replace(file))
    }

    fn grant(&self, layout: &Layout, grant: &Grant) -> io::Result<()> {
        let attributes = match grant.kind {
            GrantKind::ReadWrite | GrantKind::Private => INERT,
            GrantKind::ReadOnly | GrantKind::Socket => INERT | READ_ONLY,
            // A device can be written through a read-only mount, but not changed.
            GrantKind::Device => NO_SETUID | READ_ONLY,
        };
        let (source, is_folder) = locate_source(&grant.source)?;
        let tree = match layout.overlay_above(&grant.target) {
            Some(overlay) => super::overlay::over(source, overlay)?,
            None => copy(source, attributes)?,
        };
        attach(tree, self.mount_point(layout, &grant.target, is_folder)?)
    }

    /// Writes a file into the root. If a grant is in the way, it says `false` instead.
    fn generate(&self, layout: &Layout, file: &GeneratedFile) -> io::Result<bool> {
        if layout.grant_above(&file.path).is_some() {
            return self.mount_point(layout, &file.path, false).map(|_| false);
        }
        self.in_parent(&file.path, |parent, name| write_new(parent, name, 0o444, &file.content))?;
        Ok(true)
    }

    /// Nothing is ever made in a folder of the user's.
    fn mount_point(&self, layout: &Layout, path: &Path, is_folder: bool) -> io::Result<OwnedFd> {
        match path.parent().is_some_and(|parent| layout.is_hosts(parent)) {
            true => Ok(self.locate(path)?),
            false => self.make(path, is_folder),
        }
    }

    fn locate(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        locate_at(&self.0, path.strip_prefix("/").unwrap_or(path))
    }

    /// Locates a path, after making it and its parents if need be.
    fn make(&self, path: &Path, is_folder: bool) -> io::Result<OwnedFd> {
        match self.locate(path) {
            Err(Errno::NOENT) => {}
            found => return Ok(found?),
        }
        self.in_parent(path, |parent, name| {
            let mode = Mode::from_raw_mode(0o755);
            let made = match is_folder {
                true => rustix::fs::mkdirat(parent, name, mode),
                false => rustix::fs::mknodat(parent, name, FileType::RegularFile, mode, 0),
            };
            // Another jail of this project may be making the same path in the private home.
            made.or_else(already_there)?;
            Ok(locate_at(parent, name)?)
        })
    }

    fn in_parent<T>(
        &self,
        path: &Path,
        action: impl FnOnce(&OwnedFd, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        action(&self.make(parent, true)?, Path::new(name))
    }

    fn pivot(self) -> io::Result<()> {
        restrict_mount(&self.0, READ_ONLY, false)?;
        rustix::process::fchdir(&self.0)?;
        Ok(rustix::process::pivot_root(".", ".")?)
    }
}

/// Entering the root stacks the host's tree on top of it, where only `..` leads. Detaching that
/// waits for the kernel, so it is left until just before the first command.
pub(super) fn detach_host() -> io::Result<()> {
    Ok(rustix::mount::unmount(".", UnmountFlags::DETACH)?)
}

fn already_there(errno: Errno) -> rustix::io::Result<()> {
    if errno == Errno::EXIST { Ok(()) } else { Err(errno) }
}
