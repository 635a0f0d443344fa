//! Sockets. The jail shares the host's network, so the broker is the boundary.
//!
//! The broker makes every socket, and keeps a copy until it is connected or listening. It performs
//! `bind`, `connect` and `listen` on that copy, so none of them ever continues. A datagram socket
//! could name a peer in every message, so it is made mute, and the broker sends in its place.

mod address;
pub(super) mod backstop;
mod connections;
mod datagram;
mod ports;
mod stamp;
mod table;
mod tcp;
mod unix;

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use libc::*;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Resource};

use self::address::Address;
use self::connections::End;
use self::table::{Held, Kind, Table};
use super::broker::{Answer, DONE};
use super::caller::Caller;
use super::files::Files;
use super::liaison::{Launcher, Question};
use crate::plan::layout::{Grant, GrantKind};
use crate::sys::notify::{Notifications, Place};

const SPARE_DESCRIPTORS: u64 = 32;

pub(super) const CALLS: &[c_long] = &[
    SYS_socket,
    SYS_socketpair,
    SYS_bind,
    SYS_connect,
    SYS_listen,
    SYS_getsockname,
    SYS_getpeername,
    SYS_sendto,
    SYS_sendmsg,
    SYS_sendmmsg,
];
/// The bits of a socket's type that are not flags.
pub(super) const TYPE_BITS: c_int = 0xf;

pub(super) struct Sockets {
    table: Table,
    names: unix::Names,
    ports: ports::Ports,
    /// Where the connections that go to the gate are accepted. It is made when first needed.
    door: Option<std::net::TcpListener>,
    muting_works: bool,
    launcher: Arc<Launcher>,
    notifications: Arc<Notifications>,
}

impl Sockets {
    pub(super) fn new(
        grants: &[Grant],
        supervisor: Pid,
        launcher: Arc<Launcher>,
        notifications: Arc<Notifications>,
    ) -> Self {
        let granted = grants.iter().filter(|grant| grant.kind == GrantKind::Socket);
        Self {
            table: Table::new(supervisor),
            names: unix::Names::new(granted.map(|grant| grant.source.clone()).collect()),
            ports: Default::default(),
            door: None,
            muting_works: false,
            launcher,
            notifications,
        }
    }

    pub(super) fn answer(&mut self, caller: &Caller, files: &mut Files) -> Result<Answer> {
        let number = caller.0.number;
        if number == SYS_socket {
            return self.make(caller);
        } else if number == SYS_socketpair {
            return self.make_pair(caller);
        } else if number == SYS_getsockname || number == SYS_getpeername {
            let end = if number == SYS_getsockname { End::Own } else { End::Peer };
            return Ok(self.tell_address(caller, end).unwrap_or(Answer::Continue));
        }
        let sends = [SYS_sendto, SYS_sendmsg, SYS_sendmmsg].contains(&number);
        let held = self.table.find(caller);
        let address = || Address::read(caller, caller.word(1), caller.int(2));
        #[allow(non_upper_case_globals, reason = "named as `libc` names them")]
        match (number, held) {
            (_, Ok(Some(held))) if sends && held.is_datagram() => self.send(caller, &held, files),
            // A stream ignores the address, and a datagram socket is mute.
            _ if sends => Ok(Answer::Continue),
            (_, Err(errno)) => Err(errno),
            (SYS_bind, Ok(Some(held))) => self.bind(caller, &held, address()?, files),
            (SYS_connect, Ok(Some(held))) => self.connect(caller, held, address()?, files),
            (_, Ok(Some(held))) => self.listen(&held, caller.int(1)),
            // It is connected or listening already. A second `listen` would only set the backlog.
            (SYS_bind, Ok(None)) => Err(Errno::INVAL),
            (SYS_connect, Ok(None)) => Err(Errno::ISCONN),
            (_, Ok(None)) => Ok(DONE),
        }
    }

    /// Lets go of what the commands have closed.
    pub(super) fn tidy(&mut self) {
        self.table.sweep(false);
        self.ports.forget_the_closed(&self.table);
        self.names.forget_the_removed();
    }

    fn make(&mut self, caller: &Caller) -> Result<Answer> {
        let (family, style, protocol) = (caller.int(0), caller.int(1), caller.int(2));
        let kind = match (family, style & TYPE_BITS, protocol) {
            (AF_INET | AF_INET6, SOCK_STREAM, 0 | IPPROTO_TCP) => Kind::Tcp,
            (AF_INET | AF_INET6, SOCK_DGRAM, 0 | IPPROTO_UDP) => Kind::Udp,
            (AF_UNIX, SOCK_STREAM | SOCK_SEQPACKET, _) => Kind::Unix,
            (AF_UNIX, SOCK_DGRAM, _) => Kind::UnixDatagram,
            // It lists the interfaces, which resolvers ask for.
            (AF_NETLINK, _, NETLINK_ROUTE) => Kind::Netlink,
            (AF_INET | AF_INET6 | AF_UNIX, ..) => return Err(Errno::PROTONOSUPPORT),
            _ => return Err(Errno::AFNOSUPPORT),
        };
        let file = self.held_socket(AddressFamily::from_raw(family as u16), style, kind)?;
        Ok(Answer::Descriptor { file, close_on_exec: style & SOCK_CLOEXEC != 0, sole: false })
    }

