//! The watcher's events, on their way to the listeners.
//!
//! A listener may block, as one that prints does once a command has filled stderr. The watcher
//! has files to cover meanwhile, so it never waits for one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crate::events::{Event, Observer};
use crate::sync::lock;

/// Past this many that wait, events are only counted.
const MOST_WAITING: usize = 1 << 16;

pub(super) struct Backlog {
    listeners: Observer,
    /// Started by the first event.
    courier: Mutex<Option<(Sender<Event>, JoinHandle<()>)>>,
    waiting: Arc<AtomicUsize>,
    lost: AtomicUsize,
}

impl Backlog {
    pub(super) fn new(listeners: Observer) -> Arc<Self> {
        let (courier, waiting, lost) = Default::default();
        Arc::new(Self { listeners, courier, waiting, lost })
    }

    pub(super) fn observer(self: &Arc<Self>) -> Observer {
        let backlog = Arc::clone(self);
        Observer::new(move |event| {
            if backlog.add(event).is_none() {
                backlog.lost.fetch_add(1, Ordering::Relaxed);
            }
        })
    }

    /// Returns once the listeners have had every event. Gives them, to be told directly from now on.
    pub(super) fn finish(&self) -> Observer {
        let courier = lock(&self.courier).take();
        if let Some((sender, thread)) = courier {
            drop(sender);
            let _ = thread.join();
        }
        if let lost @ 1.. = self.lost.swap(0, Ordering::Relaxed) {
            self.listeners.warn(format!("{lost} reports about files were lost: none were read"));
        }
        self.listeners.clone()
    }

    fn add(&self, event: &Event) -> Option<()> {
        let mut courier = lock(&self.courier);
        if courier.is_none() {
            let (sender, events) = mpsc::channel();
            let (listeners, waiting) = (self.listeners.clone(), Arc::clone(&self.waiting));
            let deliver = move || {
                for event in events {
                    listeners.emit(|| event);
                    waiting.fetch_sub(1, Ordering::Relaxed);
                }
            };
            *courier = Some((sender, std::thread::Builder::new().spawn(deliver).ok()?));
        }
        (self.waiting.load(Ordering::Relaxed) < MOST_WAITING).then_some(())?;
        self.waiting.fetch_add(1, Ordering::Relaxed);
        courier.as_ref()?.0.send(event.clone()).ok()
    }
}
