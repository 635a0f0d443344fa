//! Those who listen to a jail's events.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use crate::events::{Event, Observer};
use crate::sync::lock;

/// It says whether it wants more.
pub(super) type Listener = Arc<dyn Fn(&Event) -> bool + Send + Sync>;

/// The list is replaced whole, so no lock is held while a listener runs.
#[derive(Default)]
pub(super) struct Audience(Mutex<Arc<[Listener]>>);

impl Audience {
    pub(super) fn join(
        &self,
        listener: impl Fn(&Event) -> bool + Send + Sync + 'static,
    ) -> Listener {
        let listener: Listener = Arc::new(listener);
        let mut all = lock(&self.0);
        *all = all.iter().chain([&listener]).cloned().collect();
        listener
    }

    pub(super) fn join_for_good(&self, listener: impl Fn(&Event) + Send + Sync + 'static) {
        self.join(move |event| {
            listener(event);
            true
        });
    }

    pub(super) fn leave(&self, listener: &Listener) {
        let mut all = lock(&self.0);
        *all = all.iter().filter(|other| !Arc::ptr_eq(other, listener)).cloned().collect();
    }

    pub(super) fn tell(&self, event: &Event) {
        let listeners = lock(&self.0).clone();
        for listener in listeners.iter() {
            // A listener's panic must not end the thread that guards the jail.
            if !catch_unwind(AssertUnwindSafe(|| listener(event))).unwrap_or(true) {
                self.leave(listener);
            }
        }
    }

    pub(super) fn observer(self: &Arc<Self>) -> Observer {
        let audience = Arc::clone(self);
        Observer::new(move |event| audience.tell(event))
    }
}