    /// Makes a socket, and keeps a copy of it.
    fn held_socket(&mut self, family: AddressFamily, style: c_int, kind: Kind) -> Result<OwnedFd> {
        let (plain, flags) = type_and_flags(style);
        let socket = net::socket_with(family, plain, flags, None)?;
        // A sweep takes descriptors too, and so do the broker's other calls.
        let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        if socket.as_raw_fd() as u64 + SPARE_DESCRIPTORS > limit && !self.table.sweep(true) {
            return Err(Errno::MFILE);
        }
        if matches!(kind, Kind::Tcp | Kind::Udp) {
            // Only a capability could undo this.
            crate::sys::broker::bind_to_loopback_device(&socket)?;
        }
        if matches!(kind, Kind::Udp | Kind::UnixDatagram) {
            self.mute(&socket)?;
        }
        let file = rustix::io::fcntl_dupfd_cloexec(&socket, 0)?;
        self.table.hold(socket, kind).map(|()| file)
    }

    /// A datagram pair could send to any socket. A sequenced one keeps its messages apart as well.
    fn make_pair(&self, caller: &Caller) -> Result<Answer> {
        let (style, (_, flags)) = (caller.int(1), type_and_flags(caller.int(1)));
        if caller.int(0) != AF_UNIX {
            return Err(Errno::AFNOSUPPORT);
        } else if style & TYPE_BITS != SOCK_DGRAM {
            return Err(Errno::SOCKTNOSUPPORT);
        }
        caller.store(caller.word(3), &[0xff; 2 * size_of::<c_int>()])?;
        let pair = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        let mut numbers = Vec::new();
        for end in <[OwnedFd; 2]>::from(pair) {
            let close_on_exec = style & SOCK_CLOEXEC != 0;
            let number = self.notifications.give(&caller.0, end, close_on_exec, Place::Lowest)?;
            numbers.extend(number.to_ne_bytes());
        }
        caller.store(caller.word(3), &numbers).map(|()| DONE)
    }

    fn bind(
        &mut self,
        caller: &Caller,
        held: &Held,
        address: Address,
        files: &Files,
    ) -> Result<Answer> {
        let attempt = |this: &mut Self| match (held.kind, &address) {
            (Kind::Tcp, Address::Internet(address)) => this.ports.bind(&this.table, held, *address),
            (Kind::Udp, Address::Internet(address)) => this.bind_udp(held, *address),
            (Kind::Unix | Kind::UnixDatagram, Address::Unix(name)) => {
                this.names.bind(caller, &held.socket, name, files)
            }
            // Joining a group would show the host's network changing, so the socket joins none.
            (Kind::Netlink, Address::Netlink(port)) => {
                net::bind(&held.socket, &net::netlink::SocketAddrNetlink::new(*port, 0))
                    .inspect(|()| this.table.release(held))
            }
            _ => Err(Errno::AFNOSUPPORT),
        };
        // The address may be taken only by the copy of a socket that its command has closed.
        match attempt(self) {
            Err(Errno::ADDRINUSE) if self.table.sweep(true) => attempt(self),
            bound => bound,
        }
        .map(|()| DONE)
    }

    fn connect(
        &mut self,
        caller: &Caller,
        held: Held,
        address: Address,
        files: &Files,
    ) -> Result<Answer> {
        match (held.kind, address) {
            (Kind::Tcp, Address::Internet(address)) => self.connect_tcp(held, address),
            (Kind::Udp, Address::Internet(address)) => self.connect_udp(caller, &held, address),
            (Kind::Unix | Kind::UnixDatagram, Address::Unix(name)) => {
                let peer = self.names.peer(caller, &name, files)?;
                unix::connect(self.table.clone(), held, peer)
            }
            (Kind::Netlink, Address::Netlink(0)) => Ok(DONE),
            // Undoing it would also untie the socket from loopback. See `connect_udp`.
            (Kind::Udp, Address::None) => Ok(DONE),
            (_, Address::None) => net::connect_unspec(&held.socket).map(|()| DONE),
            _ => Err(Errno::AFNOSUPPORT),
        }
    }

    /// Gives nothing if the kernel's own answer is right.
    fn tell_address(&self, caller: &Caller, end: End) -> Option<Answer> {
        let inode = self.ports.translates_any().then(|| table::inode_of(caller))?.ok()?;
        address::store(caller, self.ports.believed(caller, inode, end)?).ok().map(|()| DONE)
    }

    fn listen(&mut self, held: &Held, backlog: i32) -> Result<Answer> {
        let socket = &*held.socket;
        if held.kind == Kind::Tcp {
            stamp::apply(socket)?;
        }
        net::listen(socket, backlog)?;
        if held.kind == Kind::Tcp {
            let port = self.ports.add_server(held)?;
            self.launcher.ask_about(&Question::Listening(port), &[socket.as_fd()]);
        }
        self.table.release(held);
        Ok(DONE)
    }
}

fn type_and_flags(style: c_int) -> (SocketType, SocketFlags) {
    let flags = SocketFlags::from_bits_retain((style & !TYPE_BITS) as u32) | SocketFlags::CLOEXEC;
    (SocketType::from_raw((style & TYPE_BITS) as u32), flags)
}

fn blocks(socket: &OwnedFd) -> Result<bool> {
    Ok(!rustix::fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK))
}

/// Gives a test of whether a call that begins now would still be waiting to send or to connect.
fn patience(socket: &OwnedFd) -> Result<impl Fn() -> bool + use<>> {
    let (began, blocks) = (Instant::now(), blocks(socket)?);
    let limit = net::sockopt::socket_timeout(socket, net::sockopt::Timeout::Send)?;
    Ok(move || blocks && limit.is_none_or(|limit| began.elapsed() < limit))
}

/// Starts to connect, and never waits.
fn start_connecting(socket: &OwnedFd, address: &impl net::addr::SocketAddrArg) -> Result<()> {
    let flags = rustix::fs::fcntl_getfl(socket)?;
    rustix::fs::fcntl_setfl(socket, flags | OFlags::NONBLOCK)?;
    let started = net::connect(socket, address);
    rustix::fs::fcntl_setfl(socket, flags).and(started)
}
