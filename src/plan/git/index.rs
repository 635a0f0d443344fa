//! Reads git's index, which a jail may have written.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::host::{hostile, resolve};

/// The folders that an index lists as repositories of their own. `git status` enters each one,
/// whether or not `.gitmodules` knows it.
pub(in crate::plan) fn gitlinks(index: &Path) -> Vec<PathBuf> {
    const GITLINK: u32 = 0o160000;
    let mut found = Vec::new();
    read_index(index, |mode, _, name| {
        if mode & 0o170000 == GITLINK {
            found.push(OsStr::from_bytes(name).into());
        }
    });
    found
}

/// A digest of what an index stages, without the file times that `git status` refreshes.
pub(crate) fn staged(index: &Path) -> Option<Vec<u8>> {
    let (mut digest, mut is_split) = (ring::digest::Context::new(&ring::digest::SHA256), None);
    let is_whole = read_index(index, |mode, object, name| {
        // A split index has nameless entries or none, and keeps the rest in another file.
        is_split = Some(name.is_empty() || is_split == Some(true));
        [&mode.to_be_bytes(), object, name, b"\0"].iter().for_each(|part| digest.update(part));
    });
    (is_whole && is_split == Some(false)).then(|| digest.finish().as_ref().into())
}

/// Gives `each` the mode, the object and flags, and the name of each entry. Tells if that was all.
fn read_index(index: &Path, mut each: impl FnMut(u32, &[u8], &[u8])) -> bool {
    let index = resolve::follow(index);
    // The index does not say how long its hashes are, and the wrong length soon fails.
    [20, 32].into_iter().filter(|_| index.is_file()).any(|hash_length| {
        let Ok(file) = hostile::open_file(&index.real) else { return false };
        let mut reader = BufReader::with_capacity(64 << 10, file);
        read_entries(&mut reader, hash_length, &mut each).is_ok()
    })
}

fn read_entries(
    index: &mut impl BufRead,
    hash_length: usize,
    each: &mut impl FnMut(u32, &[u8], &[u8]),
) -> io::Result<()> {
    const LONG_NAME: usize = 0xfff;
    let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
    let mut buffer = [0; 80];
    index.read_exact(&mut buffer[..12])?;
    let (version, count) = (number(&buffer[4..8]), number(&buffer[8..12]));
    let mut name = Vec::new();
    for _ in 0..count {
        let mut length = 40 + hash_length + 2;
        index.read_exact(&mut buffer[..length])?;
        let (mode, flags) = (number(&buffer[24..28]), number(&buffer[length - 2..length]));
        if flags & 0x4000 != 0 {
            index.read_exact(&mut buffer[length..length + 2])?;
            length += 2;
        }
        // Version 4 stores how much of the previous name to drop, and then only the new end.
        let dropped = if version == 4 { read_offset(index)? } else { name.len() };
        name.truncate(name.len().saturating_sub(dropped));
        index.take(libc::PATH_MAX as u64).read_until(0, &mut name)?;
        if name.pop() != Some(0)
            || mode == 0
            || name.len().min(LONG_NAME) != flags as usize & LONG_NAME
        {
            return Err(io::ErrorKind::InvalidData.into());
        }
        each(mode, &buffer[40..length], &name);
        if version != 4 {
            index.read_exact(&mut buffer[..7 - (length + name.len()) % 8])?;
        }
    }
    Ok(())
}

fn read_offset(index: &mut impl Read) -> io::Result<usize> {
    let (mut offset, mut byte) = (0usize, [0]);
    loop {
        index.read_exact(&mut byte)?;
        offset |= usize::from(byte[0] & 0x7f);
        if byte[0] & 0x80 == 0 {
            return Ok(offset);
        }
        offset = offset.saturating_add(1).saturating_mul(128);
    }
}
