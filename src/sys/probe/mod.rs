//! The raw calls of the security harness. None changes anything, even for root with no jail.

use std::io;

use super::check;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub(crate) use linux::{CALLS, SharedMemory, trace_briefly};

/// The start of the file that is open under this number, if one is.
pub(crate) fn peek(descriptor: i32) -> io::Result<[u8; 64]> {
    let mut start = [0; 64];
    // SAFETY: the buffer has that size, and `pread` leaves any descriptor as it was.
    check(unsafe { libc::pread(descriptor, start.as_mut_ptr().cast(), start.len(), 0) })?;
    Ok(start)
}
