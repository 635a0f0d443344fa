//! Finding and ending trees of processes.

use std::collections::HashSet;

use rustix::process::{Pid, WaitOptions};

use crate::sys::process::kill;

/// Every process below `root`, parents first.
pub(crate) fn descendants(root: Pid) -> Vec<Pid> {
    with_descendants(children(root))
}

fn with_descendants(mut found: Vec<Pid>) -> Vec<Pid> {
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

#[cfg(target_os = "linux")]
fn children(parent: Pid) -> Vec<Pid> {
    let threads = std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let mut children = Vec::new();
    for thread in threads {
        let list = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        children.extend(list.split(' ').filter_map(|pid| Pid::from_raw(pid.parse().ok()?)));
    }
    children
}

/// Kills one of this process's commands, the orphans of its session, and all that is below them.
pub(super) fn kill_command(command: Pid) {
    let session = rustix::process::getsid(Some(command)).ok();
    let mut roots = INIT.get().copied().map(children).unwrap_or_default();
    let this = rustix::process::getpid();
    roots.retain(|&pid| {
        pid != this && pid != command && rustix::process::getsid(Some(pid)).ok() == session
    });
    roots.push(command);
    kill(-command.as_raw_pid(), libc::SIGSTOP);
    kill_found(|| with_descendants(roots.clone()));
    kill(-command.as_raw_pid(), libc::SIGKILL);
}

/// Kills everything below this process, which is an init.
pub(super) fn kill_all() {
    match rustix::process::getpid() {
        Pid::INIT => kill(-1, libc::SIGKILL),
        this => kill_found(|| descendants(this)),
    }
}

/// Stopping first keeps a tree whole while it is read: the children of a dead parent move.
fn kill_found(find: impl Fn() -> Vec<Pid>) {
    let mut stopped = HashSet::new();
    loop {
        let mut found = find();
        found.retain(|pid| stopped.insert(*pid));
        if found.is_empty() {
            break;
        }
        found.iter().for_each(|pid| kill(pid.as_raw_pid(), libc::SIGSTOP));
    }
    stopped.iter().for_each(|pid| kill(pid.as_raw_pid(), libc::SIGKILL));
}

/// The process that adopts orphans. A job's supervisor is a fork of it.
static INIT: std::sync::OnceLock<Pid> = std::sync::OnceLock::new();

/// Makes this process the one that adopts orphans.
pub(crate) fn adopt_orphans() -> std::io::Result<()> {
    let this = *INIT.get_or_init(rustix::process::getpid);
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(this))?;
    Ok(())
}

/// In an init with no PID namespace: kills and reaps everything below it.
pub(crate) fn end_all() {
    // Whatever slips through is adopted when its parent dies, and found in the next round.
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Err(rustix::io::Errno::CHILD) => return,
            Ok(None) => {
                kill_all();
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
            Ok(Some(_)) | Err(_) => {}
        }
    }
}
