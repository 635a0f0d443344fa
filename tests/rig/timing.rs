//! Timing for the benchmarks. No test uses it.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// How long a command takes to succeed.
pub fn time_command(command: &mut Command) -> Duration {
    command.stdout(Stdio::null());
    timed(|| assert!(command.status().unwrap().success(), "{command:?}"))
}

/// Each case's median. The cases take turns, so that noise falls on all alike.
pub fn medians<F: Fn() -> Duration>(rounds: usize, cases: &[F]) -> Vec<Duration> {
    let mut times = vec![Vec::new(); cases.len()];
    for _ in 0..rounds {
        times.iter_mut().zip(cases).for_each(|(times, case)| times.push(case()));
    }
    times.iter_mut().map(|times| *times.select_nth_unstable(rounds / 2).1).collect()
}
