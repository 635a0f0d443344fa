//! Finding and ending trees of processes.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions};

#[cfg(target_os = "macos")]
use crate::sys::darwin::{self, children};
use crate::sys::process::kill;

/// Every process below `root`, parents first.
pub(crate) fn descendants(root: Pid) -> Vec<Pid> {
    with_descendants(adopted(root))
}

/// The children of an init, orphans included.
#[cfg(target_os = "linux")]
fn adopted(init: Pid) -> Vec<Pid> {
    children(init)
}

/// macOS gives orphans to `launchd`.
#[cfg(target_os = "macos")]
fn adopted(init: Pid) -> Vec<Pid> {
    let marked: HashSet<_> = marked(init).into_iter().collect();
    let orphans = children(Pid::INIT).into_iter().filter(|pid| marked.contains(pid));
    children(init).into_iter().chain(orphans).collect()
}

/// The name that only the Seatbelt profile of this init's jail allows.
pub(crate) fn mark(init: Pid) -> String {
    format!("vis-jail.{init}")
}

/// Every process that has an init's mark. With no sandbox, any name would be allowed.
#[cfg(target_os = "macos")]
pub(crate) fn marked(init: Pid) -> Vec<Pid> {
    let name = |suffix| std::ffi::CString::new(mark(init) + suffix).unwrap_or_default();
    let (own, other) = (name(""), name(".not"));
    let has_it = |&pid: &Pid| {
        darwin::may_look_up(pid, &other) == Some(false)
            && darwin::may_look_up(pid, &own) == Some(true)
    };
    darwin::processes().into_iter().filter(has_it).collect()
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
    // A session of an outer PID namespace reads as 0, which rustix's `Pid` must never hold.
    let session_of =
        |pid: Pid| nix::unistd::getsid(Some(nix::unistd::Pid::from_raw(pid.as_raw_pid())));
    let session = session_of(command);
    let mut roots = INIT.get().copied().map(adopted).unwrap_or_default();
    let this = rustix::process::getpid();
    roots.retain(|&pid| pid != this && pid != command && session_of(pid) == session);
    roots.push(command);
    kill(-command.as_raw_pid(), libc::SIGSTOP);
    kill_found(|| with_descendants(roots.clone()));
    kill(-command.as_raw_pid(), libc::SIGKILL);
}

/// Kills everything below the init, but this process.
pub(super) fn kill_all() {
    match rustix::process::getpid() {
        Pid::INIT => kill(-1, libc::SIGKILL),
        this => kill_found(|| {
            let found = descendants(*INIT.get().unwrap_or(&this));
            found.into_iter().filter(|pid| *pid != this).collect()
        }),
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
    serve_under(rustix::process::getpid());
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(INIT.get().copied())?;
    Ok(())
}

/// Names the init of a supervisor that is not the init itself.
pub(crate) fn serve_under(init: Pid) {
    let _ = INIT.set(init);
}

/// Kills what has this init's mark. A process that forks and exits between the listing and the
/// question leaves a child that is not listed, so it takes a round with no new process to be sure.
#[cfg(target_os = "macos")]
fn end_marked() {
    // On a busy machine there may be no such round.
    const MOST_EMPTY_ROUNDS: usize = 50;
    let mut empty_rounds = 0;
    while empty_rounds < MOST_EMPTY_ROUNDS {
        let before: HashSet<_> = darwin::processes().into_iter().collect();
        let found = marked(rustix::process::getpid());
        if found.is_empty() && darwin::processes().iter().all(|pid| before.contains(pid)) {
            return;
        }
        // A zombie has no threads, and is listed until its parent looks.
        let alive = found.iter().any(|pid| darwin::threads(*pid).is_some());
        empty_rounds = if alive { 0 } else { empty_rounds + 1 };
        found.iter().for_each(|pid| kill(pid.as_raw_pid(), libc::SIGKILL));
    }
}

/// In an init with no PID namespace: kills and reaps everything below it.
pub(crate) fn end_all() {
    #[cfg(target_os = "macos")]
    end_marked();
    // Whatever slips through is adopted when its parent dies, and found in the next round.
    let mut pause = Duration::from_micros(10);
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Err(rustix::io::Errno::CHILD) => return,
            Ok(None) => {
                kill_all();
                std::thread::sleep(pause);
                pause = (2 * pause).min(Duration::from_millis(1));
            }
            Ok(Some(_)) | Err(_) => {}
        }
    }
}
