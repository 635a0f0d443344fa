//! A thread that waits in a system call, as the broker sees it: its memory and its descriptors.
//!
//! All of it can change at any moment, so each thing is read once and only the copy is used.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::sys::notify::{Call, read_memory};

/// No page is smaller, so a read that stays within one never fails halfway.
const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) struct Caller(pub Call);

impl Caller {
    pub(super) fn thread(&self) -> i32 {
        self.0.thread
    }

    pub(super) fn word(&self, argument: usize) -> u64 {
        self.0.arguments[argument]
    }

    pub(super) fn int(&self, argument: usize) -> i32 {
        self.word(argument) as i32
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        match read_memory(self.thread(), address, &mut bytes) {
            Ok(read) if read == length => Ok(bytes),
            _ => Err(Errno::FAULT),
        }
    }

    pub(super) fn words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let bytes = self.bytes(address, N * size_of::<u64>())?;
        let words = bytes.as_chunks().0;
        Ok(std::array::from_fn(|index| u64::from_ne_bytes(words[index])))
    }

    pub(super) fn store(&self, address: u64, bytes: &[u8]) -> Result<()> {
        match crate::sys::notify::write_memory(self.thread(), address, bytes) {
            Ok(written) if written == bytes.len() => Ok(()),
            _ => Err(Errno::FAULT),
        }
    }

    /// The C string that an argument points to.
    pub(super) fn text(&self, argument: usize) -> Result<OsString> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            let address = self.word(argument).wrapping_add(text.len() as u64);
            let part = self.bytes(address, (PAGE - address % PAGE).min(512) as usize)?;
            let end = part.iter().position(|&byte| byte == 0);
            text.extend(&part[..end.unwrap_or(part.len())]);
            if end.is_some() {
                return Ok(OsString::from_vec(text));
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// The link in `/proc` that leads to a descriptor, or for `AT_FDCWD` to the current folder.
    pub(super) fn link_to(&self, descriptor: i32) -> String {
        match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread()),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread()),
        }
    }

    /// Refers to what a descriptor refers to now, without opening it.
    pub(super) fn descriptor(&self, descriptor: i32) -> Result<OwnedFd> {
        rustix::fs::open(self.link_to(descriptor), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
    }

    pub(super) fn status(&self) -> Result<Facts> {
        Facts::read(&format!("/proc/{}/status", self.thread()))
    }
}

/// A file in `/proc` with a `Name: value` on each line.
pub(super) struct Facts(Vec<u8>);

impl Facts {
    pub(super) fn read(path: &str) -> Result<Self> {
        let file = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty())?;
        let mut text = Vec::with_capacity(4096);
        // One read gives it all, unless the user is in hundreds of groups.
        while rustix::io::read(&file, rustix::buffer::spare_capacity(&mut text))? > 0
            && text.len() == text.capacity()
        {
            text.reserve(text.len());
        }
        Ok(Self(text))
    }

    pub(super) fn word(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.split(|&byte| byte == b'\n');
        let value = lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"));
        str::from_utf8(value?).ok()?.split_whitespace().next()
    }

    pub(super) fn number(&self, name: &str, radix: u32) -> Result<u64> {
        self.word(name).and_then(|it| u64::from_str_radix(it, radix).ok()).ok_or(Errno::SRCH)
    }

    pub(super) fn id(&self, name: &str) -> Result<i32> {
        self.number(name, 10).map(|id| id as i32)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_follows_a_long_list_of_groups_is_found() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("Groups:\t{}\nThreads:\t7\n", "1234567890 ".repeat(1000)))
            .unwrap();
        assert_eq!(super::Facts::read(file.path().to_str().unwrap()).unwrap().id("Threads"), Ok(7));
    }
}
