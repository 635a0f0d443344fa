//! Reading the failure of a name lookup.

use std::ffi::CStr;
use std::io;

/// Whether asking again may help. Rust keeps only the C library's words for the error.
pub(crate) fn is_temporary(failure: &io::Error) -> bool {
    // SAFETY: the result is a constant string.
    let try_again = unsafe { CStr::from_ptr(libc::gai_strerror(libc::EAI_AGAIN)) };
    failure.kind() == io::ErrorKind::TimedOut
        || failure.to_string().ends_with(&*try_again.to_string_lossy())
}
