//! Linux namespaces, and the capabilities that come with them.

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, UnshareFlags};

use super::check;

/// The namespaces that an init is born in. It makes the others itself, while the launcher works.
pub(super) const OUTER_NAMESPACES: c_int = libc::CLONE_NEWUSER | libc::CLONE_NEWPID;

/// What the init needs within its user namespace. Overlayfs acts with those for files.
const INIT_CAPABILITIES: CapabilitySet = CapabilitySet::SYS_ADMIN
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::NET_ADMIN)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::CHOWN);

/// The caller's user and group, to be the only ones of a new user namespace.
pub(crate) struct Identity {
    user_map: String,
    group_map: String,
}

impl Identity {
    pub(crate) fn of_caller() -> Self {
        let user = rustix::process::geteuid().as_raw();
        let group = rustix::process::getegid().as_raw();
        Self { user_map: format!("{user} {user} 1"), group_map: format!("{group} {group} 1") }
    }

    /// Called in the new namespace. Allocates nothing.
    pub(crate) fn assume(&self) -> io::Result<()> {
        let write = |path: &CStr, text: &str| {
            let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, text.as_bytes())
        };
        write(c"/proc/self/setgroups", "deny")?;
        write(c"/proc/self/gid_map", &self.group_map)?;
        write(c"/proc/self/uid_map", &self.user_map)?;
        Ok(())
    }
}

/// `exec` drops the capabilities of any user but root, unless they are ambient.
pub(super) fn keep_capabilities_across_exec() -> io::Result<()> {
    let mut sets = rustix::thread::capabilities(None)?;
    sets.inheritable = INIT_CAPABILITIES;
    rustix::thread::set_capabilities(None, sets)?;
    for capability in INIT_CAPABILITIES {
        rustix::thread::configure_capability_in_ambient_set(capability, true)?;
    }
    Ok(())
}

/// Forks a single-threaded process into new user and PID namespaces.
pub(crate) fn fork_into_namespaces() -> io::Result<Option<Pid>> {
    // SAFETY: with no stack, `clone` is `fork`. The caller has one thread, so no lock is held.
    // The C library's record of the thread's id goes stale, and the init never signals a thread.
    match unsafe { libc::syscall(libc::SYS_clone, OUTER_NAMESPACES | libc::SIGCHLD, 0, 0, 0, 0) } {
        0 => Ok(None),
        pid => super::process::started(pid as libc::pid_t).map(Some),
    }
}

/// Moves this thread into new namespaces.
pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table could invalidate descriptors.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Brings up the loopback device of the socket's network namespace.
pub(crate) fn raise_loopback(socket: impl AsFd) -> io::Result<()> {
    configure(socket, "lo", libc::SIOCSIFFLAGS as _, |request| {
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as _;
    })
}

pub(crate) fn add_loopback_address(
    socket: impl AsFd,
    address: std::net::Ipv4Addr,
) -> io::Result<()> {
    // As in `sockaddr_in`, the address follows two bytes of port.
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as _));
    configure(socket, "lo:1", libc::SIOCSIFADDR as _, |request| {
        request.ifr_ifru.ifru_addr = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data };
    })
}

fn configure(
    socket: impl AsFd,
    device: &str,
    operation: libc::Ioctl,
    fill: impl FnOnce(&mut libc::ifreq),
) -> io::Result<()> {
    // SAFETY: zero is a valid `ifreq`, and the kernel only reads it.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(device.bytes()).for_each(|(to, byte)| *to = byte as _);
        fill(&mut request);
        check(libc::ioctl(socket.as_fd().as_raw_fd(), operation, &raw const request)).map(drop)
    }
}

/// The network namespace that a socket belongs to.
pub(crate) fn network_namespace_of(socket: impl AsFd) -> io::Result<OwnedFd> {
    const SIOCGSKNS: libc::Ioctl = 0x894C;
    // SAFETY: the request takes no argument, and returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::ioctl(socket.as_fd().as_raw_fd(), SIOCGSKNS))?)) }
}

/// Adds attributes to a mount and, if `recursive`, to every mount under it.
pub(crate) fn restrict_mount(
    mount: impl AsFd,
    attributes: rustix::mount::MountAttrFlags,
    recursive: bool,
) -> io::Result<()> {
    let attr_set = attributes.bits().into();
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (mount, size) = (mount.as_fd().as_raw_fd(), size_of_val(&change));
    // SAFETY: the kernel only reads the path and the structure, whose size it is given.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &raw const change, size)
    })
    .map(drop)
}
