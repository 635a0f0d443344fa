//! Registering a descriptor with tokio.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Watches a duplicate of the descriptor, and leaves its blocking mode as it is.
pub(crate) fn watch(source: impl AsFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    let owned = source.as_fd().try_clone_to_owned()?;
    // SAFETY: an owned descriptor stays open, and the same, for as long as the result holds it.
    Ok(unsafe { AsyncFd::register_with_interest(owned, interest) }?)
}
