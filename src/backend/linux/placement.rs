//! Spreads the parts of a launch over processors.
//!
//! A scheduler may leave a new task waiting behind its parent while another processor idles,
//! and a launch is over before it balances.

use rustix::process::{Pid, getpid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Keeps a task off one processor. Once it is dropped, the task has the user's affinity again.
#[derive(Debug)]
pub(in crate::backend) struct Apart {
    task: Option<Pid>,
    allowed: CpuSet,
}

impl Apart {
    /// Keeps an init off the launcher's processor. Drop it before the init has its plan.
    pub(in crate::backend) fn init(init: Pid) -> Option<Self> {
        Some(Self::new(Some(init), sched_getaffinity(None).ok()?))
    }

    /// Moves a thread of an init that has its plan. The thread may have been born with the narrow
    /// affinity, so the user's is read from the first one.
    pub(super) fn this_thread() -> Option<Self> {
        Some(Self::new(None, sched_getaffinity(Some(getpid())).ok()?))
    }

    fn new(task: Option<Pid>, allowed: CpuSet) -> Self {
        let mut others = allowed;
        others.unset(sched_getcpu());
        let _ = sched_setaffinity(task, &others);
        Self { task, allowed }
    }
}

impl Drop for Apart {
    fn drop(&mut self) {
        let _ = sched_setaffinity(self.task, &self.allowed);
    }
}
