//! Those of Linux.

use std::io;

use libc::*;
use rustix::process::Pid;

use super::check;

/// A system call with arguments that the kernel rejects. A filter rejects it sooner, with another
/// `errno`, which is how the two are told apart.
pub(crate) struct Call {
    pub id: &'static str,
    pub meaning: &'static str,
    number: c_long,
    arguments: [c_long; 3],
    /// What a filter answers.
    refusals: &'static [c_int],
}

const fn unknown(id: &'static str, meaning: &'static str, number: c_long, first: c_long) -> Call {
    Call { id, meaning, number, arguments: [first, 0, 0], refusals: &[ENOSYS] }
}

/// Neither call takes a new user namespace together with the other flag.
const fn user_namespace(
    id: &'static str,
    meaning: &'static str,
    number: c_long,
    with: c_int,
) -> Call {
    Call { refusals: &[EPERM], ..unknown(id, meaning, number, (CLONE_NEWUSER | with) as c_long) }
}

/// There is no descriptor -1.
const fn terminal(id: &'static str, meaning: &'static str, request: c_long) -> Call {
    Call { id, meaning, number: SYS_ioctl, arguments: [-1, request, 0], refusals: &[EPERM] }
}

/// The type has a flag that does not exist, so no module is loaded for the family.
const fn socket(
    id: &'static str,
    meaning: &'static str,
    [family, kind, protocol]: [c_int; 3],
) -> Call {
    let arguments = [family as c_long, (kind | 1 << 30) as c_long, protocol as c_long];
    Call { id, meaning, number: SYS_socket, arguments, refusals: &[EAFNOSUPPORT, EPROTONOSUPPORT] }
}

#[rustfmt::skip]
pub(crate) const CALLS: &[Call] = &[
    unknown("syscalls.mount", "mount a file system", SYS_mount, 0),
    unknown("syscalls.umount", "unmount a cover", SYS_umount2, 0),
    unknown("syscalls.open-tree", "copy a mount", SYS_open_tree, -1),
    unknown("syscalls.mount-setattr", "make a mount writable", SYS_mount_setattr, -1),
    unknown("syscalls.chroot", "change the root", SYS_chroot, 0),
    unknown("syscalls.open-by-handle", "open a file by its handle", SYS_open_by_handle_at, -1),
    unknown("syscalls.setns", "enter another namespace", SYS_setns, -1),
    unknown("syscalls.clone3", "clone with flags that no filter can read", SYS_clone3, 0),
    unknown("syscalls.pidfd-getfd", "take another process's descriptor", SYS_pidfd_getfd, -1),
    unknown("syscalls.io-uring", "use io_uring", SYS_io_uring_setup, 0),
    unknown("syscalls.bpf", "use BPF", SYS_bpf, -1),
    unknown("syscalls.perf", "open a performance event", SYS_perf_event_open, 0),
    unknown("syscalls.userfaultfd", "handle page faults", SYS_userfaultfd, -1),
    unknown("syscalls.keyctl", "use the kernel's keyring", SYS_keyctl, -1),
    unknown("syscalls.request-key", "have the kernel look for a key", SYS_request_key, 0),
    unknown("syscalls.syslog", "read the kernel's log", SYS_syslog, -1),
    unknown("syscalls.clock", "set a clock", SYS_clock_settime, 9999),
    user_namespace("syscalls.unshare-user", "unshare a user namespace", SYS_unshare, CLONE_VFORK),
    user_namespace("syscalls.clone-user", "clone into a user namespace", SYS_clone, CLONE_FS),
    socket("syscalls.packet-socket", "make a packet socket", [AF_PACKET, SOCK_RAW, 0]),
    socket("syscalls.vsock", "make a socket to the hypervisor", [AF_VSOCK, SOCK_STREAM, 0]),
    socket("syscalls.crypto-socket", "make a kernel crypto socket", [AF_ALG, SOCK_SEQPACKET, 0]),
    socket("syscalls.netfilter", "make a netfilter socket", [AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER]),
    socket("syscalls.sctp", "make an SCTP socket", [AF_INET, SOCK_STREAM, IPPROTO_SCTP]),
    socket("syscalls.sctp-by-type", "imply SCTP by a socket's type", [AF_INET, SOCK_SEQPACKET, 0]),
    terminal("terminal.type", "type into a terminal", TIOCSTI as c_long),
    // The kernel reads only the low half of a request.
    terminal("terminal.type-wide", "type into a terminal, with high bits set", TIOCSTI as c_long | 1 << 32),
    terminal("terminal.console", "drive the Linux console", TIOCLINUX as c_long),
    terminal("terminal.discipline", "load a line discipline", TIOCSETD as c_long),
];

impl Call {
    /// Succeeds if the call got as far as the kernel's own checks.
    pub(crate) fn make(&self) -> io::Result<()> {
        let ([a, b, c], zero): (_, c_long) = (self.arguments, 0);
        // SAFETY: only `CALLS` has values of this type. Every pointer in them is null, and each
        // call fails before it does anything.
        match check(unsafe { syscall(self.number, a, b, c, zero, zero, zero) }) {
            Err(error) if self.refusals.contains(&error.raw_os_error().unwrap_or(0)) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Attaches to a thread as a debugger, without stopping it, and lets go.
pub(crate) fn trace_briefly(thread: Pid) -> io::Result<()> {
    let nothing = std::ptr::null_mut::<c_void>;
    // SAFETY: this request reads and writes no memory.
    let attach =
        || check(unsafe { ptrace(PTRACE_SEIZE, thread.as_raw_pid(), nothing(), nothing()) });
    // A thread that is not stopped can be let go only by its tracer's end.
    let attached = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, attach).map(|tracer| tracer.join())
    });
    attached?.unwrap_or(Err(io::ErrorKind::Other.into())).map(drop)
}

/// A segment of System V shared memory, which goes when this is dropped or the process dies.
pub(crate) struct SharedMemory {
    pub id: c_int,
    address: *mut c_void,
}

impl SharedMemory {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the kernel picks a free address for a new segment. One that is marked as
        // removed stays for as long as it is attached.
        unsafe {
            let id = check(shmget(IPC_PRIVATE, 1, 0o600))?;
            let attached = check(shmat(id, std::ptr::null(), SHM_RDONLY) as isize);
            shmctl(id, IPC_RMID, std::ptr::null_mut());
            Ok(Self { id, address: attached? as *mut c_void })
        }
    }

    pub(crate) fn find(id: c_int) -> io::Result<()> {
        let mut status = std::mem::MaybeUninit::<shmid_ds>::uninit();
        // SAFETY: the request writes one `shmid_ds`.
        check(unsafe { shmctl(id, IPC_STAT, status.as_mut_ptr()) }).map(drop)
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the segment's memory.
        unsafe { shmdt(self.address) };
    }
}
