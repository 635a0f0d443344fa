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

/// Has a socket count as readable only with this many bytes waiting, or at its end.
#[cfg(target_os = "linux")]
pub(crate) fn set_low_water_mark(socket: impl AsFd, bytes: libc::c_int) -> io::Result<()> {
    let socket = std::os::fd::AsRawFd::as_raw_fd(&socket.as_fd());
    let (value, size) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
    // SAFETY: the kernel reads one integer.
    super::check(unsafe {
        libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size)
    })
    .map(drop)
}
