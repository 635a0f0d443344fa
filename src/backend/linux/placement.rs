//! Spreads the parts of a launch over processors.
//!
//! The scheduler often leaves a new task waiting behind its parent while another processor idles,
//! and a launch is over before it balances.

use rustix::process::{Pid, getpid};
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Moves a task, or this thread, off this thread's processor. It then has the affinity of this
/// process's first thread, which is the user's.
pub(super) fn move_elsewhere(task: Option<Pid>) {
    let Ok(allowed) = sched_getaffinity(Some(getpid())) else { return };
    let mut others = allowed;
    others.unset(sched_getcpu());
    let _ = sched_setaffinity(task, &others);
    let _ = sched_setaffinity(task, &allowed);
}
