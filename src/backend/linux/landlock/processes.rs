//! Calls that name a process. They may name only the jail's own.

use std::path::Path;

use libc::*;
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags};

use super::broker::{Answer, DONE};
use super::caller::{Caller, Facts};
use crate::process::tree::descendants;

pub(super) const SIGNALS: &[c_long] =
    &[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];
/// Their first argument is a thread, or zero for the caller.
pub(super) const ADJUSTMENTS: &[c_long] = &[
    SYS_prlimit64,
    SYS_sched_setaffinity,
    SYS_sched_setattr,
    SYS_sched_setparam,
    SYS_sched_setscheduler,
];
/// Their first argument says what the second is. This value means a thread, and the next a group.
pub(super) const PRIORITIES: &[(c_long, c_int)] = &[(SYS_setpriority, 0), (SYS_ioprio_set, 1)];

#[derive(Clone, Copy)]
pub(super) struct Processes {
    /// Every process of the jail descends from it. It is itself out of their reach.
    pub supervisor: Pid,
    /// Landlock keeps signals inside the jail, from its sixth version on.
    pub is_scoped: bool,
}

impl Processes {
    /// Gives nothing for a call of another kind.
    pub(super) fn answer(&self, caller: &Caller) -> Option<Result<Answer>> {
        let (number, first) = (caller.0.number, caller.int(0));
        let priority = PRIORITIES.iter().find(|(call, _)| *call == number);
        #[allow(non_upper_case_globals, reason = "named as `libc` names them")]
        let target = match (number, priority) {
            (SYS_kill, _) => return Some(self.kill(caller)),
            (SYS_pidfd_send_signal, _) => return Some(self.signal_by_descriptor(caller)),
            // `F_SETOWN`, which has the kernel send signals later.
            (SYS_fcntl, _) => self.require_either(caller.int(2)),
            (_, Some((_, thread))) if first == *thread => self.require(caller.int(1)),
            (_, Some((_, thread))) if first == thread + 1 && caller.int(1) == 0 => Ok(()),
            (_, Some((_, thread))) if first == thread + 1 => self.require_group(caller.int(1)),
            (_, Some(_)) => Err(Errno::PERM),
            _ if SIGNALS.contains(&number) || ADJUSTMENTS.contains(&number) => self.require(first),
            _ => return None,
        };
        // The target is in a register, which nothing can change while the caller waits.
        Some(target.map(|()| Answer::Continue))
    }

    fn kill(&self, caller: &Caller) -> Result<Answer> {
        let (target, signal) = (caller.int(0), caller.int(1));
        let own = || caller.status()?.id("Tgid");
        if target == -1 {
            let own = own()?;
            let others = descendants(self.supervisor).into_iter().map(Pid::as_raw_pid);
            let reached = others.filter(|&pid| pid != own && self.signal(pid, signal).is_ok());
            return if reached.count() > 0 { Ok(DONE) } else { Err(Errno::SRCH) };
        }
        // With no scope, a process that ended just now could leave its id to one of the host's.
        if target > 0 && !self.is_scoped && target != own()? {
            match self.signal(target, signal) {
                // It is a thread's id, which has no descriptor on older kernels.
                Err(Errno::INVAL | Errno::NOENT) => {}
                sent => return sent.map(|()| DONE),
            }
        }
        self.require_either(target).map(|()| Answer::Continue)
    }

    fn signal_by_descriptor(&self, caller: &Caller) -> Result<Answer> {
        let facts = Facts::read(&format!("/proc/{}/fdinfo/{}", caller.thread(), caller.int(0)));
        if caller.int(3) != 0 {
            return Err(Errno::INVAL);
        }
        self.signal(facts.or(Err(Errno::BADF))?.id("Pid")?, caller.int(1)).map(|()| DONE)
    }

    /// The descriptor is taken first, so the process that is checked is the one that is signalled.
    fn signal(&self, pid: i32, signal: i32) -> Result<()> {
        let id = Pid::from_raw(pid.max(0)).ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(id, PidfdFlags::empty())?;
        self.require(pid)?;
        crate::sys::broker::signal(&process, signal)
    }

    /// A process, a group as a negative number, or zero.
    fn require_either(&self, target: i32) -> Result<()> {
        match target {
            0 => Ok(()),
            1.. => self.require(target),
            _ => self.require_group(target.wrapping_neg()),
        }
    }

    fn require(&self, thread: i32) -> Result<()> {
        let parent =
            |id| Facts::read(&format!("/proc/{id}/status")).or(Err(Errno::SRCH))?.id("PPid");
        // An ancestor that ends on the way leaves its children to another, so start again.
        'again: loop {
            let mut above = parent(thread)?;
            while above != self.supervisor.as_raw_pid() {
                if above <= 1 {
                    return Err(Errno::PERM);
                }
                above = match parent(above) {
                    Ok(next) => next,
                    // With `hidepid`, another user's process is there and cannot be seen.
                    Err(_) if exists(above) => return Err(Errno::PERM),
                    Err(_) => continue 'again,
                };
            }
            return Ok(());
        }
    }

    /// Each command starts a session, so a group is wholly inside the jail or wholly outside.
    fn require_group(&self, group: i32) -> Result<()> {
        let id = Pid::from_raw(group.max(0)).ok_or(Errno::SRCH)?;
        let is_in_it = |pid: &Pid| rustix::process::getpgid(Some(*pid)) == Ok(id);
        if is_in_it(&self.supervisor) {
            Err(Errno::PERM)
        } else if self.require(group).is_ok() || descendants(self.supervisor).iter().any(is_in_it) {
            Ok(())
        } else {
            Err(Errno::SRCH)
        }
    }

    /// Whether a path lies in the `/proc` folder of one of the jail's processes.
    pub(super) fn has_file(&self, path: &Path) -> bool {
        let mut names = path.strip_prefix("/proc").into_iter().flatten();
        let process = names.next().and_then(|name| name.to_str()?.parse().ok());
        // `net` is the host's network, under every process.
        process.is_some_and(|pid| self.require(pid).is_ok()) && names.all(|name| name != "net")
    }
}

fn exists(pid: i32) -> bool {
    Pid::from_raw(pid)
        .is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(Errno::SRCH))
}
