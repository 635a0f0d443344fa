//! Mounting by descriptor. No link is ever followed, since a jail may have planted it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use crate::plan::content::Content;
use crate::sys::files::type_of;

pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub(super) const NO_SETUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub(super) const INERT: MountAttrFlags = NO_SETUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// Refers to a path without opening it. If the path itself is a link, it refers to the link.
pub(super) fn locate_at(folder: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    locate_with(folder, path, ResolveFlags::empty())
}

pub(super) fn locate_with(
    folder: impl AsFd,
    path: &Path,
    limits: ResolveFlags,
) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    rustix::fs::openat2(folder, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS | limits)
}

pub(super) fn locate(path: &Path) -> rustix::io::Result<OwnedFd> {
    locate_at(CWD, path)
}

/// Locates the source of a grant, and says whether it is a folder.
pub(super) fn locate_source(path: &Path) -> io::Result<(OwnedFd, bool)> {
    let source = locate(path)?;
    match type_of(&source)? {
        FileType::Symlink => Err(rustix::io::Errno::LOOP.into()),
        kind => Ok((source, kind.is_dir())),
    }
}

/// A new file system that is not attached anywhere yet. An option with no value is a flag.
pub(super) fn file_system(
    kind: &str,
    options: &[(&str, &str)],
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (name, value) in options {
        match *value {
            "" => rustix::mount::fsconfig_set_flag(&context, *name)?,
            value => rustix::mount::fsconfig_set_string(&context, *name, value)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    Ok(rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// An unattached copy of a file or folder and the mounts under it, with more attributes.
pub(super) fn copy(source: impl AsFd, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    copy_at(source, Path::new(""), attributes)
}

/// The same for a name in a folder that no jail can write.
pub(super) fn copy_at(
    folder: impl AsFd,
    name: &Path,
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(folder, name, flags)?;
    if !attributes.is_empty() {
        crate::sys::namespace::restrict_mount(&tree, attributes, true)?;
    }
    Ok(tree)
}

pub(super) fn attach(tree: impl AsFd, place: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", place, "", flags)?)
}

/// Makes a file that must not exist yet.
pub(super) fn write_new(
    folder: impl AsFd,
    name: &Path,
    mode: u32,
    content: &Content,
) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(mode))?;
    content.write_to(&mut std::fs::File::from(file))
}
