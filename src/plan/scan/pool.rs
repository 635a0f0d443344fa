//! Shares a walk between threads, once it has proved large enough to be worth them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::sync::lock;

/// Starting threads costs about as much as this many folders.
const ALONE: usize = 128;
const MOST_THREADS: usize = 8;

struct Pool<T> {
    shared: Mutex<Shared<T>>,
    changed: Condvar,
    hungry: AtomicBool,
}

struct Shared<T> {
    tasks: Vec<T>,
    busy: usize,
}

/// Runs `visit` on each task, and on those that it adds. Gives each thread's findings.
pub(super) fn run<T: Send, F: Default + Send>(
    mut tasks: Vec<T>,
    parallel: bool,
    visit: impl Fn(T, &mut Vec<T>, &mut F) + Sync,
) -> Vec<F> {
    let mut first = F::default();
    for _ in 0..if parallel { ALONE } else { usize::MAX } {
        let Some(task) = tasks.pop() else { return vec![first] };
        visit(task, &mut tasks, &mut first);
    }
    let shared = Mutex::new(Shared { tasks, busy: 0 });
    let pool = Pool { shared, changed: Condvar::new(), hungry: AtomicBool::new(false) };
    let threads = std::thread::available_parallelism().map_or(1, |it| it.get().min(MOST_THREADS));
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, || pool.work(&visit)).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let own = pool.work(&visit);
        let joined = helpers
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        [first, own].into_iter().chain(joined).collect()
    })
}

impl<T> Pool<T> {
    fn work<F: Default>(&self, visit: impl Fn(T, &mut Vec<T>, &mut F)) -> F {
        let mut findings = F::default();
        let mut shared = self.lock();
        loop {
            if shared.tasks.is_empty() {
                if shared.busy == 0 {
                    self.changed.notify_all();
                    return findings;
                }
                self.hungry.store(true, Ordering::Relaxed);
                shared = self.changed.wait(shared).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            let half = shared.tasks.len() / 2;
            let mut own = shared.tasks.split_off(half);
            shared.busy += 1;
            drop(shared);
            while let Some(task) = own.pop() {
                visit(task, &mut own, &mut findings);
                if own.len() > 1 && self.hungry.load(Ordering::Relaxed) {
                    self.hungry.store(false, Ordering::Relaxed);
                    // The oldest tasks lie nearest the top, and so hold the most work.
                    self.lock().tasks.extend(own.drain(..own.len() / 2));
                    self.changed.notify_all();
                }
            }
            shared = self.lock();
            shared.busy -= 1;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Shared<T>> {
        lock(&self.shared)
    }
}
