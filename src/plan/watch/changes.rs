//! Learns of changes through inotify, and by looking again whenever inotify falls short.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::keeper::Keeper;
use crate::plan::Plan;
use crate::plan::scan::{Scan, Spot};
use crate::sync::lock;

/// Up to this many folders, the first pass is finished even if the jail ends before it does.
const SMALL_TREE: usize = 256;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// After this many wake-ups in quick succession for nothing, events are left to gather for a
/// moment. Waking for each new file would slow a build down.
const BURST: u32 = 8;
const GATHER: Duration = Duration::from_millis(1);

pub(super) struct Thread {
    handle: JoinHandle<()>,
    end: Arc<End>,
}

struct End {
    reached: AtomicBool,
    bell: OwnedFd,
}

impl End {
    fn is_reached(&self) -> bool {
        self.reached.load(Ordering::Acquire)
    }

    /// Sleeps until the end, the timeout, or an event.
    fn wait(&self, events: Option<&OwnedFd>, timeout: Option<Duration>) {
        let mut watched =
            [&self.bell, events.unwrap_or(&self.bell)].map(|it| PollFd::new(it, PollFlags::IN));
        let timeout = timeout.and_then(|it| Timespec::try_from(it).ok());
        // Whatever ends the wait, the caller looks at everything again.
        let _ = rustix::event::poll(&mut watched, timeout.as_ref());
    }
}

impl Thread {
    pub(super) fn start(keeper: &Arc<Mutex<Keeper>>) -> Option<Self> {
        let plan = Arc::clone(&lock(keeper).plan);
        if plan.guards.kept.is_empty() && plan.rules.denies.rules.is_empty() {
            return None;
        }
        let spawn = || {
            let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?;
            let end = Arc::new(End { reached: false.into(), bell });
            let (keeper, their_end) = (Arc::clone(keeper), Arc::clone(&end));
            let builder = std::thread::Builder::new().name("vis-jail-watch".into());
            let handle = builder.spawn(move || {
                let keeper = &mut lock(&keeper);
                let watch =
                    std::panic::AssertUnwindSafe(|| Watcher::run(&plan, keeper, &their_end));
                if std::panic::catch_unwind(watch).is_err() {
                    keeper.give_up("the watcher of denied files has failed".into());
                }
            })?;
            io::Result::Ok(Self { handle, end })
        };
        spawn()
            .inspect_err(|error| {
                lock(keeper).give_up(format!("cannot watch the denied files: {error}"))
            })
            .ok()
    }

    pub(super) fn finish(self) {
        self.end.reached.store(true, Ordering::Release);
        if rustix::io::write(&self.end.bell, &1u64.to_ne_bytes()).is_ok() {
            drop(self.handle.join());
        }
    }
}

/// The folders under watch, by watch descriptor.
#[derive(Default)]
struct Watches {
    /// Gone once it has failed us.
    inotify: Option<OwnedFd>,
    failure: Option<Errno>,
    searched: HashMap<i32, Vec<Spot>>,
    guarded: HashMap<i32, PathBuf>,
}

impl Watches {
    fn add(&mut self, folder: &Path) -> Option<i32> {
        let flags = WatchFlags::CREATE
            | WatchFlags::MOVED_TO
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        match inotify::add_watch(self.inotify.as_ref()?, folder, flags) {
            Ok(descriptor) => Some(descriptor),
            // The scan hides a folder that cannot be read.
            Err(
                Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS | Errno::NAMETOOLONG,
            ) => None,
            Err(error) => {
                self.failure = Some(error);
                self.release();
                None
            }
        }
    }

    fn add_spot(&mut self, spot: &Spot) {
        if let Some(descriptor) = self.add(&spot.path) {
            // A folder that was moved keeps its descriptor.
            let spots = self.searched.entry(descriptor).or_default();
            spots.retain(|known| known.path == spot.path && known.at != spot.at);
            spots.push(spot.clone());
        }
    }

    /// Closing it here would block for milliseconds.
    fn release(&mut self) {
        if let Some(inotify) = self.inotify.take() {
            crate::sys::release::abandon(vec![inotify]);
        }
    }
}

struct Watcher<'a> {
    plan: &'a Plan,
    keeper: &'a mut Keeper,
    end: &'a End,
    watches: Mutex<Watches>,
    /// Replaces the launch's index, once a later pass has made one.
    index: Option<Vec<u8>>,
    buffer: Vec<u8>,
}

/// What one read of the queue asks for.
#[derive(Default)]
struct Batch {
    guarded: Vec<PathBuf>,
    names: Vec<(Spot, OsString)>,
    overflowed: bool,
}

