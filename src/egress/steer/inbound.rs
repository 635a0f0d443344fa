//! Inbound ports. The host's port is claimed when the command listens, and given back when the
//! command's server closes.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::AddressFamily;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;

use super::parking::{local_address, tcp_socket};
use super::{Doorman, JailSockets};
use crate::egress::dial::in_time;
use crate::egress::gate::{Gate, MAX_CONNECTIONS};
use crate::egress::{lock, proxy, relay};
use crate::sys::notify::Call;
use crate::sys::open_sockets::OpenSockets;

const CLOSE_CHECK: Duration = Duration::from_millis(200);

/// The jail's listening sockets, on the ports where they matter.
#[derive(Default)]
pub(super) struct Inbound(Mutex<HashMap<u16, Servers>>);

struct Servers {
    open: OpenSockets,
    addresses: Vec<SocketAddr>,
    claimed: bool,
}

impl Servers {
    fn any_open(&self) -> bool {
        self.open.any()
    }
}

impl Inbound {
    /// Whether a server inside listens on the port.
    pub fn is_served(&self, port: u16) -> bool {
        lock(&self.0).get(&port).is_some_and(Servers::any_open)
    }
}

impl Doorman {
    pub(super) fn on_listen(&self, call: &Call) -> io::Result<()> {
        let policy = &self.gate.policy;
        if policy.inbound_ports.is_empty() && !policy.lists_loopback() {
            return Ok(());
        }
        let socket = self.notifications.descriptor(call)?;
        local_address(&socket)?;
        // The server must be ready before the host's first client, and may not have a port yet.
        rustix::net::listen(&socket, call.arguments[1] as i32)?;
        let (port, runtime) = (local_address(&socket)?.port(), || self.runtime());
        self.inbound.note(&socket, port, &self.gate, &self.sockets, runtime)
    }
}

impl Inbound {
    /// Takes note of a listening socket, which the jail knows by this port.
    pub fn note<'a>(
        self: &Arc<Self>,
        socket: &OwnedFd,
        port: u16,
        gate: &Arc<Gate>,
        sockets: &Arc<dyn JailSockets>,
        runtime: impl Fn() -> Option<&'a Handle>,
    ) -> io::Result<()> {
        let (policy, mut address) = (&gate.policy, local_address(socket)?);
        let is_inbound = policy.inbound_ports.iter().any(|listed| listed.value == port);
        if !is_inbound && !policy.lists_loopback() {
            return Ok(());
        }
        if address.ip().is_unspecified() {
            address.set_ip(loopback(address.is_ipv6()));
        }

        let mut ports = lock(&self.0);
        ports.retain(|_, servers| servers.claimed || servers.any_open());
        let open = OpenSockets::new()?;
        let servers =
            ports.entry(port).or_insert(Servers { open, addresses: Vec::new(), claimed: false });
        servers.open.add(socket)?;
        if !servers.addresses.contains(&address) {
            servers.addresses.push(address);
        }
        if is_inbound && !servers.claimed {
            let warn = |cause: &io::Error| {
                let message = format!("cannot open inbound port {port} on the host: {cause}");
                gate.observer.warn(message);
            };
            let (gate, sockets, inbound) = (gate.clone(), sockets.clone(), self.clone());
            let forwarder = Forwarder { gate, sockets, inbound, port };
            servers.claimed = forwarder.claim(runtime()).inspect_err(warn).is_ok();
        }
        Ok(())
    }
}

fn loopback(ipv6: bool) -> IpAddr {
    if ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
}

fn listen_on_host(socket: TcpSocket, ipv6: bool, port: u16) -> io::Result<TcpListener> {
    super::stop_pacing(&socket);
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::new(loopback(ipv6), port))?;
    socket.listen(MAX_CONNECTIONS as u32)
}

struct Forwarder {
    gate: Arc<Gate>,
    sockets: Arc<dyn JailSockets>,
    inbound: Arc<Inbound>,
    port: u16,
}

impl Forwarder {
    fn claim(self, runtime: Option<&Handle>) -> io::Result<()> {
        let (runtime, port) = (runtime.ok_or(io::ErrorKind::Other)?, self.port);
        let _entered = runtime.enter();
        let v4 = listen_on_host(TcpSocket::new_v4()?, false, port)?;
        let v6 = match TcpSocket::new_v6().and_then(|socket| listen_on_host(socket, true, port)) {
            // `localhost` would reach another program's server, depending on the client.
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => return Err(cause),
            listener => listener.ok(),
        };
        runtime.spawn(Arc::new(self).serve(v4, v6));
        Ok(())
    }

    async fn serve(self: Arc<Self>, v4: TcpListener, v6: Option<TcpListener>) {
        let mut check = tokio::time::interval(CLOSE_CHECK);
        loop {
            let client = tokio::select! {
                client = proxy::accept(&v4) => client,
                Some(client) = async { Some(proxy::accept(v6.as_ref()?).await) } => client,
                _ = check.tick() => {
                    let mut ports = lock(&self.inbound.0);
                    if ports.get(&self.port).is_some_and(Servers::any_open) {
                        continue;
                    }
                    // Under the lock, so that the next `listen` finds the host's port free.
                    ports.remove(&self.port);
                    return drop((v4, v6));
                }
            };
            let (slot, forwarder) = (self.gate.slot().await, self.clone());
            tokio::spawn(async move {
                let _slot = slot;
                forwarder.forward(client).await;
            });
        }
    }

    async fn forward(&self, client: TcpStream) {
        let addresses =
            lock(&self.inbound.0).get(&self.port).map(|servers| servers.addresses.clone());
        // The server may write and exit as soon as it has accepted.
        let sending = self.gate.relay.sending();
        for address in addresses.unwrap_or_default() {
            let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
            let connect = async { tcp_socket(&*self.sockets, family)?.connect(address).await };
            if let Ok(server) = in_time(connect).await {
                return self.gate.relay.carry(server, client, sending).await;
            }
        }
        relay::reset(&client);
    }
}
