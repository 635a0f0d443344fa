//! Keeps a program's own socket in the middle of connecting until the gate has an answer.
//!
//! The socket is pointed at a port that drops every packet, so the program sees an ordinary
//! connection in progress: it can poll it, time it out or close it. Once the target is reached,
//! the launcher connects back from that very address, and TCP's simultaneous open joins the two.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketType};
use tokio::net::{TcpSocket, TcpStream};

use super::JailSockets;
use super::unheard::Unheard;
use crate::egress::dial::in_time;
use crate::sys::notify::drop_every_packet;

pub(super) struct Parking {
    sockets: Arc<dyn JailSockets>,
    _silent: OwnedFd,
    port: u16,
    parked: AtomicU32,
    pub unheard: Unheard,
}

/// A duplicate of the program's socket, waiting for its peer.
pub(super) struct Parked {
    socket: OwnedFd,
    peer: SocketAddrV4,
    /// Whether `connect` returns before the connection is made.
    pub nonblocking: bool,
}

impl Parking {
    pub fn new(sockets: Arc<dyn JailSockets>) -> io::Result<Self> {
        let silent = sockets.socket(AddressFamily::INET, SocketType::STREAM)?;
        drop_every_packet(&silent)?;
        sockopt::set_socket_reuseport(&silent, true)?;
        net::bind(&silent, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0))?;
        net::listen(&silent, 1)?;
        let port = local_address(&silent)?.port();
        Ok(Self {
            sockets,
            _silent: silent,
            port,
            parked: AtomicU32::new(0),
            unheard: Unheard::default(),
        })
    }

    /// The error is what `connect` gave in place of starting a connection.
    pub fn park(
        &self,
        socket: OwnedFd,
        ipv6: bool,
    ) -> io::Result<Result<Parked, Result<(), Errno>>> {
        // A new loopback address each time, so that no pair of ends is still in TIME_WAIT.
        let turn = self.parked.fetch_add(1, Ordering::Relaxed) % (1 << 22);
        let peer =
            SocketAddrV4::new((Ipv4Addr::new(127, 128, 0, 1).to_bits() + turn).into(), self.port);
        let address = if ipv6 {
            let _ = sockopt::set_ipv6_v6only(&socket, false);
            SocketAddr::new(peer.ip().to_ipv6_mapped().into(), peer.port())
        } else {
            peer.into()
        };
        let flags = fcntl_getfl(&socket)?;
        let nonblocking = flags.contains(OFlags::NONBLOCK);
        fcntl_setfl(&socket, flags | OFlags::NONBLOCK)?;
        let started = net::connect(&socket, &address);
        fcntl_setfl(&socket, flags)?;
        Ok(match started {
            Err(Errno::INPROGRESS) => Ok(Parked { socket, peer, nonblocking }),
            other => Err(other),
        })
    }

    /// Completes the program's connection, and gives the launcher's end of it.
    pub async fn join(&self, parked: &Parked) -> io::Result<TcpStream> {
        let program = local_address(&parked.socket)?;
        let ours = tcp_socket(&*self.sockets, AddressFamily::INET)?;
        ours.set_reuseport(true)?;
        ours.bind(parked.peer.into())?;
        in_time(ours.connect(SocketAddr::new(program.ip().to_canonical(), program.port()))).await
    }
}

impl Parked {
    /// Whether the program would wait in `connect` for as long as it takes.
    pub fn waits_for_ever(&self) -> bool {
        !self.nonblocking
            && matches!(sockopt::socket_timeout(&self.socket, Timeout::Send), Ok(None))
    }

    /// Fails the connection, and wakes whoever waits for it with `ECONNRESET`. The socket can be
    /// connected again, which clears that error.
    pub fn abandon(&self) {
        let _ = net::shutdown(&self.socket, net::Shutdown::Both);
    }
}

/// A socket of the jail's network namespace, ready for the runtime.
pub(super) fn tcp_socket(
    sockets: &dyn JailSockets,
    family: AddressFamily,
) -> io::Result<TcpSocket> {
    let socket = std::net::TcpStream::from(sockets.socket(family, SocketType::STREAM)?);
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    super::stop_pacing(&socket);
    Ok(TcpSocket::from_std_stream(socket))
}

pub(super) fn local_address(socket: &OwnedFd) -> io::Result<SocketAddr> {
    Ok(net::getsockname(socket)?.try_into()?)
}
