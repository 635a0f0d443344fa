//! Thin wrappers over the kernel. This is the only module that may hold unsafe code.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
pub(crate) mod broker;
#[cfg(target_os = "linux")]
pub(crate) mod confine;
#[cfg(target_os = "macos")]
pub(crate) mod darwin;
pub(crate) mod entry;
pub(crate) mod files;
#[cfg(target_os = "linux")]
pub(crate) mod lookup;
#[cfg(target_os = "linux")]
pub(crate) mod namespace;
#[cfg(target_os = "linux")]
pub(crate) mod notify;
#[cfg(target_os = "linux")]
pub(crate) mod open_sockets;
pub(crate) mod probe;
pub(crate) mod process;
pub(crate) mod readiness;
pub(crate) mod release;
pub(crate) mod signals;
pub(crate) mod spawn;

/// Turns the C convention, -1 and `errno`, into a result.
fn check<T: PartialEq + From<i8>>(result: T) -> std::io::Result<T> {
    if result == T::from(-1) { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}

/// An error as a system call can answer it.
#[cfg(target_os = "linux")]
pub(crate) fn errno(error: std::io::Error) -> rustix::io::Errno {
    rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::IO)
}
