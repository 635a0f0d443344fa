//! Non-blocking `connect` calls whose sockets are parked.
//!
//! A signal can interrupt one while it is held, which never happens outside, and even as its reply
//! is delivered. The call is then made again, and must read as the first: libuv gives up on `EALREADY`.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::sync::lock;

/// Their sockets, by cookie.
#[derive(Default)]
pub(super) struct Unheard(Mutex<HashSet<u64>>);

impl Unheard {
    pub fn add(&self, socket: u64) {
        lock(&self.0).insert(socket);
    }

    pub fn forget(&self, socket: u64) {
        lock(&self.0).remove(&socket);
    }

    pub fn has(&self, socket: u64) -> bool {
        lock(&self.0).contains(&socket)
    }
}
