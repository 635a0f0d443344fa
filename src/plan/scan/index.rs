//! What an earlier walk found in each folder, valid for as long as the folder's ctime stands.
//!
//! The kernel moves that ctime whenever a name in the folder comes or goes, and no user can put it
//! back. So a repeat walk costs one `stat` for each folder, and is never stale.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::host::resolve::Stamp;
use crate::policy::files::denies::Denies;

/// A project keeps indexes for this many sets of patterns.
const SLOTS: u64 = 8;

#[derive(Serialize, Deserialize)]
pub(super) struct Record<'a> {
    pub path: &'a [u8],
    /// Which names matter depends on how far the patterns had come.
    pub position: u64,
    pub stamp: Stamp,
    /// For each name that matters: a byte for its type, the name, and a NUL.
    pub entries: &'a [u8],
}

/// Each folder's record, and the bytes that it was read from.
pub(super) type Records<'a> = HashMap<&'a [u8], (Record<'a>, &'a [u8])>;

pub(in crate::plan) fn location(project: &Path, denies: &Denies) -> PathBuf {
    project.join(format!("index.v1.{}", checksum(denies, &[]) % SLOTS))
}

/// A damaged index, or one for other patterns, is an empty one.
pub(super) fn open<'a>(denies: &Denies, index: &'a [u8]) -> Records<'a> {
    let sound = index
        .split_last_chunk()
        .filter(|(body, sum)| checksum(denies, body) == u64::from_le_bytes(**sum));
    let mut rest = sound.map_or(&[][..], |(body, _)| body);
    let mut records = Vec::new();
    while let Ok((record, after)) = postcard::take_from_bytes::<Record>(rest) {
        records.push((record.path, (record, &rest[..rest.len() - after.len()])));
        rest = after;
    }
    records.into_iter().collect()
}

pub(super) fn seal(denies: &Denies, mut records: Vec<u8>) -> Vec<u8> {
    records.extend(checksum(denies, &records).to_le_bytes());
    records
}

fn checksum(denies: &Denies, body: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((env!("CARGO_PKG_VERSION"), denies, body))
}

pub(super) fn push_entry(entries: &mut Vec<u8>, name: &OsStr, kind: FileType) {
    entries.push((kind.as_raw_mode() >> 12) as u8);
    entries.extend(name.as_bytes());
    entries.push(0);
}

pub(super) fn entries(entries: &[u8]) -> impl Iterator<Item = (&OsStr, FileType)> {
    let entries = entries.split(|&byte| byte == 0).filter_map(<[u8]>::split_first);
    entries.map(|(&kind, name)| {
        (OsStr::from_bytes(name), FileType::from_raw_mode(rustix::fs::RawMode::from(kind) << 12))
    })
}

/// Timestamps move in ticks, so a second change within the tick of the first would leave the
/// ctime as it is. Only a folder whose tick was over before the walk began may be remembered.
pub(super) fn has_settled(stamp: &Stamp, walk_began: SystemTime) -> bool {
    let tick = if stamp.nanoseconds == 0 { Duration::from_secs(3) } else { Stamp::TICK };
    stamp.changed().is_some_and(|it| walk_began.duration_since(it).is_ok_and(|age| age > tick))
}

/// Network, FUSE and FAT file systems do not keep a true ctime.
#[cfg(target_os = "linux")]
pub(super) fn keeps_true_ctime(folder: &OwnedFd) -> bool {
    const EXT: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683e;
    const TMPFS: u32 = 0x0102_1994;
    const F2FS: u32 = 0xf2f5_2010;
    const ZFS: u32 = 0x2fc1_2fc1;
    const OVERLAY: u32 = 0x794c_7630;
    let known = [EXT, XFS, BTRFS, TMPFS, F2FS, ZFS, OVERLAY];
    rustix::fs::fstatfs(folder).is_ok_and(|system| known.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn keeps_true_ctime(folder: &OwnedFd) -> bool {
    rustix::fs::fstatfs(folder)
        .is_ok_and(|system| system.f_fstypename.map(|it| it as u8).starts_with(b"apfs\0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_changed_within_the_tick_is_not_remembered() {
        let stamp = |seconds, nanoseconds| Stamp {
            device: 1,
            inode: 1,
            seconds,
            nanoseconds,
            has_other_names: false,
        };
        let now = SystemTime::UNIX_EPOCH + Duration::new(1000, 500_000_000);
        assert!(has_settled(&stamp(1000, 400_000_000), now));
        assert!(!has_settled(&stamp(1000, 495_000_000), now));
        assert!(!has_settled(&stamp(999, 0), now), "whole seconds suggest a coarse clock");
        assert!(!has_settled(&stamp(2000, 1), now));
    }

    #[test]
    fn a_damaged_index_is_empty() {
        let stamp =
            Stamp { device: 1, inode: 1, seconds: 1, nanoseconds: 1, has_other_names: false };
        let record = Record { path: b"/p", position: 0, stamp, entries: b"\x08.env\0" };
        let denies = Denies::default();
        let mut index = seal(&denies, postcard::to_vec(&record).unwrap());
        assert_eq!(open(&denies, &index).len(), 1);
        let in_the_name = index.len() - 10;
        index[in_the_name] = 0;
        assert!(open(&denies, &index).is_empty());
    }
}
