//! Keeps the proxy's thread awake through a rapid exchange of small messages.
//!
//! Waking a thread on an idle processor costs more than passing a message on. Once messages
//! follow each other closely, the runtime polls for the next one for a moment before it sleeps.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// A few wake-ups long. A server across a network never answers this soon.
const MOMENT: Duration = Duration::from_micros(100);
/// With one processor, polling would only keep the other end from answering.
static CAN_POLL: LazyLock<bool> =
    LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|count| count.get() > 1));

#[derive(Default)]
pub(super) struct Eager(Arc<Mutex<Pace>>);

#[derive(Default)]
struct Pace {
    last_message: Option<Instant>,
    is_polling: bool,
}

impl Pace {
    fn is_rapid(&self) -> bool {
        self.last_message.is_some_and(|at| at.elapsed() < MOMENT)
    }
}

impl Eager {
    pub fn note_message(&self) {
        let mut pace = lock(&self.0);
        if pace.is_rapid() && *CAN_POLL && !std::mem::replace(&mut pace.is_polling, true) {
            let pace = self.0.clone();
            tokio::spawn(async move {
                while lock(&pace).is_rapid() {
                    // The runtime looks at its sockets, without waiting, before it comes back.
                    tokio::task::yield_now().await;
                }
                lock(&pace).is_polling = false;
            });
        }
        pace.last_message = Some(Instant::now());
    }
}
