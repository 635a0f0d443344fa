//! A version 2 cgroup beside the launcher's own, where the user may make one.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::Pid;

use super::Ceilings;
use crate::events::Limit;
use crate::process::tree::descendants;

const PREFIX: &str = "vis-jail-";

/// Removed when it is dropped, which is after its processes have ended.
pub(super) struct Cgroup {
    path: PathBuf,
    /// How many kills for memory, and how many refused forks, have been reported.
    seen: [u64; 2],
}

impl Cgroup {
    pub(super) fn new() -> Option<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = membership.lines().find_map(|line| line.strip_prefix("0::/"))?;
        // A cgroup with processes in it cannot share out memory, so the new one is a sibling.
        let parent =
            Path::new("/sys/fs/cgroup").join(Path::new(own).parent().unwrap_or(own.as_ref()));
        let controllers = fs::read_to_string(parent.join("cgroup.subtree_control")).ok()?;
        let has = |wanted| controllers.split_whitespace().any(|name| name == wanted);
        let may_move =
            rustix::fs::access(parent.join("cgroup.procs"), rustix::fs::Access::WRITE_OK);
        if !has("memory")
            || !has("pids")
            || may_move.is_err()
            || is_limited(&parent.join(Path::new(own).file_name().unwrap_or_default()))
        {
            return None;
        }
        remove_abandoned(&parent);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        let path = parent.join(format!("{PREFIX}{}-{serial}", std::process::id()));
        fs::create_dir(&path).ok()?;
        Some(Self { path, seen: [0; 2] })
    }

    pub(super) fn confine(&self, ceilings: Ceilings, init: Pid) -> io::Result<()> {
        let write = |name: &str, value: u64| fs::write(self.path.join(name), value.to_string());
        for process in descendants(init).into_iter().chain([init]) {
            write("cgroup.procs", process.as_raw_pid() as u64)?;
        }
        if let Some(memory) = ceilings.memory {
            write("memory.max", memory)?;
            // The file is missing where there is no swap to account for.
            let _ = write("memory.swap.max", 0);
        }
        if let Some(processes) = ceilings.processes {
            let own = fs::read_to_string(self.path.join("cgroup.threads"))?.lines().count();
            write("pids.max", processes + own as u64)?;
        }
        Ok(())
    }

    pub(super) fn newly_exceeded(&mut self) -> Option<Limit> {
        let counts =
            [("memory.events", "oom_kill "), ("pids.events", "max ")].map(|(file, key)| {
                let events = fs::read_to_string(self.path.join(file)).unwrap_or_default();
                events.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
            });
        let seen = std::mem::replace(&mut self.seen, counts);
        [Limit::Memory, Limit::Processes]
            .into_iter()
            .zip(0..)
            .find_map(|(limit, index)| (counts[index] > seen[index]).then_some(limit))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

/// A jail must not escape, by moving next door, the memory or CPU limit that its launcher has.
fn is_limited(cgroup: &Path) -> bool {
    ["memory.max", "cpu.max"].iter().any(|file| {
        fs::read_to_string(cgroup.join(file)).is_ok_and(|limit| !limit.starts_with("max"))
    })
}

/// A launcher that was killed leaves its cgroup behind, empty.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'));
        if owner.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
