//! Limits on the memory and the processes of a whole jail.
//!
//! A delegated cgroup enforces them exactly. Elsewhere the tree is sampled.

#[cfg(target_os = "linux")]
mod cgroup;
mod sample;

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::events::Limit;
use crate::policy::Limits;

const INTERVAL: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
struct Ceilings {
    memory: Option<u64>,
    processes: Option<u64>,
}

/// Watches a jail until it is dropped.
pub(crate) struct Guard {
    /// Asks for a look now, and is told when it has been taken.
    wake: Option<mpsc::Sender<mpsc::Sender<()>>>,
    thread: Option<JoinHandle<()>>,
}

/// Whether this host has delegated a cgroup that limits can be put in.
pub(crate) fn has_cgroup() -> bool {
    #[cfg(target_os = "linux")]
    return cgroup::Cgroup::new().is_some();
    #[cfg(not(target_os = "linux"))]
    return false;
}

impl Guard {
    /// `init` has started no command yet. `exceeded` is to kill the jail's processes.
    pub(crate) fn start(
        limits: &Limits,
        init: Pid,
        shared_memory: Option<PathBuf>,
        exceeded: impl Fn(Limit, u64) + Send + 'static,
    ) -> io::Result<Option<Self>> {
        let [memory, processes] =
            [&limits.memory, &limits.processes].map(|limit| limit.as_ref().map(|it| it.value));
        if memory.or(processes).is_none() {
            return Ok(None);
        }
        let mut look = observer(Ceilings { memory, processes }, init, shared_memory)?;
        let (wake, woken) = mpsc::channel::<mpsc::Sender<()>>();
        let watch = move || {
            let mut pause = INTERVAL;
            loop {
                let waiting = match woken.recv_timeout(pause) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    woken => woken.ok(),
                };
                let started = Instant::now();
                match look() {
                    Some(Limit::Memory) => exceeded(Limit::Memory, memory.unwrap_or_default()),
                    Some(limit) => exceeded(limit, processes.unwrap_or_default()),
                    None => {}
                }
                // Sampling a large tree takes at most a tenth of a core.
                pause = INTERVAL.max(started.elapsed() * 10);
                drop(waiting);
            }
        };
        let thread = std::thread::Builder::new().name("vis-jail-limits".into()).spawn(watch)?;
        Ok(Some(Self { wake: Some(wake), thread: Some(thread) }))
    }

    /// Returns once every excess so far has been reported.
    pub(crate) fn catch_up(&self) {
        let (done, waiting) = mpsc::channel();
        let _ = self.wake.as_ref().map(|wake| wake.send(done));
        let _ = waiting.recv();
    }
}

/// Gives a function that says which limit has been exceeded since it was last called.
fn observer(
    ceilings: Ceilings,
    init: Pid,
    shared_memory: Option<PathBuf>,
) -> io::Result<Box<dyn FnMut() -> Option<Limit> + Send>> {
    #[cfg(target_os = "linux")]
    if let Some(mut cgroup) = cgroup::Cgroup::new() {
        cgroup.confine(ceilings, init)?;
        return Ok(Box::new(move || cgroup.newly_exceeded()));
    }
    let sampler = sample::Sampler::new(ceilings, init, shared_memory)?;
    Ok(Box::new(move || sampler.exceeded()))
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.wake = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
