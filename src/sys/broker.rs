//! Calls that the broker makes for commands, and that rustix does not offer.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::{Errno, Result};

fn check<T: PartialEq + From<i8>>(result: T) -> Result<T> {
    super::check(result).map_err(super::errno)
}

/// For options whose value holds no pointer.
fn set_option(socket: impl AsFd, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
    let (socket, size) = (socket.as_fd().as_raw_fd(), value.len() as libc::socklen_t);
    // SAFETY: the kernel reads `size` bytes.
    check(unsafe { libc::setsockopt(socket, level, name, value.as_ptr().cast(), size) }).map(drop)
}

/// Makes a socket send and receive through the loopback device alone.
pub(crate) fn bind_to_loopback_device(socket: impl AsFd) -> Result<()> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, b"lo\0")
}

/// Makes a TCP socket drop the packets that have less. An IPv6 one may get either kind.
pub(crate) fn set_least_time_to_live(socket: impl AsFd, is_ipv6: bool, least: u8) -> Result<()> {
    let least = c_int::from(least).to_ne_bytes();
    if is_ipv6 {
        set_option(&socket, libc::IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT, &least)?;
    }
    set_option(socket, libc::IPPROTO_IP, libc::IP_MINTTL, &least)
}

/// `pidfd_send_signal`, with any signal number, zero too.
pub(crate) fn signal(process: impl AsFd, signal: c_int) -> Result<()> {
    let (process, no_details) = (process.as_fd().as_raw_fd(), std::ptr::null::<u8>());
    // SAFETY: with no details, the call touches no memory.
    check(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, process, signal, no_details, 0) })
        .map(drop)
}

/// The kinds of System V object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum IpcKind {
    Memory,
    Semaphores,
    Queue,
}

impl IpcKind {
    /// Makes one with no key, and gives its id.
    pub(crate) fn make(self, size: u64, flags: c_int) -> Result<c_int> {
        // SAFETY: none of these calls touches memory.
        check(unsafe {
            match self {
                Self::Memory => libc::shmget(libc::IPC_PRIVATE, size as usize, flags),
                Self::Semaphores => libc::semget(libc::IPC_PRIVATE, size as c_int, flags),
                Self::Queue => libc::msgget(libc::IPC_PRIVATE, flags),
            }
        })
    }

    pub(crate) fn remove(self, id: c_int) -> Result<()> {
        self.control(id, libc::IPC_RMID, &[])
    }

    pub(crate) fn exists(self, id: c_int) -> bool {
        !matches!(self.control(id, libc::IPC_STAT, &[]), Err(Errno::INVAL | Errno::IDRM))
    }

    /// The size of its status, which starts with an `ipc_perm`.
    pub(crate) fn status_size(self) -> usize {
        match self {
            Self::Memory => size_of::<libc::shmid_ds>(),
            Self::Semaphores => size_of::<libc::semid_ds>(),
            Self::Queue => size_of::<libc::msqid_ds>(),
        }
    }

    pub(crate) fn set(self, id: c_int, status: &[u8]) -> Result<()> {
        self.control(id, libc::IPC_SET, status)
    }

    /// Whether a control command is about the object with its id. Others list the host's.
    pub(crate) fn names_one_object(self, command: c_int) -> bool {
        command == libc::IPC_STAT
            || self == Self::Semaphores && (libc::GETPID..=libc::SETALL).contains(&command)
    }

    fn control(self, id: c_int, command: c_int, given: &[u8]) -> Result<()> {
        let mut status = [0_u8; 256];
        status[..given.len()].copy_from_slice(given);
        let status = status.as_mut_ptr();
        // SAFETY: the commands used here touch at most a status, which is smaller than this.
        check(unsafe {
            match self {
                Self::Memory => libc::shmctl(id, command, status.cast()),
                Self::Semaphores => libc::semctl(id, 0, command, status),
                Self::Queue => libc::msgctl(id, command, status.cast()),
            }
        })
        .map(drop)
    }
}
