//! Ends the jail from the supervisor, in case the init is killed.
//!
//! Removing files needs the broker, which dies with the init. So this is a thread that is started
//! before the supervisor's own takes on the filter. It reads nothing, from a command or anyone else.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, poll};

use crate::process::channel::Channel;
use crate::process::tree;
use crate::sys::process::exit_now;

pub(super) struct Heir {
    init: Arc<Channel>,
    thread: JoinHandle<()>,
}

impl Heir {
    /// `estate` is dropped once the commands have gone.
    pub(super) fn start(init: Arc<Channel>, estate: impl Send + 'static) -> io::Result<Self> {
        let watched = init.clone();
        let wait = move || {
            while poll(&mut [PollFd::new(&*watched, PollFlags::RDHUP)], None).is_err() {}
            tree::end_all();
            drop(estate);
            // The other thread may have started a command meanwhile.
            tree::end_all();
            exit_now(0)
        };
        Ok(Self { init, thread: std::thread::Builder::new().spawn(wait)? })
    }

    /// The launcher has gone, and the init may have been killed along with it.
    pub(super) fn end_jail(self) {
        self.init.close();
        let _ = self.thread.join();
    }
}
