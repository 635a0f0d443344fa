//! Follows a path as the kernel would for the caller, and ends with a descriptor.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use rustix::fs::{CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use super::super::caller::Caller;
use crate::host::resolve::MOST_LINKS;

const REFER: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A name in a folder, whether or not anything has it.
pub(in super::super) struct Entry {
    pub folder: OwnedFd,
    /// With the slashes that it ended in, which the kernel has rules for.
    pub name: OsString,
    /// Where it really is.
    pub path: PathBuf,
}

/// A file that is referred to, and not open.
pub(in super::super) struct Node {
    pub file: OwnedFd,
    pub stat: Stat,
}

pub(in super::super) enum Found {
    Node(Node),
    Absent(Entry),
}

impl Node {
    pub(in super::super) fn new(file: OwnedFd) -> Result<Self> {
        Ok(Self { stat: rustix::fs::fstat(&file)?, file })
    }

    pub(in super::super) fn at(folder: impl AsFd, name: &OsStr) -> Result<Self> {
        Self::new(rustix::fs::openat(folder, name, REFER | OFlags::NOFOLLOW, Mode::empty())?)
    }

    pub(in super::super) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub(in super::super) fn identity(&self) -> (u64, u64) {
        (self.stat.st_dev, self.stat.st_ino)
    }

    /// A path that leads to this very file, whatever has become of its name.
    pub(in super::super) fn handle(&self) -> String {
        handle(&self.file)
    }

    pub(in super::super) fn path(&self) -> Result<PathBuf> {
        real_path(&self.file)
    }

    pub(in super::super) fn is_unlinked(&self) -> bool {
        rustix::fs::fstat(&self.file).is_ok_and(|stat| stat.st_nlink == 0)
    }
}

pub(in super::super) fn handle(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

fn real_path(file: impl AsFd) -> Result<PathBuf> {
    let path = rustix::fs::readlink(handle(file), Vec::new())?;
    Ok(OsString::from_vec(path.into_bytes()).into())
}

/// Splits off the last name, which keeps its slashes.
pub(in super::super) fn split(path: &OsStr) -> (&OsStr, &OsStr) {
    let bytes = path.as_bytes();
    let end = bytes.iter().rposition(|&byte| byte != b'/').unwrap_or(0);
    let start = bytes[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    let (folder, name) = bytes.split_at(start);
    (OsStr::from_bytes(if folder.is_empty() { b"." } else { folder }), OsStr::from_bytes(name))
}

pub(super) struct Resolver<'a> {
    caller: &'a Caller,
    /// Leads a name in the host's `/dev/shm` to the jail's own.
    divert: &'a dyn Fn(Entry) -> Result<Entry>,
    links: usize,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(caller: &'a Caller, divert: &'a dyn Fn(Entry) -> Result<Entry>) -> Self {
        Self { caller, divert, links: 0 }
    }

    /// The last name is not looked at.
    pub(super) fn entry(&mut self, base: i32, path: &OsStr) -> Result<Entry> {
        let base = self.base(base, path)?;
        let (folder, name) = self.parent(base.as_ref().map_or(CWD, AsFd::as_fd), path)?;
        self.entry_in(folder, name)
    }

    pub(super) fn find(&mut self, base: i32, path: &OsStr, follow: bool) -> Result<Found> {
        let base = self.base(base, path)?;
        self.find_from(base.as_ref().map_or(CWD, AsFd::as_fd), path, follow)
    }

    fn base(&self, base: i32, path: &OsStr) -> Result<Option<OwnedFd>> {
        match path.as_bytes().first() {
            None => Err(Errno::NOENT),
            Some(b'/') => Ok(None),
            Some(_) => self.caller.descriptor(base).map(Some),
        }
    }

    fn entry_in(&self, folder: OwnedFd, name: &OsStr) -> Result<Entry> {
        let path = real_path(&folder)?.join(name).components().collect();
        (self.divert)(Entry { folder, name: name.into(), path })
    }

    fn parent<'p>(
        &mut self,
        base: BorrowedFd<'_>,
        path: &'p OsStr,
    ) -> Result<(OwnedFd, &'p OsStr)> {
        let (folder, name) = split(path);
        let (flags, plain) = (REFER | OFlags::DIRECTORY, ResolveFlags::NO_SYMLINKS);
        match rustix::fs::openat2(base, folder, flags, Mode::empty(), plain) {
            // A link may lead through `/proc/self`, which would mean the broker.
            Err(Errno::LOOP) => Ok((self.walk(base, folder)?, name)),
            opened => Ok((opened?, name)),
        }
    }

    fn walk(&mut self, base: BorrowedFd<'_>, path: &OsStr) -> Result<OwnedFd> {
        let start = if path.as_bytes().starts_with(b"/") { "/" } else { "." };
        let mut folder = rustix::fs::openat(base, start, REFER, Mode::empty())?;
        for name in path.as_bytes().split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            let name = OsStr::from_bytes(name);
            let mut node = Node::at(&folder, name)?;
            if node.kind() == FileType::Symlink {
                let Found::Node(end) = self.follow(&folder, name, &node)? else {
                    return Err(Errno::NOENT);
                };
                node = end;
            }
            folder = node.file;
        }
        Ok(folder)
    }

    fn find_from(&mut self, base: BorrowedFd<'_>, path: &OsStr, follow: bool) -> Result<Found> {
        if path.as_bytes().ends_with(b"/") {
            let node = Node::new(self.walk(base, path)?)?;
            return if node.kind().is_dir() { Ok(Found::Node(node)) } else { Err(Errno::NOTDIR) };
        }
        let (folder, name) = self.parent(base, path)?;
        let entry = self.entry_in(folder, name)?;
        match Node::at(&entry.folder, name) {
            Err(Errno::NOENT) => Ok(Found::Absent(entry)),
            Ok(link) if follow && link.kind() == FileType::Symlink => {
                self.follow(&entry.folder, name, &link)
            }
            node => node.map(Found::Node),
        }
    }

    fn follow(&mut self, folder: &OwnedFd, name: &OsStr, link: &Node) -> Result<Found> {
        self.links += 1;
        if self.links > MOST_LINKS {
            return Err(Errno::LOOP);
        }
        if rustix::fs::fstatfs(folder)?.f_type != PROC_SUPER_MAGIC {
            let target = rustix::fs::readlinkat(&link.file, "", Vec::new())?;
            return self.find_from(folder.as_fd(), OsStr::from_bytes(target.as_bytes()), true);
        }
        let process = || self.caller.status()?.id("Tgid");
        let name = match name.as_bytes() {
            b"self" => process()?.to_string().into(),
            b"thread-self" => format!("{}/task/{}", process()?, self.caller.thread()).into(),
            // Such a link leads to a file itself, whatever its text says.
            _ => name.to_owned(),
        };
        Node::new(rustix::fs::openat(folder, name, REFER, Mode::empty())?).map(Found::Node)
    }
}
