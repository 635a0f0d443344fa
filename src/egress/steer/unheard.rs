//! What a program has yet to hear of its non-blocking `connect` calls.
//!
//! A signal can interrupt one while it is held, which never happens outside, and even as its reply
//! is delivered. The call is then made again, and must read as the first: libuv gives up on `EALREADY`.
//! Ruby makes it again to learn how it went, and must not start another.

use std::collections::{HashSet, VecDeque};
use std::sync::Mutex;

use rustix::io::Errno;

use crate::sync::lock;

/// Most programs close a socket that has failed, and never ask.
const MOST_FAILURES: usize = 1024;

/// Sockets, by cookie.
#[derive(Default)]
pub(super) struct Unheard {
    parked: Mutex<HashSet<u64>>,
    failed: Mutex<VecDeque<(u64, Errno)>>,
}

impl Unheard {
    pub fn add(&self, socket: u64) {
        lock(&self.parked).insert(socket);
    }

    pub fn forget(&self, socket: u64) {
        lock(&self.parked).remove(&socket);
    }

    pub fn has(&self, socket: u64) -> bool {
        lock(&self.parked).contains(&socket)
    }

    pub fn note_failure(&self, socket: u64, errno: Errno) {
        let mut failed = lock(&self.failed);
        failed.truncate(MOST_FAILURES - 1);
        failed.push_front((socket, errno));
    }

    pub fn take_failure(&self, socket: u64) -> Option<Errno> {
        let mut failed = lock(&self.failed);
        let at = failed.iter().position(|(known, _)| *known == socket)?;
        failed.remove(at).map(|(_, errno)| errno)
    }
}
