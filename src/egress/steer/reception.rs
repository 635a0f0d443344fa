//! Serves a jail whose broker accepts its connections and hands them over, one by one.
//!
//! No port leads to the gate, so nobody else on the host can reach it.

use std::cell::OnceCell;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpStream, UnixDatagram};
use tokio::runtime::Handle;

use super::direct::{BRIEF_HOLD, errno};
use super::inbound::Inbound;
use super::{JailSockets, dns};
use crate::egress::gate::{Gate, Lane};
use crate::egress::runtime::{self, LINGER, Running};
use crate::egress::tunnel::Tunnel;
use crate::egress::{Egress, proxy, relay};
use crate::policy::network::Target;

/// What a socket that is handed over was meant to reach.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Arrival {
    Proxy,
    /// A pipe comes too. It is closed to let `connect` return, or is sent the `errno`.
    Direct {
        address: SocketAddr,
        is_patient: bool,
    },
    /// DNS, one query in each packet.
    Lookups,
    /// DNS over TCP.
    LookupStream,
}

pub(crate) struct Reception {
    gate: Arc<Gate>,
    inbound: Arc<Inbound>,
    runtime: OnceCell<Option<Running>>,
}

/// The jail's network is the host's.
struct HostSockets;

impl JailSockets for HostSockets {
    fn socket(&self, family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
        Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?)
    }
}

impl Egress {
    /// Starts no thread until something arrives.
    pub(crate) fn reception(&self) -> Reception {
        Reception { gate: self.gate.clone(), inbound: Arc::default(), runtime: OnceCell::new() }
    }
}

impl Reception {
    /// Whether a loopback address means a service of the host, and not the jail's own.
    pub(crate) fn is_hosts(&self, address: SocketAddr, is_served: bool) -> bool {
        let target = Target::new(address.ip().into(), address.port());
        super::direct::leads_to_the_host(&self.gate, &target, || is_served)
    }

    /// If it cannot be served, the socket closes, which its client sees.
    pub(crate) fn admit(&self, arrival: Arrival, descriptors: Vec<OwnedFd>) {
        let mut descriptors = descriptors.into_iter();
        let Some(socket) = descriptors.next() else { return };
        if let Some(runtime) = self.runtime() {
            runtime.spawn(serve(self.gate.clone(), arrival, socket, descriptors.next()));
        }
    }

    /// Claims the host's port if a listening socket, which the jail knows by this port, is inbound.
    pub(crate) fn publish(&self, server: &OwnedFd, port: u16) {
        let sockets: Arc<dyn JailSockets> = Arc::new(HostSockets);
        let _ = self.inbound.note(server, port, &self.gate, &sockets, || self.runtime());
    }

    fn runtime(&self) -> Option<&Handle> {
        let warn = |cause: &io::Error| {
            self.gate.observer.warn(format!("cannot start the egress proxy: {cause}"))
        };
        let running = self.runtime.get_or_init(|| runtime::start_idle().inspect_err(warn).ok());
        running.as_ref().map(|(handle, _)| handle)
    }

    /// Call it after the jail's last process has ended, so that what it wrote is passed on.
    pub(crate) fn finish(&self) {
        self.gate.relay.wait_until_sent(LINGER);
    }
}

async fn serve(
    gate: Arc<Gate>,
    arrival: Arrival,
    socket: OwnedFd,
    report: Option<OwnedFd>,
) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    let client = |socket: OwnedFd| {
        let client = TcpStream::from_std(socket.into())?;
        client.set_nodelay(true).map(|()| client)
    };
    match arrival {
        Arrival::Lookups => serve_lookups(gate, socket).await,
        Arrival::LookupStream => {
            let _slot = gate.slot().await;
            dns::serve_stream(&gate, client(socket)?).await
        }
        Arrival::Proxy => {
            let _slot = gate.slot().await;
            proxy::serve_client(gate, client(socket)?).await
        }
        Arrival::Direct { address, is_patient } => {
            Box::pin(serve_direct(gate, client(socket)?, address, is_patient, report)).await;
            Ok(())
        }
    }
}

async fn serve_direct(
    gate: Arc<Gate>,
    client: TcpStream,
    address: SocketAddr,
    is_patient: bool,
    mut report: Option<OwnedFd>,
) {
    let target = gate.stand_ins.restore(Target::new(address.ip().into(), address.port()));
    // The command may write and exit before the tunnel is open.
    let sending = gate.relay.sending();
    let mut opening =
        pin!(async { (gate.slot().await, Tunnel::open(gate.clone(), Lane::Direct, target).await) });
    let (_slot, opened) = tokio::select! {
        biased;
        opened = &mut opening => opened,
        () = tokio::time::sleep(BRIEF_HOLD), if !is_patient => {
            report = None;
            opening.await
        }
    };
    drop(sending);
    match opened {
        Ok(tunnel) => {
            drop(report);
            tunnel.carry(client, Vec::new()).await;
        }
        Err(failure) => {
            let code = errno(failure.kind()).raw_os_error() as u8;
            let _ = report.map(|report| rustix::io::write(report, &[code]));
            relay::reset(&client);
        }
    }
}

async fn serve_lookups(gate: Arc<Gate>, socket: OwnedFd) -> io::Result<()> {
    let socket = UnixDatagram::from_std(socket.into())?;
    let mut query = [0; 1500];
    loop {
        // The end reads as an empty query.
        let length = socket.recv(&mut query).await?;
        let reply = dns::respond(&gate, &query[..length], true).await;
        socket.send(&reply.ok_or(io::ErrorKind::InvalidData)?).await?;
    }
}
