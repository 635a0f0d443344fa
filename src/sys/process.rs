//! Forking, waiting, signalling and exiting.

use std::ffi::c_int;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, WaitOptions};

use super::check;

/// Turns the result of `fork` or `clone`, as the parent sees it, into the child's PID.
pub(super) fn started(result: libc::pid_t) -> io::Result<Pid> {
    Pid::from_raw(check(result)?).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Forks, and gives the parent the child's PID.
///
/// For the init and for single-threaded processes only. The C library keeps its allocator usable
/// in the child, and the init's other thread holds no other lock.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: see above.
    match unsafe { libc::fork() } {
        0 => Ok(None),
        pid => started(pid).map(Some),
    }
}

/// Exits without running the handlers of the program that this process was copied from.
pub(crate) fn exit_now(status: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

pub(crate) fn wait_for(pid: Pid) -> io::Result<ExitStatus> {
    let wait = || rustix::process::waitpid(Some(pid), WaitOptions::empty());
    let (_, status) = rustix::io::retry_on_intr(wait)?.ok_or(io::ErrorKind::NotFound)?;
    Ok(ExitStatus::from_raw(status.as_raw()))
}

/// `kill(2)`, with any signal number. A target that has gone is no error.
pub(crate) fn kill(target: libc::pid_t, signal: c_int) {
    #[cfg(target_os = "linux")]
    if let Some(&[first, second]) = KILL_PASS.get() {
        // SAFETY: `kill` touches no memory, and the kernel ignores further arguments.
        unsafe { libc::syscall(libc::SYS_kill, target, signal, first, second) };
        return;
    }
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(target, signal) };
}

#[cfg(target_os = "linux")]
static KILL_PASS: std::sync::OnceLock<[u32; 2]> = std::sync::OnceLock::new();

/// Makes a secret that [`kill`] passes in its unused arguments from now on. By it, a seccomp filter
/// tells this process from the programs that it starts, which can read neither it nor the filter.
#[cfg(target_os = "linux")]
pub(crate) fn make_kill_pass() -> io::Result<[u32; 2]> {
    let mut random = [[0; 4]; 2];
    rustix::rand::getrandom(random.as_flattened_mut(), rustix::rand::GetRandomFlags::empty())?;
    Ok(*KILL_PASS.get_or_init(|| random.map(u32::from_ne_bytes)))
}

/// Has `exec` close every descriptor from `first` up.
#[cfg(target_os = "linux")]
pub(super) fn close_on_exec_from(first: c_int) -> io::Result<()> {
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: only sets a flag on descriptors.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, c_int::MAX, flags) }).map(drop)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn close_on_exec_from(first: c_int) -> io::Result<()> {
    // SAFETY: only sets a flag on descriptors.
    unsafe {
        for descriptor in first..super::darwin::descriptor_bound() {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        }
    }
    Ok(())
}

/// Whether it is safe to carry on in a fork of this process.
#[cfg(target_os = "linux")]
pub(crate) fn has_one_thread() -> bool {
    // The folder has a link for each thread, besides the usual two.
    rustix::fs::stat("/proc/self/task").is_ok_and(|tasks| tasks.st_nlink == 3)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn has_one_thread() -> bool {
    unsafe extern "C" {
        safe fn pthread_is_threaded_np() -> c_int;
    }
    pthread_is_threaded_np() == 0
}

/// Chooses the processors of a thread that may not have run yet. An empty set changes nothing.
#[cfg(target_os = "linux")]
pub(crate) fn set_affinity(
    thread: &std::thread::JoinHandle<()>,
    processors: &rustix::thread::CpuSet,
) {
    use std::os::unix::thread::JoinHandleExt;
    // SAFETY: zero is an empty set, which has room for every processor that rustix's has. The
    // handle keeps the thread's record alive.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        let chosen = (0..libc::CPU_SETSIZE as usize).filter(|&number| processors.is_set(number));
        chosen.for_each(|number| libc::CPU_SET(number, &mut set));
        libc::pthread_setaffinity_np(thread.as_pthread_t() as _, size_of_val(&set), &raw const set);
    }
}
