//! The parts of seccomp and Landlock that their crates do not offer.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use seccompiler::sock_filter;

use super::check;

/// Installs a filter on this thread, and gives the descriptor that its notifications come to.
pub(crate) fn install_filter(program: &[sock_filter], more: libc::c_ulong) -> io::Result<OwnedFd> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    // Without `SPEC_ALLOW`, some kernels slow filtered programs down to protect them from their
    // own code, which is not the boundary here.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: seccompiler's instruction has the kernel's layout, and the kernel copies the
    // program. With these flags the result is a new descriptor.
    unsafe {
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        let listener =
            check(libc::syscall(libc::SYS_seccomp, mode, flags | more, &raw const program))?;
        Ok(OwnedFd::from_raw_fd(listener as _))
    }
}

/// The version of Landlock that the kernel offers.
pub(crate) fn landlock_version() -> io::Result<i32> {
    const ASK_VERSION: u32 = 1;
    let no_ruleset = std::ptr::null::<u8>();
    // SAFETY: with this flag the kernel reads nothing.
    check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, no_ruleset, 0, ASK_VERSION) })
        .map(|version| version as i32)
}
