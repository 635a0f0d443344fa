//! `jail.limits`.

use std::os::unix::process::ExitStatusExt;

use crate::on_every_backend;
use crate::rig::{Finish, Project};

on_every_backend!(
    files_in_memory_count_too,
    memory_counts_over_the_whole_tree,
    shared_pages_count_once,
    runtimes_that_reserve_much_still_start,
    processes_count_over_the_whole_tree,
    a_fork_bomb_is_stopped,
    files_are_limited_in_size_and_number,
    the_configured_timeout_cannot_be_extended,
);

fn limit(project: &Project, limits: &str) {
    project.global_config(&format!("jail: {{limits: {{{limits}}}}}"));
}

/// Holds this many MiB for a while.
fn hog(mebibytes: u32, seconds: u32) -> String {
    format!("python3 -c 'import time; b = b\"x\" * ({mebibytes} << 20); time.sleep({seconds})'")
}

fn memory_counts_over_the_whole_tree(project: &Project) {
    limit(project, "memory: 200MiB");
    project.jailed(&hog(80, 1)).ok();
    let outcome =
        project.jailed(&format!("for n in 1 2 3 4; do (setsid {} &); done; sleep 60", hog(80, 60)));
    assert_eq!(outcome.says("jail.limits.memory (200 MiB)").status.signal(), Some(libc::SIGKILL));
}

fn shared_pages_count_once(project: &Project) {
    limit(project, "memory: 200MiB");
    let forks = "import os, time; b = b\"x\" * (80 << 20); os.fork(); os.fork(); time.sleep(1)";
    project.jailed(&format!("python3 -c '{forks}'")).ok();
}

fn runtimes_that_reserve_much_still_start(project: &Project) {
    limit(project, "memory: 300MiB, processes: 256");
    assert_eq!(project.jailed("node -p '6 * 7'").ok(), "42");
    project.jailed("go version").prints("go version");
    project.jailed("java -version").exits(0).says("version");
}

fn processes_count_over_the_whole_tree(project: &Project) {
    limit(project, "processes: 20");
    project.jailed("for n in $(seq 15); do sleep 0.3 & done; wait").ok();
    let outcome = project.jailed("for n in $(seq 25); do (sleep 60 &); done; sleep 60");
    assert!(!outcome.says("jail.limits.processes (20").status.success());
}

fn a_fork_bomb_is_stopped(project: &Project) {
    limit(project, "processes: 30");
    // It would end by itself at 256 processes.
    let bomb = "import os, time\nfor _ in range(8):\n try: os.fork()\n except OSError: pass\ntime.sleep(60)";
    project.jailed(&format!("python3 -c '{bomb}'")).says("jail.limits.processes (30");
}

fn files_are_limited_in_size_and_number(project: &Project) {
    limit(project, "file_size: 1MiB, open_files: 64");
    project.contained("head -c 2000000 /dev/zero > large").says("jail.limits.file_size");
    assert_eq!(project.jailed("ulimit -n").ok(), "64");
    project.contained("ulimit -n 65");
}

fn the_configured_timeout_cannot_be_extended(project: &Project) {
    limit(project, "timeout: 200ms");
    project.run(&["--timeout", "10m", "sleep", "60"]).outcome().exits(124);
}

fn files_in_memory_count_too(project: &Project) {
    limit(project, "memory: 64MiB");
    let fill = "head -c 100000000 /dev/zero > /dev/shm/file; sleep 60";
    project.jailed(fill).says("jail.limits.memory");
    #[cfg(target_os = "linux")]
    crate::rig::terminal::Terminal::open(project)
        .enter(&format!("$run -c '{fill}'"))
        .expect("jail.limits.memory");
}