impl<'a> Watcher<'a> {
    fn run(plan: &'a Plan, keeper: &'a mut Keeper, end: &'a End) {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        let watches = Watches {
            failure: inotify.as_ref().err().copied(),
            inotify: inotify.ok(),
            ..Watches::default()
        };
        let buffer = Vec::with_capacity(64 << 10);
        let mut watcher =
            Self { plan, keeper, end, watches: Mutex::new(watches), index: None, buffer };
        // The watches come first, so that whatever this pass misses is an event.
        watcher.look_at_everything();
        watcher.follow_events();
        watcher.poll();
        lock(&watcher.watches).release();
    }

    fn follow_events(&mut self) {
        let (mut idle_wakes, mut last_wake) = (0, Instant::now());
        loop {
            match &lock(&self.watches).inotify {
                Some(inotify) => self.end.wait(Some(inotify), None),
                None => return,
            }
            self.keeper.jail_has_ended = self.end.is_reached();
            let batch = self.read_batch();
            let idle = batch.guarded.is_empty() && batch.names.is_empty() && !batch.overflowed;
            self.answer(batch);
            if self.keeper.jail_has_ended {
                return;
            }
            idle_wakes = if idle && last_wake.elapsed() < GATHER { idle_wakes + 1 } else { 0 };
            if idle_wakes >= BURST {
                self.end.wait(None, Some(GATHER));
            }
            last_wake = Instant::now();
        }
    }

    fn poll(&mut self) {
        let Some(failure) = lock(&self.watches).failure else { return };
        self.keeper.observer.warn(format!(
            "cannot watch every folder ({failure}), so a replaced file is covered again more slowly; \
             raise the sysctls fs.inotify.max_user_watches and fs.inotify.max_user_instances"
        ));
        while !self.keeper.jail_has_ended {
            let began = Instant::now();
            self.look_at_everything();
            self.end.wait(None, Some(POLL_INTERVAL.max(began.elapsed() * 2)));
        }
    }

    fn read_batch(&mut self) -> Batch {
        let mut batch = Batch::default();
        let Watches { inotify: Some(inotify), searched, guarded, .. } = &mut *lock(&self.watches)
        else {
            return batch;
        };
        let mut events = inotify::Reader::new(&*inotify, self.buffer.spare_capacity_mut());
        // Bounded, so that a flood of events cannot put off the answer to the first.
        for _ in 0..if self.keeper.jail_has_ended { usize::MAX } else { 4096 } {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => {
                    batch.overflowed |= !matches!(error, Errno::AGAIN | Errno::INTR);
                    break;
                }
            };
            batch.overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if event.events().contains(ReadFlags::IGNORED) {
                searched.remove(&event.wd());
                guarded.remove(&event.wd());
            }
            let Some(name) = event.file_name().map(|it| OsStr::from_bytes(it.to_bytes())) else {
                continue;
            };
            if let Some(path) = guarded.get(&event.wd()).map(|folder| folder.join(name)) {
                let under =
                    self.keeper.guards.kept.range(path.clone()..).map(|(guarded, _)| guarded);
                batch.guarded.extend(under.take_while(|it| it.starts_with(&path)).cloned());
            }
            let is_folder = event.events().contains(ReadFlags::ISDIR);
            let spots = searched.get(&event.wd()).into_iter().flatten();
            let spots =
                spots.filter(|spot| is_folder || self.plan.rules.denies.concerns(&spot.at, name));
            batch.names.extend(spots.map(|spot| (spot.clone(), name.into())));
            if events.is_buffer_empty() && !self.keeper.jail_has_ended {
                break;
            }
        }
        batch
    }

    fn answer(&mut self, batch: Batch) {
        if !batch.names.is_empty() {
            let hook = |spot: &Spot| {
                lock(&self.watches).add_spot(spot);
                true
            };
            let outcome = Scan::new(&self.plan.rules, &[], Some(&hook)).only(&batch.names);
            self.keeper.absorb(outcome, true);
        }
        if !batch.guarded.is_empty() {
            self.watch_guards(&batch.guarded);
            self.keeper.check(batch.guarded, true);
        }
        if batch.overflowed {
            self.look_at_everything();
        }
        self.watch_new_guards();
    }

    fn look_at_everything(&mut self) {
        self.keeper.jail_has_ended = self.end.is_reached();
        self.keeper.has_new_guards = true;
        self.watch_new_guards();
        let goes_on = || self.plan.folders_searched <= SMALL_TREE || !self.end.is_reached();
        if self.plan.rules.denies.rules.is_empty() || !goes_on() {
            return;
        }
        let hook = |spot: &Spot| {
            goes_on() && {
                lock(&self.watches).add_spot(spot);
                true
            }
        };
        let index = self.index.as_ref().unwrap_or(&self.plan.index);
        let mut outcome = Scan::new(&self.plan.rules, index, Some(&hook)).everywhere();
        self.index = outcome.index.take().or(self.index.take());
        self.keeper.jail_has_ended = self.end.is_reached();
        self.keeper.absorb(outcome, false);
        self.watch_new_guards();
    }

    fn watch_new_guards(&mut self) {
        while std::mem::take(&mut self.keeper.has_new_guards) {
            let paths: Vec<_> = self.keeper.guards.kept.keys().cloned().collect();
            self.watch_guards(&paths);
            self.keeper.check(paths, false);
        }
    }

    /// Watches each folder from the grant down, since the host may replace any of them.
    fn watch_guards(&self, paths: &[PathBuf]) {
        let mut seen = HashSet::new();
        let watches = &mut lock(&self.watches);
        for path in paths {
            let granted =
                path.ancestors().skip(1).take_while(|it| self.plan.rules.granted(it).is_some());
            let folders: Vec<_> = granted.take_while(|it| seen.insert(*it)).collect();
            for folder in folders.into_iter().rev() {
                if let Some(descriptor) = watches.add(folder) {
                    watches.guarded.insert(descriptor, folder.into());
                }
            }
        }
    }
}
