//! The command's entry point. It belongs to the binary, and not to the library.
//!
//! Rust's own start-up reads `/proc/self/maps` and gives every thread a signal stack, only to word
//! a stack overflow nicely. That is a twentieth of a launch, so this does just the rest of its job.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::process::ExitCode;

// Loading the shared unwinder costs as much again.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

/// The status of a Rust program that panicked.
const PANICKED: c_int = 101;

#[unsafe(no_mangle)]
extern "C" fn main(_: c_int, _: *const *const c_char) -> c_int {
    // SAFETY: there is one thread, and nothing owns a descriptor or a signal yet.
    unsafe {
        // A closed standard stream must not be mistaken for the next file that is opened.
        for stream in 0..3 {
            if libc::fcntl(stream, libc::F_GETFD) == -1 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
            }
        }
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        // If it is ignored, no child can be waited for.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        // A mask such as 177 would lock vis-jail out of the folders that it makes.
        libc::umask(libc::umask(0o077) & 0o077);
        // Each further arena costs time to map, and memory while the jail idles.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    let number = |code| (0..=u8::MAX).find(|&number| ExitCode::from(number) == code);
    let status = std::panic::catch_unwind(crate::main).ok().and_then(number);
    std::process::exit(status.map_or(PANICKED, c_int::from))
}
