//! How a program that links this library becomes a jail's init: it is started again with a
//! variable set, and a constructor takes over before `main`.

use std::ffi::c_void;
use std::os::fd::{FromRawFd, OwnedFd};

/// Holds the kind of init to become.
pub(crate) const ROLE_VARIABLE: &str = "VIS_JAIL_INIT";

/// The init's end of its channel follows the standard streams.
const CHANNEL: i32 = 3;

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array.00101"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static CONSTRUCTOR: extern "C" fn() = become_init_if_asked;

extern "C" fn become_init_if_asked() {
    // SAFETY: nothing else has run that could own the descriptor, and `fcntl` shows it is open.
    let channel = || unsafe {
        (libc::fcntl(CHANNEL, libc::F_GETFD) >= 0).then(|| OwnedFd::from_raw_fd(CHANNEL))
    };
    if !runs_with_borrowed_privilege() {
        crate::role::take_if_asked(channel);
    }
}

/// A set-user-ID embedder must not start programs for whoever sets a variable.
fn runs_with_borrowed_privilege() -> bool {
    // SAFETY: neither call has preconditions.
    unsafe {
        #[cfg(target_os = "linux")]
        return libc::getauxval(libc::AT_SECURE) != 0;
        #[cfg(not(target_os = "linux"))]
        return libc::issetugid() != 0;
    }
}

/// Whether starting this process's program again would run the constructor. It would not if this
/// code came in a shared library, such as a Python extension.
pub(crate) fn is_in_main_program() -> bool {
    let image_of = |address: *const c_void| {
        // SAFETY: zero is a valid `Dl_info`, and `dladdr` never reads through the address.
        unsafe {
            let mut image: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address, &raw mut image);
            image.dli_fbase
        }
    };
    image_of((&raw const CONSTRUCTOR).cast()) == image_of(main_program())
}

#[cfg(target_os = "linux")]
fn main_program() -> *const c_void {
    // SAFETY: `getauxval` has no preconditions.
    (unsafe { libc::getauxval(libc::AT_PHDR) }) as *const c_void
}

#[cfg(not(target_os = "linux"))]
fn main_program() -> *const c_void {
    unsafe extern "C" {
        safe fn _dyld_get_image_header(index: u32) -> *const c_void;
    }
    _dyld_get_image_header(0)
}

/// In a single-threaded fork that is to be an init: erases the launcher's environment and
/// arguments from memory, and closes every descriptor but the channel.
#[cfg(target_os = "linux")]
pub(crate) fn forget_launcher(channel: &OwnedFd) -> std::io::Result<()> {
    use std::ffi::{CStr, c_char};
    use std::os::fd::AsRawFd;

    unsafe extern "C" {
        static environ: *const *mut c_char;
        static program_invocation_name: *mut c_char;
    }
    let null = super::files::open_null()?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    drop(null);
    let (kept, arguments) = (channel.as_raw_fd(), std::env::args_os().len());
    // SAFETY: there is one thread, and it never returns to the code that owns the descriptors or
    // reads these strings. The kernel lays the arguments out one after another, and writable.
    unsafe {
        if kept > CHANNEL {
            super::check(libc::syscall(libc::SYS_close_range, CHANNEL, kept - 1, 0))?;
        }
        super::check(libc::syscall(libc::SYS_close_range, kept + 1, i32::MAX, 0))?;
        let erase = |text: *mut c_char| {
            let length = CStr::from_ptr(text).count_bytes();
            text.write_bytes(0, length);
            text.add(length + 1)
        };
        let mut variable = environ;
        while !variable.is_null() && !(*variable).is_null() {
            erase(*variable);
            variable = variable.add(1);
        }
        let second = program_invocation_name.add(libc::strlen(program_invocation_name) + 1);
        (1..arguments).fold(second, |argument, _| erase(argument));
    }
    Ok(())
}
