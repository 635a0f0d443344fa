//! Seccomp notifications: a jailed thread waits in a system call until the launcher answers.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::check;

const SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP: libc::c_ulong = 1;

/// The listening end of a seccomp filter.
pub(crate) struct Notifications(OwnedFd);

/// A system call that waits for its answer.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    id: u64,
    pub thread: i32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

#[derive(Clone, Copy)]
pub(crate) enum Reply {
    /// The kernel runs the call, reading its arguments afresh. This is never a security decision.
    Continue,
    Return(Result<(), Errno>),
    Value(i64),
}

/// Which number a descriptor gets in the caller.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Lowest,
    /// The call returns it at once.
    LowestAsResult,
    Replacing(i32),
}

impl Notifications {
    pub(crate) fn new(listener: OwnedFd) -> Self {
        let (request, flags) =
            (libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
        // SAFETY: this request takes its flags by value. Before Linux 6.6 it fails, which only
        // makes each round trip slower.
        unsafe { libc::ioctl(listener.as_raw_fd(), request, flags) };
        Self(listener)
    }

    /// Blocks unless the descriptor is readable. Fails if the caller was interrupted meanwhile.
    pub(crate) fn receive(&self) -> io::Result<Call> {
        // SAFETY: the struct holds only integers, and the kernel requires it to be zeroed.
        let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) }?;
        let libc::seccomp_notif { id, pid, data, .. } = notification;
        Ok(Call { id, thread: pid as i32, number: data.nr.into(), arguments: data.args })
    }

    /// Says whether the caller was still waiting.
    pub(crate) fn reply(&self, call: &Call, reply: Reply) -> bool {
        let (val, error, flags) = match reply {
            Reply::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Return(result) => (0, result.err().map_or(0, |errno| -errno.raw_os_error()), 0),
            Reply::Value(value) => (value, 0, 0),
        };
        let mut response = libc::seccomp_notif_resp { id: call.id, val, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }.is_ok()
    }

    /// Duplicates the descriptor that is the call's first argument.
    pub(crate) fn descriptor(&self, call: &Call) -> io::Result<OwnedFd> {
        let process = open_thread(call.thread)?;
        // A call that still waits proves that the thread's id had not been reused.
        if !self.is_waiting(call) {
            return Err(Errno::SRCH.into());
        }
        Ok(pidfd_getfd(process, call.arguments[0] as i32, PidfdGetfdFlags::empty())?)
    }

    pub(crate) fn is_waiting(&self, call: &Call) -> bool {
        let mut id = call.id;
        // SAFETY: the request reads one `u64`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    /// Gives the caller a descriptor for a file, and says which.
    pub(crate) fn give(
        &self,
        call: &Call,
        file: impl AsFd,
        close_on_exec: bool,
        place: Place,
    ) -> Result<i32, Errno> {
        let (flags, number) = match place {
            Place::Lowest => (0, 0),
            Place::LowestAsResult => (libc::SECCOMP_ADDFD_FLAG_SEND, 0),
            Place::Replacing(number) => (libc::SECCOMP_ADDFD_FLAG_SETFD, number),
        };
        let mut request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: flags as u32,
            srcfd: file.as_fd().as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        let given = unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) };
        given.map_err(super::errno)
    }

    /// # Safety
    /// `T` must be the type that the request reads or writes.
    unsafe fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<i32> {
        // SAFETY: the pointer is valid for a `T`, which is all that the request touches.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }
}

impl AsFd for Notifications {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Copies from a waiting thread's memory, which its other threads can still change.
pub(crate) fn read_memory(thread: i32, address: u64, into: &mut [u8]) -> io::Result<usize> {
    let remote = [RemoteIoVec { base: address as usize, len: into.len() }];
    let thread = nix::unistd::Pid::from_raw(thread);
    Ok(process_vm_readv(thread, &mut [IoSliceMut::new(into)], &remote)?)
}

pub(crate) fn write_memory(thread: i32, address: u64, bytes: &[u8]) -> io::Result<usize> {
    let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
    Ok(process_vm_writev(nix::unistd::Pid::from_raw(thread), &[IoSlice::new(bytes)], &remote)?)
}

fn open_thread(thread: i32) -> io::Result<OwnedFd> {
    let pid = |id| Pid::from_raw(id).ok_or(Errno::SRCH);
    match pidfd_open(pid(thread)?, PidfdFlags::from_bits_retain(libc::PIDFD_THREAD)) {
        // Before Linux 6.9, only a thread group's leader has a pidfd.
        Err(Errno::INVAL) => {
            let status = std::fs::read(format!("/proc/{thread}/status"))?;
            let status = String::from_utf8_lossy(&status);
            let leader =
                status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
            Ok(pidfd_open(pid(leader.unwrap_or(0))?, PidfdFlags::empty())?)
        }
        opened => Ok(opened?),
    }
}

/// Makes a socket drop every packet without an answer.
pub(crate) fn drop_every_packet(socket: impl AsFd) -> io::Result<()> {
    let mut keep_nothing =
        libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
    let program = libc::sock_fprog { len: 1, filter: &raw mut keep_nothing };
    let (socket, size) = (socket.as_fd().as_raw_fd(), size_of_val(&program) as libc::socklen_t);
    let program = (&raw const program).cast();
    // SAFETY: the program and its one instruction outlive the call, which copies them.
    check(unsafe {
        libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program, size)
    })
    .map(drop)
}
