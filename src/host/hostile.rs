//! Reading and changing files where a jail may have planted links, FIFOs or huge files.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::{FchmodatFlags, fchmodat};
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::resolve::kind_of;
use crate::state::unique_name;

/// The most that is read from a settings file of another tool.
const MOST_BYTES: u64 = 8 << 20;
const ASIDE: &str = ".moved-by-vis-jail";

/// Opens a path that has no link anywhere in it.
pub(crate) fn open_exactly(path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC;
    #[cfg(target_os = "linux")]
    {
        let resolve = rustix::fs::ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(rustix::fs::CWD, path, flags, Mode::empty(), resolve)
    }
    #[cfg(not(target_os = "linux"))]
    {
        let no_links = OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as _);
        rustix::fs::open(path, flags | no_links, Mode::empty())
    }
}

/// Whether opening failed because the path was removed, or something else took a place on it.
pub(crate) fn has_gone(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

/// Opens a regular file, at a path with no links.
pub(crate) fn open_file(path: &Path) -> io::Result<File> {
    open_regular(path).map(|(file, _)| file)
}

fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    let file = File::from(open_exactly(path, OFlags::NONBLOCK | OFlags::NOCTTY)?);
    let metadata = file.metadata()?;
    match metadata.is_file() {
        true => Ok((file, metadata)),
        false => Err(io::Error::other("it is not a regular file")),
    }
}

/// Reads such a file, if its size is bounded.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (file, metadata) = open_regular(path)?;
    if metadata.len() > MOST_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 8 MiB"));
    }
    let mut content = Vec::with_capacity(metadata.len() as usize);
    file.take(metadata.len()).read_to_end(&mut content)?;
    Ok(content)
}

/// The entries of a folder, or none if it cannot be listed.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}

/// The names in an open folder.
pub(crate) fn names(folder: &OwnedFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in rustix::fs::Dir::read_from(folder)? {
        let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
        names.extend((name != "." && name != "..").then_some(name));
    }
    Ok(names)
}

/// The folder that holds a path, and the path's name in it.
pub(crate) fn open_parent(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    #[cfg(target_os = "linux")]
    const FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::PATH);
    #[cfg(not(target_os = "linux"))]
    const FLAGS: OFlags = OFlags::DIRECTORY;
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((open_exactly(parent, FLAGS)?, name))
}

/// Makes a file for the user alone, at a path with no links. It must not exist yet.
pub(crate) fn create_file(path: &Path) -> io::Result<File> {
    let (parent, name) = open_parent(path)?;
    create_file_in(parent, name)
}

pub(crate) fn create_file_in(folder: impl AsFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Follows no link, which rustix's `chmodat` cannot promise on Linux.
pub(crate) fn set_mode_in(folder: impl AsFd, name: &OsStr, mode: libc::mode_t) -> io::Result<()> {
    let mode = nix::sys::stat::Mode::from_bits_truncate(mode);
    Ok(fchmodat(folder, name, mode, FchmodatFlags::NoFollowSymlink)?)
}

/// Gives the owner back the use of a folder.
pub(crate) fn unlock(folder: &Path) -> io::Result<()> {
    let (parent, name) = open_parent(folder)?;
    let mode = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode | 0o700;
    set_mode_in(parent, name, mode)
}

/// Renames a path to a name that nothing acts on, so that nothing is lost.
pub(crate) fn move_aside(path: &Path) -> io::Result<PathBuf> {
    let (parent, name) = open_parent(path)?;
    let rename = |suffix: String| {
        let mut aside = OsString::from(name);
        aside.push(suffix);
        rustix::fs::renameat_with(&parent, name, &parent, &aside, RenameFlags::NOREPLACE)?;
        Ok(path.with_file_name(aside))
    };
    match rename(ASIDE.into()) {
        Err(Errno::EXIST | Errno::ACCESS) => {
            unlock(path.parent().unwrap_or(path))?;
            // The jail cannot guess this name, so it cannot have taken it.
            Ok(rename(unique_name(ASIDE))?)
        }
        other => Ok(other?),
    }
}

/// Like [`move_aside`], but into a new folder, so that a pattern for its name goes on matching.
pub(crate) fn move_aside_whole(path: &Path) -> io::Result<PathBuf> {
    unlock(path.parent().unwrap_or(path))?;
    let ((parent, name), aside) = (open_parent(path)?, unique_name(ASIDE));
    rustix::fs::mkdirat(&parent, &aside, Mode::RWXU)?;
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = rustix::fs::openat(&parent, &aside, flags, Mode::empty())?;
    let moved = rustix::fs::renameat(&parent, name, folder, name);
    moved.inspect_err(|_| _ = rustix::fs::unlinkat(&parent, &aside, AtFlags::REMOVEDIR))?;
    Ok(path.with_file_name(aside).join(name))
}

/// Removes whatever is at a path, however deep or locked, with four descriptors: each folder is
/// moved up into the top one before it is emptied. It finds nothing if a parent is a link.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    let Ok((parent, last)) = open_parent(path) else { return Ok(()) };
    let Ok(stat) = rustix::fs::statat(&parent, last, AtFlags::SYMLINK_NOFOLLOW) else {
        return Ok(());
    };
    if !kind_of(&stat).is_dir() {
        return Ok(rustix::fs::unlinkat(parent, last, AtFlags::empty())?);
    }
    set_mode_in(&parent, last, 0o700)?;
    let top = open_exactly(path, OFlags::DIRECTORY)?;
    let stem = unique_name("");
    let (mut waiting, mut count) = (vec![OsString::from(".")], 0);
    while let Some(name) = waiting.pop() {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = rustix::fs::openat(&top, &name, flags, Mode::empty())?;
        for inner in names(&folder)? {
            if rustix::fs::unlinkat(&folder, &inner, AtFlags::empty()).is_ok()
                || rustix::fs::unlinkat(&folder, &inner, AtFlags::REMOVEDIR).is_ok()
            {
                continue;
            }
            set_mode_in(&folder, &inner, 0o700)?;
            if name == "." {
                waiting.push(inner);
            } else {
                count += 1;
                let moved = OsString::from(format!("{count}{stem}"));
                rustix::fs::renameat(&folder, &inner, &top, &moved)?;
                waiting.push(moved);
            }
        }
        if name != "." {
            rustix::fs::unlinkat(&top, &name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(rustix::fs::unlinkat(parent, last, AtFlags::REMOVEDIR)?)
}
