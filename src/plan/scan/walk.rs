//! Searches one folder for what the deny patterns match. It follows no link.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, FileType, OFlags};
use rustix::io::Errno;

use super::Spot;
use super::index::{self, Record, Records};
use crate::host::hostile::{self, has_gone};
use crate::host::resolve::{Stamp, kind_of};
use crate::policy::files::denies::{Denial, Position};
use crate::policy::files::rules::FileRules;

/// Under a longer path, a name could pass the kernel's limit and so escape its cover.
const LONGEST_FOLDER_PATH: usize = libc::PATH_MAX as usize - 260;

pub(super) struct Walker<'a> {
    pub rules: &'a FileRules,
    pub records: Records<'a>,
    /// Folders that have a walk of their own, or need none.
    pub stops: Vec<&'a OsStr>,
    /// Leaves out the matches in folders that have not changed since the index was made.
    pub only_changes: bool,
    pub began: SystemTime,
}

#[derive(Default)]
pub(super) struct Findings<'a> {
    pub matches: Vec<(PathBuf, usize)>,
    pub unsearchable: Vec<(PathBuf, usize)>,
    /// Links that a pattern names, each with the position of its folder.
    pub links: Vec<(PathBuf, Position)>,
    pub sockets: Vec<PathBuf>,
    /// The records that still hold, and the new ones.
    pub kept: Vec<&'a [u8]>,
    pub fresh: Vec<u8>,
    pub fresh_count: usize,
    pub folders: usize,
    last_device: Option<(u64, bool)>,
    buffer: Vec<u8>,
}

impl<'a> Walker<'a> {
    pub(super) fn visit(&self, spot: &Spot, next: &mut Vec<Spot>, found: &mut Findings<'a>) {
        found.folders += 1;
        let searched = if spot.path.as_os_str().len() > LONGEST_FOLDER_PATH {
            Err(Errno::NAMETOOLONG)
        } else if let Some(names) = self.rules.denies.fixed_names(&spot.at) {
            names.into_iter().try_for_each(|name| self.look_up(spot, name, next, found))
        } else {
            self.recall_or_list(spot, next, found)
        };
        // A jail can lock a folder in one run, and unlock it in the next.
        if searched.is_err_and(|error| !has_gone(error)) {
            let rule = self.rules.denies.pending(&spot.at);
            found.unsearchable.extend(rule.map(|rule| (spot.path.clone(), rule)));
        }
    }

    pub(super) fn look_up(
        &self,
        spot: &Spot,
        name: &OsStr,
        next: &mut Vec<Spot>,
        found: &mut Findings,
    ) -> Result<(), Errno> {
        match rustix::fs::lstat(spot.path.join(name)) {
            Ok(stat) => self.consider(spot, (name, kind_of(&stat)), next, found),
            Err(error) if has_gone(error) || error == Errno::NAMETOOLONG => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn recall_or_list(
        &self,
        spot: &Spot,
        next: &mut Vec<Spot>,
        found: &mut Findings<'a>,
    ) -> Result<(), Errno> {
        let path = spot.path.as_os_str().as_bytes();
        if let Some((record, bytes)) = self.records.get(path)
            && record.position == spot.at.fingerprint
            && record.stamp == Stamp::of(&rustix::fs::lstat(&spot.path)?)
        {
            found.kept.push(bytes);
            let known = found.matches.len();
            index::entries(record.entries)
                .for_each(|entry| self.consider(spot, entry, next, found));
            if self.only_changes {
                found.matches.truncate(known);
            }
            return Ok(());
        }

        // The dot needs leave to search the folder, and not only to list it.
        let folder = hostile::open_exactly(&spot.path.join("."), OFlags::DIRECTORY)?;
        // Taken before the listing, so that a change during it shows next time.
        let stamp = Stamp::of(&rustix::fs::fstat(&folder)?);
        let mut entries = Vec::new();
        list(&folder, &mut found.buffer, |name, mut kind| {
            if kind == FileType::Unknown {
                let stat = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW);
                kind = stat.as_ref().map_or(FileType::Directory, kind_of);
            }
            let matters = match kind {
                FileType::Directory => name != "." && name != "..",
                FileType::Socket => true,
                _ => self.rules.denies.concerns(&spot.at, name),
            };
            if matters {
                index::push_entry(&mut entries, name, kind);
            }
        })?;
        index::entries(&entries).for_each(|entry| self.consider(spot, entry, next, found));

        if found.last_device.is_none_or(|(device, _)| device != stamp.device) {
            found.last_device = Some((stamp.device, index::keeps_true_ctime(&folder)));
        }
        if found.last_device == Some((stamp.device, true)) && index::has_settled(&stamp, self.began)
        {
            let record = Record { path, position: spot.at.fingerprint, stamp, entries: &entries };
            postcard::to_extend(&record, &mut found.fresh).map_err(|_| Errno::NOMEM)?;
            found.fresh_count += 1;
        }
        Ok(())
    }

    fn consider(
        &self,
        spot: &Spot,
        (name, kind): (&OsStr, FileType),
        next: &mut Vec<Spot>,
        found: &mut Findings,
    ) {
        let denies = &self.rules.denies;
        let path = child(&spot.path, name);
        if kind == FileType::Symlink {
            if denies.concerns(&spot.at, name) {
                found.links.push((path, spot.at.clone()));
            }
            return;
        }
        let mut step = denies.advance(&spot.at, name, kind == FileType::Directory);
        if let Some(rule) = step.rule {
            found.matches.push((path.clone(), rule));
            if denies.rules[rule].denial == Denial::Read {
                return;
            }
            step.next = denies.for_reading(&step.next);
        }
        if kind == FileType::Socket {
            found.sockets.push(path);
        } else if kind == FileType::Directory
            && denies.is_pending(&step.next)
            && !self.stops.contains(&path.as_os_str())
        {
            next.push(Spot { path, at: step.next });
        }
    }
}

/// `Path::join`, with one allocation.
fn child(folder: &Path, name: &OsStr) -> PathBuf {
    let mut path = PathBuf::with_capacity(folder.as_os_str().len() + 1 + name.len());
    path.push(folder);
    path.push(name);
    path
}

#[cfg(target_os = "linux")]
fn list(
    folder: &OwnedFd,
    buffer: &mut Vec<u8>,
    mut each: impl FnMut(&OsStr, FileType),
) -> Result<(), Errno> {
    buffer.reserve(32 << 10);
    let mut entries = rustix::fs::RawDir::new(folder, buffer.spare_capacity_mut());
    while let Some(entry) = entries.next().transpose()? {
        each(OsStr::from_bytes(entry.file_name().to_bytes()), entry.file_type());
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn list(
    folder: &OwnedFd,
    _: &mut Vec<u8>,
    mut each: impl FnMut(&OsStr, FileType),
) -> Result<(), Errno> {
    rustix::fs::Dir::read_from(folder)?.try_for_each(|entry| {
        entry.map(|entry| each(OsStr::from_bytes(entry.file_name().to_bytes()), entry.file_type()))
    })
}
