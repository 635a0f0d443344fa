//! Datagrams. They reach the jail's own sockets and its resolver, and nothing else.

use std::io::{ErrorKind, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SendFlags, Shutdown, SocketFlags, SocketType, sockopt};

use super::super::broker::{Answer, DONE};
use super::super::caller::Caller;
use super::super::files::Files;
use super::super::liaison::Question;
use super::address::Address;
use super::ports::Place;
use super::table::{Held, Kind};
use super::tcp::{DNS_PORT, as_the_kernel_reads, is_name_server, local_address};
use super::unix::Peer;
use super::{Sockets, blocks, patience};
use crate::egress::Arrival;
use crate::sys::errno;
use crate::sys::notify;

/// Above the longest datagram that the kernel sends by default.
const LONGEST: u64 = 256 << 10;
const MOST_PARTS: u64 = 1024;
const NOW: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

impl Sockets {
    /// Takes away a socket's voice for good. The first time, it checks that this kernel does so.
    pub(super) fn mute(&mut self, socket: &OwnedFd) -> Result<()> {
        let mute = |socket: &OwnedFd| match net::shutdown(socket, Shutdown::Write) {
            Err(Errno::NOTCONN) => Ok(()),
            muted => muted,
        };
        if !self.muting_works {
            let trial = OwnedFd::from(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).map_err(errno)?);
            mute(&trial)?;
            self.muting_works =
                net::sendto(&trial, &[0], NOW, &local_address(&trial)?) == Err(Errno::PIPE);
        }
        if self.muting_works { mute(socket) } else { Err(Errno::PROTONOSUPPORT) }
    }

    /// With `SO_REUSEADDR` the jail could share a port of the host's, and then send to it.
    pub(super) fn bind_udp(&self, held: &Held, mut address: SocketAddr) -> Result<()> {
        if address.port() == 0 {
            let free = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).and_then(|it| it.local_addr());
            address.set_port(free.map_err(errno)?.port());
        }
        let is_own = || self.udp_places().any(|place| place.port() == address.port());
        // The copy of a socket that has been closed would take its share of the datagrams.
        if is_own() {
            self.table.sweep(true);
        }
        if !is_own() {
            for loopback in LOOPBACKS {
                match UdpSocket::bind((loopback, address.port())).map_err(errno) {
                    Ok(_) | Err(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT) => {}
                    Err(errno) => return Err(errno),
                }
            }
        }
        net::bind(&held.socket, &address).inspect(|()| self.table.vet(held))
    }

    /// The kernel's own choice could be a port that the host shares.
    fn ensure_bound(&self, held: &Held) -> Result<()> {
        let address = local_address(&held.socket)?;
        if address.port() == 0 { self.bind_udp(held, address) } else { Ok(()) }
    }

    /// Connecting sends nothing. A socket that is to ask the name server is replaced by one that
    /// leads to the jail's resolver.
    pub(super) fn connect_udp(
        &mut self,
        caller: &Caller,
        held: &Held,
        address: SocketAddr,
    ) -> Result<Answer> {
        let host = as_the_kernel_reads(address).ip().to_canonical();
        if address.port() != DNS_PORT || !is_name_server(host) {
            // A socket keeps the source address of its first connection. To sort addresses, glibc
            // disconnects an IPv6 one and tries IPv4 on it, so that takes a new socket.
            let mut held = held.clone();
            let has_ipv6_source = local_address(&held.socket)?.ip() == Ipv6Addr::LOCALHOST;
            if host.is_ipv4() && has_ipv6_source && net::getpeername(&held.socket).is_ok() {
                let style =
                    libc::SOCK_DGRAM | if blocks(&held.socket)? { 0 } else { libc::SOCK_NONBLOCK };
                let fresh = self.held_socket(AddressFamily::INET6, style, Kind::Udp)?;
                self.replace(caller, &held, fresh)?;
                held = self
                    .table
                    .find(caller)?
                    .filter(|it| it.kind == Kind::Udp)
                    .ok_or(Errno::BADF)?;
            }
            let connected = host.is_loopback().then(|| {
                self.ensure_bound(&held).and_then(|()| net::connect(&held.socket, &address))
            });
            return connected.unwrap_or(Err(Errno::NETUNREACH)).map(|()| DONE);
        }
        let flags =
            if blocks(&held.socket)? { SocketFlags::empty() } else { SocketFlags::NONBLOCK };
        let (near, far) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            flags | SocketFlags::CLOEXEC,
            None,
        )?;
        self.launcher.tell(&Question::Arrival(Arrival::Lookups), &[far.as_fd()]).map_err(errno)?;
        self.replace(caller, held, near).map(|()| DONE)
    }

    fn replace(&self, caller: &Caller, held: &Held, by: OwnedFd) -> Result<()> {
        self.notifications.give(&caller.0, by, true, notify::Place::Replacing(caller.int(0)))?;
        self.table.release(held);
        Ok(())
    }

    pub(super) fn send(&self, caller: &Caller, held: &Held, files: &Files) -> Result<Answer> {
        let (message, flags) = match caller.0.number {
            libc::SYS_sendto => {
                let parts = vec![[caller.word(1), caller.word(2)]];
                (Message { name: (caller.word(4), caller.int(5)), parts }, caller.int(3))
            }
            libc::SYS_sendmsg => (Message::at(caller, caller.word(1))?, caller.int(2)),
            // It may send fewer than it is given.
            _ if caller.int(2) == 0 => return Ok(DONE),
            _ => (Message::at(caller, caller.word(1))?, caller.int(3)),
        };
        let content = message.content(caller)?;
        let address = match message.name {
            (0, _) if held.kind == Kind::Udp => {
                let peer = net::getpeername(&held.socket).ok().flatten();
                Address::Internet(peer.ok_or(Errno::DESTADDRREQ)?.try_into()?)
            }
            (0, _) => return Err(Errno::PIPE),
            (name, length) => Address::read(caller, name, length)?,
        };
        match (held.kind, address) {
            (Kind::Udp, Address::Internet(to)) => {
                sent(caller, self.send_udp(held, &content, as_the_kernel_reads(to))?)
            }
            (Kind::UnixDatagram, Address::Unix(name)) => {
                let is_patient = patience(&held.socket)?;
                let waits = move || is_patient() && flags & libc::MSG_DONTWAIT == 0;
                send_unix(*caller, content, self.names.peer(caller, &name, files)?, waits)
            }
            _ => Err(Errno::AFNOSUPPORT),
        }
    }

    /// Sends from a twin that shares the mute socket's address for a moment.
    fn send_udp(&self, held: &Held, content: &[u8], to: SocketAddr) -> Result<usize> {
        // Other loopback addresses may be translated, as Docker's name server is.
        if !LOOPBACKS.contains(&to.ip().to_canonical()) || to.port() == DNS_PORT {
            return Err(Errno::NETUNREACH);
        }
        let socket = &*held.socket;
        self.ensure_bound(held)?;
        if !self.udp_places().any(|place| place.receives(to)) {
            return Ok(content.len());
        }
        self.require_unshared(to.port())?;
        let twin = datagram_socket(sockopt::socket_domain(socket)?)?;
        crate::sys::broker::bind_to_loopback_device(&twin)?;
        if let Ok(only) = sockopt::ipv6_v6only(socket) {
            sockopt::set_ipv6_v6only(&twin, only)?;
        }
        sockopt::set_socket_reuseport(&twin, sockopt::socket_reuseport(socket)?)?;
        let shares = sockopt::socket_reuseaddr(socket)?;
        sockopt::set_socket_reuseaddr(&twin, true)?;
        sockopt::set_socket_reuseaddr(socket, true)?;
        let bound = net::bind(&twin, &local_address(socket)?);
        sockopt::set_socket_reuseaddr(socket, shares).and(bound)?;
        // Connected to a port that nothing sends from, the twin takes no reply.
        net::connect(&twin, &SocketAddr::new(to.ip(), 1))?;
        net::sendmsg_addr(&twin, &to, &[IoSlice::new(content)], &mut Default::default(), NOW)
    }

    /// With `SO_REUSEADDR`, a socket of the host can join a port after the jail has bound it.
    fn require_unshared(&self, port: u16) -> Result<()> {
        let (own, port) = (self.table.all_of(Kind::Udp), format!(":{port:04X}"));
        let is_anothers = |line: &str| {
            let mut fields = line.split_whitespace();
            let (address, inode) = (fields.nth(1), fields.nth(7).and_then(|it| it.parse().ok()));
            address.is_some_and(|it| it.ends_with(&port))
                && own.iter().all(|held| Some(held.inode) != inode)
        };
        let ipv4 = std::fs::read_to_string("/proc/net/udp").map_err(errno)?;
        let ipv6 = match std::fs::read_to_string("/proc/net/udp6") {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            listed => listed.map_err(errno)?,
        };
        if ipv4.lines().chain(ipv6.lines()).any(is_anothers) { Err(Errno::PERM) } else { Ok(()) }
    }

    fn udp_places(&self) -> impl Iterator<Item = Place> {
        let vetted = self.table.all_of(Kind::Udp).into_iter().filter(|held| held.is_vetted);
        vetted.flat_map(|held| Place::of(&held.socket))
    }
}

