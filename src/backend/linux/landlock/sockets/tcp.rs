//! A TCP connection goes to one of the jail's own servers, or else to the gate.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use rustix::net::{self, sockopt};

use super::super::broker::{Answer, DONE, OnSignal, PAUSE, SMALL_STACK};
use super::super::liaison::Question;
use super::table::{Held, Table};
use super::{Sockets, blocks, patience, stamp, start_connecting};
use crate::egress::{Arrival, PROXY, own_addresses, stop_pacing};
use crate::process::readable;
use crate::sys::errno;

pub(super) const DNS_PORT: u16 = 53;
/// A connection over loopback is there at once, unless its first packet was dropped.
const PATIENCE: Duration = Duration::from_secs(2);

impl Sockets {
    pub(super) fn connect_tcp(&mut self, held: Held, address: SocketAddr) -> Result<Answer> {
        if address.is_ipv6() != stamp::is_ipv6(&held.socket)? {
            return Err(Errno::AFNOSUPPORT);
        }
        let address = as_the_kernel_reads(address);
        let host = address.ip().to_canonical();
        let server = self.ports.server_at(address).filter(|_| host.is_loopback());
        let is_served = server.is_some();
        if SocketAddr::new(host, address.port()) == PROXY.into() {
            self.hand_over(&held, Arrival::Proxy, None)?;
        } else if address.port() == DNS_PORT && !is_served && is_name_server(host) {
            self.hand_over(&held, Arrival::LookupStream, None)?;
        } else if let Some(server) = self.server_by_the_machines_name(address) {
            return self.connect_inside(held, server);
        } else if !host.is_loopback()
            || self.launcher.ask(&Question::IsHosts { address, is_served }) == Some(true)
        {
            return self.connect_through_gate(held, address);
        } else if let Some(server) = server {
            return self.connect_inside(held, server);
        } else {
            return Err(Errno::CONNREFUSED);
        }
        connected(&self.table, &held)
    }

    /// The host's `/etc/hosts` may give its name an address other than loopback, as Docker's does.
    fn server_by_the_machines_name(&self, address: SocketAddr) -> Option<SocketAddr> {
        let host = Some(address.ip().to_canonical()).filter(|host| !host.is_loopback())?;
        let loopback: IpAddr = match (address, host) {
            (SocketAddr::V4(_), _) => Ipv4Addr::LOCALHOST.into(),
            (_, IpAddr::V4(_)) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
            _ => Ipv6Addr::LOCALHOST.into(),
        };
        let places = [SocketAddr::new(loopback, address.port()), address];
        let server = places.into_iter().find_map(|place| self.ports.server_at(place))?;
        let is_hosts = Question::IsHosts { address: places[0], is_served: true };
        (own_addresses().ok()?.contains(&host) && self.launcher.ask(&is_hosts) != Some(true))
            .then_some(server)
    }

