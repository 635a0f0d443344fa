//! What macOS says about processes.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use rustix::process::Pid;

/// From `<sys/proc_info.h>`.
const ALL_PIDS: u32 = 1;
const CHILDREN_OF: u32 = 6;
/// `SANDBOX_FILTER_GLOBAL_NAME`.
const BY_GLOBAL_NAME: c_int = 2;

unsafe extern "C" {
    safe static SANDBOX_CHECK_NO_REPORT: c_int;
    /// Gives 0 if the operation is allowed, 1 if it is denied, and -1 on an error.
    fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
}

pub(crate) fn processes() -> Vec<Pid> {
    list(ALL_PIDS, 0)
}

pub(crate) fn children(parent: Pid) -> Vec<Pid> {
    list(CHILDREN_OF, parent.as_raw_pid().cast_unsigned())
}

fn list(kind: u32, of: u32) -> Vec<Pid> {
    let mut pids: Vec<libc::pid_t> = vec![0; 1024];
    loop {
        let room = size_of_val(&pids[..]) as c_int;
        // SAFETY: the buffer has that many bytes.
        let used = unsafe { libc::proc_listpids(kind, of, pids.as_mut_ptr().cast(), room) };
        if used < room {
            pids.truncate(used.max(0) as usize / size_of::<libc::pid_t>());
            return pids.into_iter().filter_map(Pid::from_raw).collect();
        }
        pids.resize(pids.len() * 2, 0);
    }
}

/// Whether a process's sandbox, if it has one, lets it look up a Mach service.
pub(crate) fn may_look_up(pid: Pid, service: &CStr) -> Option<bool> {
    let (pid, filter) = (pid.as_raw_pid(), BY_GLOBAL_NAME | SANDBOX_CHECK_NO_REPORT);
    // SAFETY: this filter takes one string, and both strings outlive the call.
    let answer = unsafe { sandbox_check(pid, c"mach-lookup".as_ptr(), filter, service.as_ptr()) };
    (answer >= 0).then_some(answer == 0)
}

pub(crate) fn threads(pid: Pid) -> Option<u64> {
    let mut task = MaybeUninit::<libc::proc_taskinfo>::zeroed();
    let (pid, size) = (pid.as_raw_pid(), size_of_val(&task) as c_int);
    // SAFETY: the buffer has that size, and zero is valid for each of its fields.
    unsafe {
        let used =
            libc::proc_pidinfo(pid, libc::PROC_PIDTASKINFO, 0, task.as_mut_ptr().cast(), size);
        (used == size).then(|| task.assume_init().pti_threadnum as u64)
    }
}

/// The bytes that a process is charged for. Compressed pages count, and shared clean ones do not.
pub(crate) fn footprint(pid: Pid) -> Option<u64> {
    let mut usage = MaybeUninit::<libc::rusage_info_v0>::zeroed();
    // SAFETY: the buffer is the structure of that version, and zero is valid for each field.
    unsafe {
        let to = usage.as_mut_ptr().cast();
        let result = libc::proc_pid_rusage(pid.as_raw_pid(), libc::RUSAGE_INFO_V0, to);
        (result == 0).then(|| usage.assume_init().ri_phys_footprint)
    }
}

/// A number above every open descriptor. The limit may be in the hundreds of thousands.
pub(super) fn descriptor_bound() -> c_int {
    let nowhere = std::ptr::null_mut::<c_void>();
    // SAFETY: with no buffer, the call only gives the size that the whole table would need.
    unsafe {
        match libc::proc_pidinfo(libc::getpid(), libc::PROC_PIDLISTFDS, 0, nowhere, 0) {
            ..=0 => libc::getdtablesize(),
            bytes => bytes / libc::PROC_PIDLISTFD_SIZE,
        }
    }
}
