//! Starts the proxy's and the watcher's threads, as late as the jail allows.

use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Host, Proxy};
use crate::Error;
use crate::jail::Cause;
use crate::process::channel::Channel;
use crate::sync::lock;

/// A foreground command that ends this soon, with no traffic, needs neither thread.
const GRACE: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

/// The threads, before they start.
pub(super) struct Threads {
    pub proxy: Box<dyn FnOnce(Vec<OwnedFd>) -> Result<Proxy, Error> + Send>,
    /// What the proxy serves, unless the init has yet to send it.
    pub doorway: Option<Vec<OwnedFd>>,
    /// One command is right ahead, and is sent first. Its traffic waits for the proxy.
    pub waits_for_command: bool,
}

impl Host {
    /// `command` is the link of one that has just been sent, and may be worth waiting for.
    /// An error means that no command has started.
    pub(super) fn start_threads(&self, command: Option<&Channel>) -> Result<(), Error> {
        // It is held throughout, so that nobody else reads the init's answer.
        let mut unstarted = lock(&self.unstarted);
        let Some(mut threads) = unstarted.take() else { return Ok(()) };
        let doorway = threads.doorway.take().map_or_else(|| self.warden.init.doorway(), Ok)?;
        let has_patterns = self.plan.as_ref().is_some_and(|it| !it.rules.denies.rules.is_empty());
        if !has_patterns && command.is_some_and(|link| ends_quietly(link, &doorway)) {
            *unstarted = Some(Threads { doorway: Some(doorway), ..threads });
            return Ok(());
        }
        let mut services = self.services();
        let Some(services) = services.as_mut() else { return Ok(()) };
        services.watch.iter_mut().for_each(|watch| watch.start());
        match (threads.proxy)(doorway) {
            Err(error) if threads.waits_for_command => {
                self.warden.kill(Cause::Unguarded { reason: error.to_string() });
            }
            started => services.egress = Some(started?),
        }
        Ok(())
    }
}

/// Whether the command's link hangs up within the grace, with nothing at the door.
fn ends_quietly(link: &Channel, doorway: &[OwnedFd]) -> bool {
    let mut watched = vec![PollFd::new(link, PollFlags::empty())];
    watched.extend(doorway.iter().map(|door| PollFd::new(door, PollFlags::IN)));
    poll(&mut watched, Some(&GRACE)) == Ok(1) && !watched[0].revents().is_empty()
}