    fn connect_inside(&self, held: Held, address: SocketAddr) -> Result<Answer> {
        stamp::require(&held.socket)?;
        match start_connecting(&held.socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::ALREADY) => {}
            Err(errno) => return Err(errno),
        }
        let (table, socket, waits) =
            (self.table.clone(), held.socket.clone(), blocks(&held.socket)?);
        let attempt = move |patience: Option<Duration>| {
            let mut socket = [PollFd::new(&held.socket, PollFlags::OUT)];
            let patience = patience.and_then(|it| Timespec::try_from(it).ok());
            if rustix::event::poll(&mut socket, patience.as_ref())? == 0 {
                return Ok(None);
            }
            let is_connected = net::getpeername(&held.socket).is_ok();
            if is_connected {
                stamp::waive(&held.socket)?;
            }
            // The command finds an error on its socket, and may be using the socket again by now.
            if patience.is_none() || !is_connected && !waits {
                return connected(&table, &held).map(Some);
            }
            // A second `connect` gives the outcome of the first, and settles the socket's state.
            match start_connecting(&held.socket, &address) {
                Ok(()) | Err(Errno::ISCONN) => connected(&table, &held).map(Some),
                Err(errno) => Err(errno),
            }
        };
        match attempt(Some(Duration::ZERO))? {
            Some(answer) => Ok(answer),
            None if !self.ports.is_served(address) => {
                net::connect_unspec(&socket).and(Err(Errno::CONNREFUSED))
            }
            // The server's backlog is full.
            None => {
                let is_patient = patience(&socket)?;
                Answer::now_or_later(move || {
                    if is_patient() {
                        return attempt(Some(Duration::ZERO));
                    }
                    let (attempt, thread) = (attempt.clone(), std::thread::Builder::new());
                    thread
                        .stack_size(SMALL_STACK)
                        .spawn(move || drop(attempt(None)))
                        .map_err(errno)?;
                    Err(Errno::INPROGRESS)
                })
            }
        }
    }

    /// The call ends as the gate's own connection does, unless that is slow and the caller is not
    /// waiting. Then a failure reads as a reset.
    fn connect_through_gate(&mut self, held: Held, address: SocketAddr) -> Result<Answer> {
        let (mut outcome, report) = io::pipe().map_err(errno)?;
        let is_patient = blocks(&held.socket)?
            && sockopt::socket_timeout(&held.socket, sockopt::Timeout::Send)?.is_none();
        self.hand_over(&held, Arrival::Direct { address, is_patient }, Some(report.into()))?;
        // A signal may end the wait, and then nothing else would let the socket go.
        let table = self.table.clone();
        table.release(&held);
        let attempt = move || {
            let is_known = readable(&[Some(outcome.as_fd())], Some(Instant::now() + PAUSE));
            if !is_known.map_err(errno)?[0] {
                return Ok(None);
            }
            let mut failure = [0];
            if outcome.read(&mut failure).map_err(errno)? == 0 {
                return connected(&table, &held).map(Some);
            }
            // This leaves the socket as it was before.
            table.hold_again(&held);
            net::connect_unspec(&held.socket)?;
            let _ = sockopt::socket_error(&held.socket);
            Err(Errno::from_raw_os_error(failure[0].into()))
        };
        Ok(Answer::Later(Box::new(attempt), OnSignal::Succeed))
    }

    /// Connects the socket to the broker's own port, and gives the other end to the launcher.
    fn hand_over(&mut self, held: &Held, arrival: Arrival, report: Option<OwnedFd>) -> Result<()> {
        let door = match &mut self.door {
            Some(door) => door,
            none => none.insert(open_door()?),
        };
        let mut address = door.local_addr().map_err(errno)?;
        if stamp::is_ipv6(&held.socket)? {
            let _ = sockopt::set_ipv6_v6only(&held.socket, false);
            address.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
        }
        while door.accept().is_ok() {}
        match start_connecting(&held.socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(errno),
        }
        let far_end = accept_from(door, local_address(&held.socket)?);
        let far_end = far_end.inspect_err(|_| _ = net::connect_unspec(&held.socket))?;
        stamp::waive(&held.socket)?;
        // This settles the socket's state.
        let _ = start_connecting(&held.socket, &address);
        let descriptors: Vec<_> =
            [far_end.as_fd()].into_iter().chain(report.as_ref().map(AsFd::as_fd)).collect();
        self.launcher.tell(&Question::Arrival(arrival), &descriptors).map_err(errno)
    }
}

fn open_door() -> Result<TcpListener> {
    let door = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(errno)?;
    door.set_nonblocking(true).map_err(errno)?;
    stop_pacing(&door);
    stamp::apply(&door).map(|()| door)
}

/// Anyone on the host can connect to the door, and is dropped.
fn accept_from(door: &TcpListener, client: SocketAddr) -> Result<TcpStream> {
    let client = SocketAddr::new(client.ip().to_canonical(), client.port());
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        match door.accept() {
            Ok((stream, peer)) if peer == client => return Ok(stream),
            Ok(_) => {}
            Err(_) => drop(readable(&[Some(door.as_fd())], Some(deadline))),
        }
    }
    Err(Errno::TIMEDOUT)
}

fn connected(table: &Table, held: &Held) -> Result<Answer> {
    table.release(held);
    if blocks(&held.socket)? { Ok(DONE) } else { Err(Errno::INPROGRESS) }
}

/// To the kernel, connecting to no address in particular means loopback.
pub(super) fn as_the_kernel_reads(mut address: SocketAddr) -> SocketAddr {
    let loopback: IpAddr = match address.ip() {
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(_) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
    };
    if address.ip().to_canonical().is_unspecified() {
        address.set_ip(loopback);
    }
    address
}

/// Whether a resolver in the jail, which reads the host's `resolv.conf`, would ask this address.
pub(super) fn is_name_server(host: IpAddr) -> bool {
    let listed = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let mut servers = listed.lines().filter_map(|line| line.strip_prefix("nameserver"));
    host.is_loopback()
        || servers
            .any(|it| it.trim().split('%').next().and_then(|it| it.parse().ok()) == Some(host))
}

pub(super) fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    net::getsockname(socket)?.try_into()
}
