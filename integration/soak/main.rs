//! A bounded soak: `cargo bench --profile dev --bench soak [SHARE]`. It takes ten minutes or more,
//! or the given share of that, and fails if anything panics or if memory or descriptors grow.

#[path = "../../tests/rig/hosts.rs"]
mod hosts;
mod launches;
#[path = "../../tests/rig/mod.rs"]
mod rig;
mod traffic;

use std::process::{Command, Stdio};
use std::time::Duration;

use rig::usage::{held, memory};
use rig::{Finish, Project};
use vis_jail::Backend;

const LAUNCHES: f64 = 20_000.0;
const DURATION: Duration = Duration::from_secs(600);
/// Each part runs in this many rounds. The first two fill caches and pools.
const ROUNDS: u32 = 10;

/// How much more than it held when warm a part may hold.
struct Slack {
    descriptors: usize,
    kib: u64,
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let share = arguments.iter().find_map(|it| it.parse().ok()).unwrap_or(1.0);
    let round = DURATION.mul_f64(share) / ROUNDS;
    match arguments.first().map(String::as_str) {
        Some("launches") => launches::run((LAUNCHES * share) as u32 / ROUNDS, round),
        Some("traffic") => traffic::run(round),
        // A process for each, since each counts what its process holds.
        _ => std::thread::scope(|scope| {
            for part in ["launches", "traffic"] {
                scope.spawn(move || {
                    let mut child = Command::new(std::env::current_exe().unwrap());
                    // Or glibc would keep freed buffers, and each new peak would look like growth.
                    child.env("MALLOC_MMAP_THRESHOLD_", "16384");
                    let outcome =
                        child.args([part, &share.to_string()]).stdout(Stdio::inherit()).outcome();
                    // A task of the proxy, or a jail's init, can panic without ending the process.
                    assert_eq!(outcome.exits(0).stderr, "");
                });
            }
        }),
    }
}

fn a_project_for_each_backend() -> Vec<Project> {
    let native = Backend::ALL.iter().filter(|backend| backend.is_native());
    native.map(|backend| Project::on(backend.name())).collect()
}

/// Runs the rounds, each of which says what it did. Once warm, none may end up holding more.
fn stays_flat(part: &str, slack: Slack, mut round: impl FnMut() -> String) {
    let mut warm: Option<([usize; 3], u64)> = None;
    for number in 1..=ROUNDS {
        let done = round();
        if let Some((before, _)) = warm {
            let most = [before[0] + slack.descriptors, before[1], before[2]];
            rig::eventually(
                &format!("descriptors, threads and processes are at most {most:?}"),
                || held().iter().zip(most).all(|(now, most)| *now <= most),
            );
        }
        let ([descriptors, threads, processes], kib) = (held(), memory());
        println!(
            "{part} {number}/{ROUNDS}: {done}; {kib} KiB, {descriptors} descriptors, {threads} threads, {processes} processes"
        );
        match warm {
            Some((_, before)) => assert!(kib < before + slack.kib, "{part}: it had {before} KiB"),
            None => warm = (number == 2).then_some(([descriptors, threads, processes], kib)),
        }
    }
}
