//! File operations on trees that a jail wrote. None follows a link, or blocks on a FIFO.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use super::node::Node;
pub(super) use crate::host::hostile::{create_file, open_file};
use crate::host::hostile::{open_exactly, open_parent, set_mode_in};

/// Past this many files, flushing the whole file system is quicker than flushing each.
const MOST_SINGLE_FLUSHES: usize = 32;
const BLOCK: usize = 64 << 10;

/// Opens a file of a draft, whatever mode the jail gave it.
pub(super) fn open_own_file(path: &Path) -> io::Result<File> {
    match open_file(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mode = Node::at(path).ok_or(error)?.mode;
            set_mode(path, mode | 0o400)?;
            let opened = open_file(path);
            set_mode(path, mode).and(opened)
        }
        opened => opened,
    }
}

pub(super) fn create_folder(path: &Path) -> io::Result<()> {
    let (parent, name) = open_parent(path)?;
    Ok(rustix::fs::mkdirat(parent, name, Mode::RWXU)?)
}

pub(super) fn read_link(path: &Path) -> io::Result<OsString> {
    let (parent, name) = open_parent(path)?;
    Ok(OsString::from_vec(rustix::fs::readlinkat(parent, name, Vec::new())?.into_bytes()))
}

/// A folder keeps its set-group-ID bit, which says who owns new files.
pub(super) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let (parent, name) = open_parent(path)?;
    let stat = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let kept = if Node::of(&stat).is_folder() { stat.st_mode & 0o2000 } else { 0 };
    set_mode_in(&parent, name, mode as libc::mode_t | kept)
}

/// The stretches of a file that are not holes.
fn extents(file: &File, length: u64) -> impl Iterator<Item = io::Result<Range<u64>>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = match rustix::fs::seek(file, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => return None,
            Ok(start) if start >= length => return None,
            start => start,
        };
        let extent = start.and_then(|start| {
            at = rustix::fs::seek(file, SeekFrom::Hole(start))?.min(length);
            Ok(start..at)
        });
        Some(extent.map_err(Into::into))
    })
}

/// Holes stay holes, so a sparse file costs only what it holds.
pub(super) fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    let length = from.metadata()?.len();
    let mut end = 0;
    for extent in extents(from, length) {
        let extent = extent?;
        from.seek(io::SeekFrom::Start(extent.start))?;
        to.seek(io::SeekFrom::Start(extent.start))?;
        end = extent.start + io::copy(&mut from.take(extent.end - extent.start), &mut to)?;
    }
    if end < length { to.set_len(length) } else { Ok(()) }
}

/// Whether two files of this length hold the same bytes. Where both have a hole, nothing is read.
pub(super) fn have_same_content(files: [&File; 2], length: u64) -> io::Result<bool> {
    let mut blocks = [(); 2].map(|()| vec![0; length.min(BLOCK as u64) as usize]);
    let mut agree = |extent: Range<u64>| {
        for at in extent.clone().step_by(BLOCK) {
            let size = (extent.end - at).min(BLOCK as u64) as usize;
            for (file, block) in files.iter().zip(&mut blocks) {
                file.read_exact_at(&mut block[..size], at)?;
            }
            if blocks[0][..size] != blocks[1][..size] {
                return Ok(false);
            }
        }
        io::Result::Ok(true)
    };
    if length <= BLOCK as u64 {
        return agree(0..length);
    }
    let mut compared = HashSet::new();
    for extent in files.into_iter().flat_map(|file| extents(file, length)) {
        let extent = extent?;
        if compared.insert(extent.clone()) && !agree(extent)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Removes a file, a link or an empty folder.
pub(super) fn remove(path: &Path, is_folder: bool) -> io::Result<()> {
    let (parent, name) = open_parent(path)?;
    let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    Ok(rustix::fs::unlinkat(parent, name, flags)?)
}

/// Returns once these files and folders would outlast a power cut.
pub(super) fn flush(paths: &[PathBuf]) -> io::Result<()> {
    let one_by_one = paths.len() <= MOST_SINGLE_FLUSHES || !cfg!(target_os = "linux");
    let (mut flushed, mut last_parent) = (HashSet::new(), None);
    for path in paths {
        let open = |path| open_exactly(path, OFlags::NONBLOCK | OFlags::NOCTTY);
        if let Some(Ok(file)) = one_by_one.then(|| open(path)) {
            rustix::fs::fsync(file)?;
        } else if last_parent != path.parent()
            && let Some(file) = path.ancestors().find_map(|path| open(path).ok())
            && flushed.insert(Node::of(&rustix::fs::fstat(&file)?).identity.0)
        {
            #[cfg(target_os = "linux")]
            rustix::fs::syncfs(file)?;
        }
        last_parent = path.parent().filter(|_| !one_by_one);
    }
    Ok(())
}
