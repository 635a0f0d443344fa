//! How the watcher and the limits act on a running jail.

use std::io;
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

use crate::backend::protocol::Request;
use crate::backend::{Backend, Init};
use crate::draft::Reach;
use crate::events::{Event, Observer};
use crate::jail::Cause;
use crate::plan::Enforcer;
use crate::plan::layout::Cover;
use crate::process::protocol::Order;
use crate::sync::lock;

pub(super) struct Warden {
    pub init: Init,
    pub observer: Observer,
    pub draft: OnceLock<Reach>,
    backend: Option<Backend>,
    last_kill: Mutex<Option<(SystemTime, Cause)>>,
}

impl Warden {
    pub(super) fn new(init: Init, backend: Option<Backend>, observer: Observer) -> Self {
        Self { init, observer, draft: OnceLock::new(), backend, last_kill: Mutex::new(None) }
    }

    pub(super) fn killed_since(&self, since: SystemTime) -> Option<Cause> {
        let last_kill = lock(&self.last_kill);
        last_kill.clone().filter(|(at, _)| *at >= since).map(|(_, cause)| cause)
    }

    pub(super) fn kill(&self, cause: Cause) {
        let record = Some((SystemTime::now(), cause.clone()));
        *lock(&self.last_kill) = record;
        let recovers = matches!(cause, Cause::Limit { .. });
        if !recovers || self.init.order(&Order::KillAll, &[]).is_err() {
            self.init.stop();
        }
        self.observer.emit(|| Event::Killed { reason: cause.to_string() });
    }
}

impl Enforcer for Warden {
    fn cover(&self, covers: &[Cover]) -> io::Result<()> {
        let withhold = self.draft.get().map(|draft| Request::Withhold(draft.secrets(covers)));
        let mut requests = withhold.into_iter().chain([Request::Cover(covers.to_vec())]);
        let answer = requests.try_for_each(|request| self.init.ask(&request).map(drop));
        // A jail that has been told to end needs no more covers.
        answer.or_else(|error| if self.init.is_stopped() { Ok(()) } else { Err(error) })
    }

    fn judges_by_path(&self) -> bool {
        self.backend == Some(Backend::Landlock)
    }

    fn stop(&self, reason: String) {
        self.kill(Cause::Unguarded { reason });
    }
}