fn send_unix(
    caller: Caller,
    content: Vec<u8>,
    peer: Peer,
    waits: impl Fn() -> bool + Send + 'static,
) -> Result<Answer> {
    let socket = datagram_socket(AddressFamily::UNIX)?;
    Answer::now_or_later(move || {
        let peer = &peer;
        match net::sendto(&socket, &content, NOW, &peer.address) {
            // The receiver's queue is full.
            Err(Errno::AGAIN) if waits() => Ok(None),
            length => sent(&caller, length?).map(Some),
        }
    })
}

/// The call's result, once one datagram has gone.
fn sent(caller: &Caller, length: usize) -> Result<Answer> {
    if caller.0.number != libc::SYS_sendmmsg {
        return Ok(Answer::Value(length as i64));
    }
    let count = caller.word(1).wrapping_add(size_of::<libc::msghdr>() as u64);
    caller.store(count, &(length as u32).to_ne_bytes()).map(|()| Answer::Value(1))
}

const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

fn datagram_socket(family: AddressFamily) -> Result<OwnedFd> {
    net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
}

/// Where a datagram lies in the caller's memory. Control messages are left out.
struct Message {
    name: (u64, i32),
    /// Each with its address and its length.
    parts: Vec<[u64; 2]>,
}

impl Message {
    fn at(caller: &Caller, header: u64) -> Result<Self> {
        let [name, name_length, list, count] = caller.words(header)?;
        if count > MOST_PARTS {
            return Err(Errno::MSGSIZE);
        }
        let part = |index| caller.words(list.wrapping_add(index * size_of::<libc::iovec>() as u64));
        Ok(Self {
            name: (name, name_length as i32),
            parts: (0..count).map(part).collect::<Result<_>>()?,
        })
    }

    fn content(&self, caller: &Caller) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        for &[address, length] in &self.parts {
            if length > LONGEST - content.len() as u64 {
                return Err(Errno::MSGSIZE);
            }
            content.extend(caller.bytes(address, length as usize)?);
        }
        Ok(content)
    }
}
