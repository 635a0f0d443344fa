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
    /// The launcher's own limit on tasks. systemd sets one on nearly everything, so it is kept.
    inherited_tasks: Option<u64>,
    /// Whether a refused fork is down to the jail's limit, and not to the inherited one.
    limits_tasks: bool,
}

impl Cgroup {
    pub(super) fn new() -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = membership.lines().find_map(|line| line.strip_prefix("0::/"))?;
        // A cgroup with processes in it cannot share out memory, so the new one is a sibling.
        let parent =
            Path::new("/sys/fs/cgroup").join(Path::new(own).parent().unwrap_or(own.as_ref()));
        let controllers = fs::read_to_string(parent.join("cgroup.subtree_control")).ok()?;
        let has = |wanted| controllers.split_whitespace().any(|name| name == wanted);
        let may_move =
            rustix::fs::access(parent.join("cgroup.procs"), rustix::fs::Access::WRITE_OK);
        if !has("memory") || !has("pids") || may_move.is_err() {
            return None;
        }
        Self::beside(&parent.join(Path::new(own).file_name().unwrap_or_default()), &parent)
    }

    fn beside(own: &Path, parent: &Path) -> Option<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        if is_limited(own) {
            return None;
        }
        let tasks = fs::read_to_string(own.join("pids.max")).unwrap_or_default();
        remove_abandoned(parent);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        let path = parent.join(format!("{PREFIX}{}-{serial}", std::process::id()));
        fs::create_dir(&path).ok()?;
        Some(Self {
            path,
            seen: [0; 2],
            inherited_tasks: tasks.trim().parse().ok(),
            limits_tasks: false,
        })
    }

    pub(super) fn confine(&mut self, ceilings: Ceilings, init: Pid) -> io::Result<()> {
        let write = |name: &str, value: u64| fs::write(self.path.join(name), value.to_string());
        for process in descendants(init).into_iter().chain([init]) {
            write("cgroup.procs", process.as_raw_pid() as u64)?;
        }
        if let Some(memory) = ceilings.memory {
            write("memory.max", memory)?;
            // The file is missing where there is no swap to account for.
            let _ = write("memory.swap.max", 0);
        }
        let own = fs::read_to_string(self.path.join("cgroup.threads"))?.lines().count();
        let wanted = ceilings.processes.map(|processes| processes.saturating_add(own as u64));
        if let Some(tasks) = wanted.into_iter().chain(self.inherited_tasks).min() {
            write("pids.max", tasks)?;
            self.limits_tasks = wanted == Some(tasks);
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
            .filter(|limit| self.limits_tasks || !matches!(limit, Limit::Processes))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

/// A jail must not escape, by moving next door, a limit that its launcher has.
fn is_limited(cgroup: &Path) -> bool {
    let limits = [
        "memory.max",
        "memory.high",
        "memory.swap.max",
        "memory.swap.high",
        "cpu.max",
        "cpuset.cpus",
        "cpuset.mems",
        "io.max",
    ];
    limits.iter().any(|file| {
        let limit = fs::read_to_string(cgroup.join(file)).unwrap_or_default();
        limit.split_whitespace().next().is_some_and(|first| first != "max")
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Plain folders stand in for cgroups, which few hosts delegate to a test.
    fn beside_one_with(file: &str, limit: &str) -> (tempfile::TempDir, Option<Cgroup>) {
        let parent = tempfile::tempdir().unwrap();
        let own = parent.path().join("own");
        fs::create_dir(&own).unwrap();
        fs::write(own.join(file), limit).unwrap();
        let made = Cgroup::beside(&own, parent.path());
        (parent, made)
    }

    #[test]
    fn a_limited_launcher_gets_no_cgroup() {
        for (file, set, unset) in [
            ("memory.high", "4096\n", "max\n"),
            ("cpu.max", "500 100000\n", "max 100000\n"),
            ("cpuset.cpus", "0\n", "\n"),
            ("io.max", "8:0 rbps=max wbps=1024\n", ""),
        ] {
            assert!(beside_one_with(file, set).1.is_none(), "{file}");
            assert!(beside_one_with(file, unset).1.is_some(), "{file}");
        }
    }

    #[test]
    fn the_lower_limit_on_tasks_holds() {
        for (processes, most) in [(None, "50"), (Some(80), "50"), (Some(20), "21")] {
            let (_parent, cgroup) = beside_one_with("pids.max", "50\n");
            let mut cgroup = cgroup.unwrap();
            fs::write(cgroup.path.join("cgroup.threads"), "1\n").unwrap();
            let ceilings = Ceilings { memory: Some(4096), processes };
            cgroup.confine(ceilings, rustix::process::getpid()).unwrap();
            assert_eq!(fs::read_to_string(cgroup.path.join("pids.max")).unwrap(), most);
            fs::write(cgroup.path.join("pids.events"), "max 1\n").unwrap();
            assert_eq!(cgroup.newly_exceeded().is_some(), most == "21");
        }
    }
}
