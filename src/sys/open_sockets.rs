//! Knows whether any of some sockets is still open, without keeping one open as a copy would.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::event::epoll;
use rustix::io::Result;

/// An epoll set, which forgets a socket when it closes.
pub(crate) struct OpenSockets(OwnedFd);

impl OpenSockets {
    pub(crate) fn new() -> Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC).map(Self)
    }

    pub(crate) fn add(&self, socket: impl AsFd) -> Result<()> {
        epoll::add(&self.0, socket, epoll::EventData::new_u64(0), epoll::EventFlags::empty())
    }

    pub(crate) fn any(&self) -> bool {
        let listing = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", self.0.as_raw_fd()));
        listing.map_or(true, |listing| listing.contains("tfd:"))
    }
}
