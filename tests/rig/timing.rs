//! Timing for the benchmarks. No test uses it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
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
    in_turns(rounds, cases, |_, case| case as u64)
}

/// The same in a changing order, for cases that leave the kernel work to do during the next.
pub fn shuffled_medians<F: Fn() -> Duration>(rounds: usize, cases: &[F]) -> Vec<Duration> {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    in_turns(rounds, cases, |round, case| hasher.hash_one((round, case)))
}

fn in_turns<F: Fn() -> Duration>(
    rounds: usize,
    cases: &[F],
    place: impl Fn(usize, usize) -> u64,
) -> Vec<Duration> {
    let mut times = vec![Vec::new(); cases.len()];
    let mut order: Vec<usize> = (0..cases.len()).collect();
    for round in 0..rounds {
        order.sort_by_key(|&case| place(round, case));
        order.iter().for_each(|&case| times[case].push(cases[case]()));
    }
    times.iter_mut().map(|times| *times.select_nth_unstable(rounds / 2).1).collect()
}
