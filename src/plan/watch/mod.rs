//! Keeps the plan true while a jail runs, and says afterwards what the host should look at.
//!
//! A cover belongs to one file. When the host saves over it, or makes a new file that a pattern
//! matches, that path has to be covered again.

mod backlog;
#[cfg(target_os = "linux")]
mod changes;
mod keeper;
mod nested;
mod report;

use std::io;
use std::sync::Arc;

use super::Plan;
use super::layout::Cover;
use crate::events::Observer;
use crate::sync::lock;
use backlog::Backlog;
use keeper::Keeper;
pub(super) use keeper::move_aside;

/// What a backend lets the watcher do to a running jail.
pub(crate) trait Enforcer: Send + Sync {
    /// A path that has vanished is skipped, and covering one twice is harmless.
    fn cover(&self, covers: &[Cover]) -> io::Result<()>;
    /// Whether a path that the plan restricts stays unwritable when its file is replaced.
    fn judges_by_path(&self) -> bool;
    /// Ends the jail, because its policy can no longer be kept.
    fn stop(&self, reason: String);
}

/// Dropping it does the same as `finish`.
pub(crate) struct Watch {
    #[cfg(target_os = "linux")]
    thread: Option<changes::Thread>,
    keeper: Arc<std::sync::Mutex<Keeper>>,
    backlog: Arc<Backlog>,
}

impl Watch {
    /// Until it is started, it only looks things over at the end.
    pub(crate) fn new(plan: Arc<Plan>, enforcer: Arc<dyn Enforcer>, observer: Observer) -> Self {
        let backlog = Backlog::new(observer);
        let keeper = Keeper::new(plan, enforcer, backlog.observer());
        let keeper = Arc::new(std::sync::Mutex::new(keeper));
        Self {
            #[cfg(target_os = "linux")]
            thread: None,
            keeper,
            backlog,
        }
    }

    /// Call it once the jail is up. Its first pass finds what has changed since the plan.
    pub(crate) fn start(&mut self) {
        #[cfg(target_os = "linux")]
        {
            self.thread = changes::Thread::start(&self.keeper);
        }
    }

    /// Call it after the jail's last process has ended.
    pub(crate) fn finish(self) {}
}

impl Drop for Watch {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        if let Some(thread) = self.thread.take() {
            thread.finish();
        }
        let mut keeper = lock(&self.keeper);
        keeper.jail_has_ended = true;
        keeper.observer = self.backlog.finish();
        keeper.check_all();
        report::changes(&keeper.plan, &keeper.guards, &keeper.observer);
    }
}
