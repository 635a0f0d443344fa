//! A jail's network namespace. It has only loopback, so all that leaves goes through the launcher.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::egress::{PROXY, RESOLVER, stop_pacing};
use crate::layer::Layer;
use crate::sys::namespace::{add_loopback_address, network_namespace_of, raise_loopback, unshare};

/// Moves this thread into a new network, and then does as [`adopt`].
pub(super) fn make() -> io::Result<[OwnedFd; 2]> {
    let mut namespaces = UnshareFlags::NEWNET | UnshareFlags::NEWUTS;
    namespaces.set(UnshareFlags::NEWIPC, !Layer::IpcNamespace.is_missing());
    if Layer::NetworkNamespace.is_missing() {
        // An earlier jail may still be letting go of the port.
        let proxy = socket(AddressFamily::INET, SocketType::STREAM)?;
        rustix::net::sockopt::set_socket_reuseport(&proxy, true)?;
        return unshare(namespaces - UnshareFlags::NEWNET).and_then(|()| open_doors(proxy));
    }
    unshare(namespaces)?;
    let proxy = socket(AddressFamily::INET, SocketType::STREAM)?;
    raise_loopback(&proxy)?;
    open_doors(proxy)
}

/// Gives the proxy's and the resolver's sockets, which are ready before any command exists.
pub(super) fn adopt() -> io::Result<[OwnedFd; 2]> {
    open_doors(socket(AddressFamily::INET, SocketType::STREAM)?)
}

fn open_doors(proxy: OwnedFd) -> io::Result<[OwnedFd; 2]> {
    // glibc looks up no IPv4 names for some callers while 127.0.0.1 is the only address.
    let _ = add_loopback_address(&proxy, Ipv4Addr::new(127, 0, 0, 2));
    stop_pacing(&proxy);
    rustix::net::bind(&proxy, &PROXY)?;
    rustix::net::listen(&proxy, i32::MAX)?;

    // With no capability for a low port, the launcher steers lookups to another.
    let resolver = socket(AddressFamily::INET, SocketType::DGRAM)?;
    rustix::net::bind(&resolver, &RESOLVER)
        .or_else(|_| rustix::net::bind(&resolver, &SocketAddrV4::new(*RESOLVER.ip(), 0)))?;
    Ok([proxy, resolver])
}

/// Moves this thread into the network that a socket belongs to.
pub(super) fn enter(socket: impl AsFd) -> io::Result<()> {
    let network = network_namespace_of(socket)?;
    Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
}

pub(super) fn socket(family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?)
}
