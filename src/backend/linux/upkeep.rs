//! Mounts a generated file again when the host replaces the one that it lay on.
//!
//! A VPN or a DHCP client saves `/etc/resolv.conf` by rename, and the kernel then drops the mount.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use super::covers::describe;
use super::mounts::{READ_ONLY, attach, copy_at, locate};

/// A path that is missing may be back at once, or never.
const FIRST_WAIT: i64 = 1_000_000;
const LONGEST_WAIT: i64 = 999_000_000;

pub(super) struct Upkeep {
    /// It signals each change to the namespace's mounts.
    mounts: File,
    vault: OwnedFd,
    /// Each path, and the name of its file in the vault.
    files: Vec<(PathBuf, PathBuf)>,
    /// Nanoseconds until the next look. A file that is renamed takes its mount along, unsignalled.
    wait: i64,
}

impl Upkeep {
    pub(super) fn new(vault: OwnedFd, files: Vec<(PathBuf, PathBuf)>) -> Option<Self> {
        // One may have fallen off already.
        let wait = FIRST_WAIT;
        Some(Self { mounts: File::open("/proc/self/mounts").ok()?, vault, files, wait })
    }

    pub(super) fn until_readable(&mut self, channel: impl AsFd) {
        loop {
            let mut sources =
                [PollFd::new(&channel, PollFlags::IN), PollFd::new(&self.mounts, PollFlags::PRI)];
            let wait = Timespec { tv_sec: 0, tv_nsec: self.wait };
            // A command can lower this process's limits. Requests must still be heard, and fail.
            if retry_on_intr(|| poll(&mut sources, Some(&wait))).is_err() {
                return;
            }
            let (is_readable, has_changed) = sources.map(|it| !it.revents().is_empty()).into();
            if has_changed {
                self.wait = FIRST_WAIT;
            }
            if is_readable {
                return;
            }
            let missing = self.files.iter().filter(|(path, name)| self.keep(path, name).is_err());
            let longer = if missing.count() > 0 { 2 * self.wait } else { LONGEST_WAIT };
            self.wait = longer.min(LONGEST_WAIT);
        }
    }

    fn keep(&self, path: &Path, name: &Path) -> io::Result<()> {
        let place = locate(path)?;
        match describe(&place)? {
            (true, _) => Ok(()),
            _ => attach(copy_at(&self.vault, name, READ_ONLY)?, place),
        }
    }
}
