//! TCP ports of the jail's own, on a loopback that it shares.
//!
//! A port that a command names is bound as another, which the kernel chooses. So jails collide
//! neither with each other nor with the host, and none can take a port that the host's programs
//! expect a service on. The broker translates in `connect`, `getsockname` and `getpeername`.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::io::Result;
use rustix::net::{self, sockopt};

use super::super::caller::Caller;
use super::connections::{self, End};
use super::table::{Held, Kind, Table};
use super::tcp::local_address;
use crate::sys::open_sockets::OpenSockets;

/// Where a socket is really bound.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    address: SocketAddr,
    takes_both_families: bool,
}

impl Place {
    pub(super) fn of(socket: &OwnedFd) -> Result<Self> {
        let address = local_address(socket)?;
        Ok(Self { address, takes_both_families: sockopt::ipv6_v6only(socket) == Ok(false) })
    }

    pub(super) fn port(&self) -> u16 {
        self.address.port()
    }

    pub(super) fn receives(&self, sent_to: SocketAddr) -> bool {
        let (own, sought) = (self.address.ip().to_canonical(), sent_to.ip().to_canonical());
        let is_its_family =
            own.is_ipv6() == sought.is_ipv6() || own.is_ipv6() && self.takes_both_families;
        self.port() == sent_to.port() && (own == sought || own.is_unspecified() && is_its_family)
    }
}

#[derive(Default)]
pub(super) struct Ports {
    /// The real port for each that has been named.
    real: HashMap<u16, u16>,
    /// The address that each such socket, by its inode, believes it has.
    believed: HashMap<u64, SocketAddr>,
    servers: HashMap<Place, OpenSockets>,
}

impl Ports {
    pub(super) fn bind(&mut self, table: &Table, held: &Held, wanted: SocketAddr) -> Result<()> {
        let bind = |port| net::bind(&held.socket, &at_port(wanted, port));
        let named = wanted.port();
        // The jail may have read the port from one of its sockets.
        if named == 0 || !self.real.contains_key(&named) && self.is_in_use(table, named) {
            return bind(named);
        }
        // Every socket that names a port gets the same one, so the kernel judges their conflicts.
        match self.real.get(&named).copied().filter(|&real| self.is_in_use(table, real)) {
            Some(real) => bind(real)?,
            None => bind(0)?,
        }
        self.real.insert(named, local_address(&held.socket)?.port());
        self.believed.insert(held.inode, wanted);
        Ok(())
    }

    fn is_in_use(&self, table: &Table, real: u16) -> bool {
        let has_it = |held: &Held| local_address(&held.socket).is_ok_and(|it| it.port() == real);
        self.servers.iter().any(|(place, sockets)| place.port() == real && sockets.any())
            || table.all_of(Kind::Tcp).iter().any(has_it)
    }

    /// Takes note of a listening socket, and gives the port that the jail knows it by.
    pub(super) fn add_server(&mut self, held: &Held) -> Result<u16> {
        let place = Place::of(&held.socket)?;
        self.servers.entry(place).or_insert(OpenSockets::new()?).add(&held.socket)?;
        Ok(self.believed.get(&held.inode).map_or(place.port(), SocketAddr::port))
    }

    /// The real address of the jail's server that a client means by this one.
    pub(super) fn server_at(&self, address: SocketAddr) -> Option<SocketAddr> {
        let ports = self.real.get(&address.port()).copied().into_iter().chain([address.port()]);
        ports.map(|port| at_port(address, port)).find(|real| self.is_served(*real))
    }

    pub(super) fn is_served(&self, real: SocketAddr) -> bool {
        self.servers.iter().any(|(place, sockets)| place.receives(real) && sockets.any())
    }

    pub(super) fn translates_any(&self) -> bool {
        !self.believed.is_empty()
    }

    /// One end of the caller's socket, if its port is one that the jail knows as another.
    pub(super) fn believed(&self, caller: &Caller, inode: u64, end: End) -> Option<SocketAddr> {
        if let (End::Own, Some(address)) = (end, self.believed.get(&inode)) {
            return Some(*address);
        }
        // The broker never sees a socket that was accepted.
        let only = self.real.values().next().filter(|_| self.real.len() == 1);
        let address = connections::address(caller, inode, end, only.copied().unwrap_or(0))?;
        let (named, _) = self.real.iter().find(|(_, real)| **real == address.port())?;
        Some(at_port(address, *named))
    }

    pub(super) fn forget_the_closed(&mut self, table: &Table) {
        self.servers.retain(|_, sockets| sockets.any());
        let mut real = std::mem::take(&mut self.real);
        real.retain(|_, real| self.is_in_use(table, *real));
        self.believed.retain(|_, address| real.contains_key(&address.port()));
        self.real = real;
    }
}

fn at_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}
