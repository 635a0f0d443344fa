//! Spreads the parts of a launch over processors.
//!
//! A scheduler may leave a new task waiting behind its parent while another processor idles,
//! and a launch is over before it balances. Commands get the user's own affinity.

use std::sync::OnceLock;
use std::thread::JoinHandle;

use rustix::process::{Pid, getpid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The processors that an init may use. One that is forked has them from its launcher.
pub(super) fn allowed() -> Option<CpuSet> {
    static ALLOWED: OnceLock<Option<CpuSet>> = OnceLock::new();
    *ALLOWED.get_or_init(|| sched_getaffinity(None).ok())
}

fn others(mut allowed: CpuSet) -> CpuSet {
    allowed.unset(sched_getcpu());
    allowed
}

/// Keeps an init off the launcher's processor. Drop it before the init has its plan.
#[derive(Debug)]
pub(in crate::backend) struct Apart {
    init: Pid,
    allowed: CpuSet,
}

impl Apart {
    pub(in crate::backend) fn new(init: Pid) -> Option<Self> {
        let allowed = sched_getaffinity(None).ok()?;
        sched_setaffinity(Some(init), &others(allowed)).ok()?;
        Some(Self { init, allowed })
    }
}

impl Drop for Apart {
    fn drop(&mut self) {
        let _ = sched_setaffinity(Some(self.init), &self.allowed);
    }
}

/// Keeps a new thread of an init off this processor, until it calls [`rejoin`].
pub(super) fn send_away(thread: &JoinHandle<()>) {
    if let Some(allowed) = allowed() {
        crate::sys::process::set_affinity(thread, &others(allowed));
    }
}

/// Gives this thread the affinity of the init's first, which is the user's once the plan has come.
pub(super) fn rejoin() {
    let _ = sched_getaffinity(Some(getpid())).and_then(|users| sched_setaffinity(None, &users));
}
