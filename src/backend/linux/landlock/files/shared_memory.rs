//! A `/dev/shm` of the jail's own: a folder in the host's, to which the broker leads every change.
//!
//! Reading is not brokered, so each name also gets a signpost, a link in the host's folder.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use super::super::quarters::{HOSTS_SHARED_MEMORY, Quarters, SHARED_MEMORY};
use super::resolve::Entry;
use crate::backend::linux::mounts::locate;
use crate::plan::layout::Grant;

pub(in super::super) struct SharedMemory {
    /// The real path of `/dev/shm`.
    pub hosts: PathBuf,
    pub own: PathBuf,
    folder: OwnedFd,
    /// The host's entries that are granted, or lead to a grant.
    granted: Vec<PathBuf>,
}

impl SharedMemory {
    /// There is none where the host has none, or where the host's is granted.
    pub(in super::super) fn new(quarters: &Quarters, grants: &[Grant]) -> io::Result<Option<Self>> {
        let hosts = Path::new(HOSTS_SHARED_MEMORY).canonicalize().ok();
        let is_free =
            |hosts: &PathBuf| grants.iter().all(|grant| !hosts.starts_with(&grant.source));
        let Some(hosts) = hosts.filter(|it| quarters.folder.starts_with(it)).filter(is_free) else {
            return Ok(None);
        };
        let own = quarters.folder.join(SHARED_MEMORY);
        rustix::fs::mkdir(&own, Mode::RWXU)?;
        let entry = |grant: &Grant| {
            grant.source.ancestors().find(|it| it.parent() == Some(&hosts)).map(Path::to_owned)
        };
        let granted = grants.iter().filter_map(entry).collect();
        Ok(Some(Self { folder: locate(&own)?, hosts, own, granted }))
    }

    pub(super) fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.own)
    }

    /// Whether a signpost leads to this path.
    pub(super) fn is_signposted(&self, target: &Path) -> bool {
        target.parent() == Some(&self.own)
    }

    pub(super) fn divert(&self, entry: Entry) -> rustix::io::Result<Entry> {
        let is_hosts =
            entry.path.parent() == Some(&self.hosts) && !self.granted.contains(&entry.path);
        let Some(name) = entry.path.file_name().filter(|_| is_hosts) else { return Ok(entry) };
        let folder = rustix::io::fcntl_dupfd_cloexec(&self.folder, 0)?;
        Ok(Entry { folder, path: self.own.join(name), name: entry.name })
    }

    /// Puts up or takes down the signpost for a path. A name that the host uses gets none.
    pub(super) fn signpost(&self, path: &Path) {
        let Some(name) = path.file_name().filter(|_| path.parent() == Some(&self.own)) else {
            return;
        };
        match path.symlink_metadata() {
            Ok(_) => drop(std::os::unix::fs::symlink(path, self.hosts.join(name))),
            Err(_) => self.take_down(path),
        }
    }

    fn take_down(&self, path: &Path) {
        let signpost = self.hosts.join(path.file_name().unwrap_or_default());
        if signpost.read_link().is_ok_and(|target| target == path) {
            let _ = std::fs::remove_file(signpost);
        }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // The folder itself may have gone already, so it is the signposts that are listed.
        let entries = std::fs::read_dir(&self.hosts).into_iter().flatten().flatten();
        let links = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()));
        links.for_each(|link| self.take_down(&self.own.join(link.file_name())));
    }
}
