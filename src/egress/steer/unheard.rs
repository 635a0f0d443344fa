//! Non-blocking `connect` calls that have started a connection, and have not been told so.
//!
//! A signal can interrupt one while it is held, which never happens outside. The program or the
//! kernel then makes it again, and that must read as the first call: libuv gives up on `EALREADY`.

use std::collections::VecDeque;
use std::sync::Mutex;

use rustix::io::Errno;

use crate::sync::lock;
use crate::sys::notify::{Call, Notifications, Reply};

/// An interrupted call that is never made again stays listed until newer ones push it out.
const MOST: usize = 4096;

/// Their sockets, by cookie.
#[derive(Default)]
pub(super) struct Unheard(Mutex<VecDeque<u64>>);

impl Unheard {
    pub fn add(&self, socket: u64) {
        let mut sockets = lock(&self.0);
        if sockets.len() == MOST {
            sockets.pop_front();
        }
        sockets.push_back(socket);
    }

    pub fn forget(&self, socket: u64) {
        lock(&self.0).retain(|other| *other != socket);
    }

    /// Answers `EINPROGRESS` if the socket is listed, and says whether it was.
    pub fn tell(&self, socket: u64, call: &Call, notifications: &Notifications) -> bool {
        // The lock keeps the program's next call from finding the socket still listed.
        let mut sockets = lock(&self.0);
        let Some(index) = sockets.iter().position(|other| *other == socket) else { return false };
        if notifications.reply(call, Reply::Return(Err(Errno::INPROGRESS))) {
            sockets.remove(index);
        }
        true
    }
}
