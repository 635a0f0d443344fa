//! Measures a jail's tree of processes from outside.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::process::Pid;

use super::Ceilings;
use crate::events::Limit;
use crate::process::tree::descendants;

pub(super) struct Sampler {
    ceilings: Ceilings,
    init: Pid,
    /// The processes that were there before any command.
    own: Vec<Pid>,
    /// The folder that is the jail's `/dev/shm`, if that is not a mount.
    shared_memory: Option<PathBuf>,
}

impl Sampler {
    pub(super) fn new(
        ceilings: Ceilings,
        init: Pid,
        shared_memory: Option<PathBuf>,
    ) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        std::fs::metadata("/proc/thread-self/children")?;
        Ok(Self { ceilings, init, own: descendants(init), shared_memory })
    }

    pub(super) fn exceeded(&self) -> Option<Limit> {
        let mut processes = descendants(self.init);
        processes.retain(|pid| !self.own.contains(pid));
        let usage: Vec<Usage> = processes.iter().filter_map(|pid| usage(*pid)).collect();
        if self
            .ceilings
            .processes
            .is_some_and(|most| usage.iter().map(|u| u.threads).sum::<u64>() > most)
        {
            return Some(Limit::Processes);
        }
        let most = self.ceilings.memory?;
        let in_mount = || usage.iter().find_map(|it| shared_memory_files(it.pid)).unwrap_or(0);
        let in_files = self.shared_memory.clone().map_or_else(in_mount, stored_under);
        // The quick sum counts shared pages many times, so it can only show that all is well.
        let over = usage.iter().map(|u| u.resident).sum::<u64>() + in_files > most && {
            let shares: Vec<Share> = usage.iter().map(share).collect();
            let mapped: u64 = shares.iter().map(|share| share.of_shared_memory).sum();
            shares.iter().map(|share| share.total).sum::<u64>() + in_files.saturating_sub(mapped)
                > most
        };
        over.then_some(Limit::Memory)
    }
}

fn stored_under(folder: PathBuf) -> u64 {
    let (mut folders, mut total) = (vec![folder], 0);
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(found) if found.is_dir() => folders.push(entry.path()),
                found => total += found.map_or(0, |it| it.blocks() * 512),
            }
        }
    }
    total
}

struct Usage {
    pid: Pid,
    threads: u64,
    resident: u64,
}

/// A process's part of the pages that it uses, with each page divided among its users.
struct Share {
    total: u64,
    of_shared_memory: u64,
}

#[cfg(target_os = "linux")]
fn usage(pid: Pid) -> Option<Usage> {
    let of_thread = |pid: Pid| {
        let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
        let resident =
            (field(&status, "VmRSS:").unwrap_or(0) + field(&status, "VmSwap:").unwrap_or(0)) << 10;
        Some(Usage { pid, threads: field(&status, "Threads:")?, resident })
    };
    let first = of_thread(pid)?;
    if first.resident > 0 || first.threads == 1 {
        return Some(first);
    }
    // Once its first thread has ended, a process shows its memory only through the others.
    let others = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let others = others.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?));
    others.filter_map(of_thread).find(|usage| usage.resident > 0).or(Some(first))
}

#[cfg(target_os = "macos")]
fn usage(pid: Pid) -> Option<Usage> {
    use crate::sys::darwin::{footprint, threads};
    Some(Usage { pid, threads: threads(pid)?, resident: footprint(pid)? })
}

/// macOS charges each page to one process already.
#[cfg(target_os = "macos")]
fn share(usage: &Usage) -> Share {
    let total = crate::sys::darwin::footprint(usage.pid).unwrap_or(usage.resident);
    Share { total, of_shared_memory: 0 }
}

#[cfg(target_os = "macos")]
fn shared_memory_files(_: Pid) -> Option<u64> {
    None
}

/// A process that will not show its share is charged for all that it has.
#[cfg(target_os = "linux")]
fn share(usage: &Usage) -> Share {
    let maps = std::fs::read(format!("/proc/{}/smaps_rollup", usage.pid)).unwrap_or_default();
    let bytes = |name| field(&maps, name).map(|kibibytes| kibibytes << 10);
    Share {
        total: bytes("Pss:").map_or(usage.resident, |own| own + bytes("SwapPss:").unwrap_or(0)),
        of_shared_memory: bytes("Pss_Shmem:").unwrap_or(0),
    }
}

/// What is stored in the process's `/dev/shm`, if that is not the host's. Not every process shows it.
#[cfg(target_os = "linux")]
fn shared_memory_files(pid: Pid) -> Option<u64> {
    let path = format!("/proc/{pid}/root/dev/shm");
    let device = |path: &str| rustix::fs::stat(path).map(|status| status.st_dev);
    let usage = rustix::fs::statvfs(&path).ok().filter(|_| device(&path) != device("/dev/shm"));
    usage.map(|usage| (usage.f_blocks - usage.f_bfree) * usage.f_frsize)
}

/// The text need not be UTF-8, since a process chooses its own name.
#[cfg(target_os = "linux")]
fn field(text: &[u8], name: &str) -> Option<u64> {
    let text = String::from_utf8_lossy(text);
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
