//! Looks over a repository that was made during a run, and so could not be protected.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::GitDirs;
use super::config::{self, Entry};
use crate::plan::hostile;
use crate::plan::resolve::{self, Resolver};

/// What `init`, `clone` and everyday set-up write. None of it names a program.
const HARMLESS: &[(&str, &[&str])] = &[
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "bare",
            "logallrefupdates",
            "ignorecase",
            "precomposeunicode",
            "symlinks",
            "autocrlf",
            "worktree",
            "sparsecheckout",
        ],
    ),
    ("extensions", &["objectformat", "refstorage"]),
    ("user", &["name", "email"]),
    ("remote", &["url", "fetch", "tagopt", "promisor", "partialclonefilter"]),
    ("branch", &["remote", "merge", "rebase"]),
    ("submodule", &["url", "active"]),
    ("commit", &["gpgsign"]),
    ("init", &["defaultbranch"]),
    ("pull", &["rebase", "ff"]),
];

/// The first thing in a checkout's repository that could make the host's git run a program.
pub(in crate::plan) fn suspect(checkout: &Path) -> Option<PathBuf> {
    let resolver = &mut Resolver::default();
    let gitdir = GitDirs::of(resolver, checkout)?.common.real;
    let harmless = |entry: &Entry| {
        HARMLESS.iter().any(|(section, keys)| keys.iter().any(|key| entry.is(section, key)))
    };
    let config = gitdir.join("config");
    if !config::load(resolver, checkout, vec![config.clone()])
        .is_ok_and(|it| config::entries(&it).all(harmless))
    {
        return Some(config);
    }
    let mut hooks = hostile::entries(&gitdir.join("hooks")).map(|hook| hook.path());
    let hook = hooks.find(|hook| hook.extension().is_none_or(|it| it != "sample"));
    hook.or(Some(gitdir.join("commondir")).filter(|it| it.symlink_metadata().is_ok()))
}

/// The folders that an index lists as repositories of their own. `git status` enters each one,
/// whether or not `.gitmodules` knows it.
pub(in crate::plan) fn gitlinks(index: &Path) -> Vec<PathBuf> {
    let index = resolve::follow(index);
    let mut found = Vec::new();
    // The index does not say how long its hashes are, and the wrong length soon fails.
    for hash_length in [20, 32].into_iter().filter(|_| index.is_file()) {
        let Ok(file) = hostile::open_exactly(&index.real, OFlags::NONBLOCK) else { break };
        if read_gitlinks(
            &mut BufReader::with_capacity(64 << 10, File::from(file)),
            hash_length,
            &mut found,
        )
        .is_ok()
        {
            break;
        }
    }
    found
}

fn read_gitlinks(
    index: &mut impl BufRead,
    hash_length: usize,
    found: &mut Vec<PathBuf>,
) -> io::Result<()> {
    const GITLINK: u32 = 0o160000;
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
            index.read_exact(&mut buffer[..2])?;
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
        if version != 4 {
            index.read_exact(&mut buffer[..7 - (length + name.len()) % 8])?;
        }
        if mode & 0o170000 == GITLINK {
            found.push(OsStr::from_bytes(&name).into());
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
