//! Spreads the parts of a launch over processors.
//!
//! A scheduler may leave a new task waiting behind its parent while another processor idles,
//! and a launch is over before it balances. So the init starts beside the launcher. Once the plan
//! is sent, its first thread takes over the launcher's processor, and leaves its own to the
//! supervisor. Both end with the user's affinity, which commands inherit.

use std::thread::JoinHandle;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::backend::protocol::Processors;

impl Processors {
    /// Those that this thread may use.
    pub(in crate::backend) fn of_caller() -> Self {
        let Ok(allowed) = sched_getaffinity(None) else { return Self::default() };
        let each = (0..CpuSet::MAX_CPU).filter(|&it| allowed.is_set(it));
        Self(each.take(allowed.count() as usize).collect())
    }

    /// An empty set is refused by the kernel, and so changes nothing.
    fn such_as(&self, is_wanted: impl Fn(usize) -> bool) -> CpuSet {
        let mut set = CpuSet::new();
        self.0.iter().filter(|&&it| is_wanted(it)).for_each(|&it| set.set(it));
        set
    }

    fn others(&self) -> CpuSet {
        let here = sched_getcpu();
        self.such_as(|it| it != here)
    }

    pub(in crate::backend) fn send_away(&self, process: Pid) {
        let _ = sched_setaffinity(Some(process), &self.others());
    }

    pub(super) fn send_thread_away(&self, thread: &JoinHandle<()>) {
        crate::sys::process::set_affinity(thread, &self.others());
    }

    pub(in crate::backend) fn bring_here(&self, process: Pid) {
        let here = sched_getcpu();
        let _ = sched_setaffinity(Some(process), &self.such_as(|it| it == here));
    }

    /// Lets this thread use them all. The kernel remembers a list, and would keep commands off
    /// processors that their cpuset gains later, so one is given only if the user gave one.
    pub(super) fn rejoin(&self) {
        let (mut any, users) = (CpuSet::new(), self.such_as(|_| true));
        (0..CpuSet::MAX_CPU).for_each(|it| any.set(it));
        let _ = sched_setaffinity(None, &any);
        if sched_getaffinity(None) != Ok(users) {
            let _ = sched_setaffinity(None, &users);
        }
    }
}
