//! The direct lane: a `connect` to anything but the jail's own loopback goes to the gate.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, sockopt};
use tokio::net::TcpStream;

use super::parking::{Parked, Parking};
use super::{Doorman, RESOLVER, dns};
use crate::egress::PROXY;
use crate::egress::failure::Failure;
use crate::egress::gate::{Gate, Lane};
use crate::egress::tunnel::Tunnel;
use crate::policy::network::Target;
use crate::sys::notify::{Call, Notifications, Reply, read_memory};

/// How long a non-blocking `connect` is held, so that a refusal or a closed local port gives its
/// exact error. A later failure reads as a reset.
pub(super) const BRIEF_HOLD: Duration = Duration::from_millis(2);
const IN_PROGRESS: Reply = Reply::Return(Err(Errno::INPROGRESS));

impl Doorman {
    /// Gives no reply if a task will.
    pub(super) fn on_connect(&self, call: &Call) -> io::Result<Option<Reply>> {
        const UNTOUCHED: io::Result<Option<Reply>> = Ok(Some(Reply::Continue));
        let mut raw = [0; size_of::<libc::sockaddr_in6>()];
        let length = raw.len().min(call.arguments[2] as u32 as usize);
        let length = read_memory(call.thread, call.arguments[1], &mut raw[..length])?;
        let Some(address) = internet_address(&raw[..length]) else { return UNTOUCHED };
        let target = Target::new(address.ip().into(), address.port());
        let is_resolver =
            SocketAddr::new(address.ip().to_canonical(), address.port()) == RESOLVER.into();
        if !is_resolver && self.is_jails_own(&target) {
            return UNTOUCHED;
        }

        let socket = self.notifications.descriptor(call)?;
        let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
        if sockopt::socket_domain(&socket)? != family {
            return UNTOUCHED;
        }
        match sockopt::socket_type(&socket)? {
            SocketType::STREAM => {}
            // The resolver is on another port where the jail may not bind a low one.
            SocketType::DGRAM if is_resolver => {
                let resolver = SocketAddr::new(address.ip(), self.resolver.local_addr()?.port());
                let connected = rustix::net::connect(&socket, &resolver);
                return Ok(Some(Reply::Return(connected)));
            }
            _ => return UNTOUCHED,
        }
        let (Some(runtime), Some(parking)) = (self.runtime(), self.parking()) else {
            return UNTOUCHED;
        };
        // The kernel reports success only once, and a signal could cut our answer off.
        if rustix::net::getpeername(&socket).is_ok() {
            return UNTOUCHED;
        }
        let cookie = sockopt::socket_cookie(&socket)?;
        if parking.unheard.has(cookie) {
            return Ok(Some(IN_PROGRESS));
        }
        // A program that has read the socket's error means a new connection.
        if let Some(errno) = parking.unheard.take_failure(cookie)
            && sockopt::socket_error(&socket)?.is_err()
        {
            return Ok(Some(Reply::Return(Err(errno))));
        }
        let parked = match parking.park(socket, address.is_ipv6())? {
            Ok(parked) => parked,
            // The call was restarted after a signal, or is asking how the first one went.
            Err(Err(Errno::ALREADY)) => return UNTOUCHED,
            Err(outcome) => return Ok(Some(Reply::Return(outcome))),
        };
        if parked.nonblocking {
            parking.unheard.add(cookie);
        }

        let (gate, notifications) = (self.gate.clone(), self.notifications.clone());
        let waiting =
            Waiting { notifications, call: Some(*call), parking: parking.clone(), parked, cookie };
        runtime.spawn(async move {
            if is_resolver {
                let (_slot, client) = waiting.until(async { Ok(gate.slot().await) }).await?;
                return dns::serve_stream(&gate, client).await.ok();
            }
            let target = gate.stand_ins.restore(target);
            let open =
                async { Ok((gate.slot().await, Tunnel::open(gate, Lane::Direct, target).await?)) };
            let ((_slot, tunnel), client) = Box::pin(waiting.until(open)).await?;
            tunnel.carry(client, Vec::new()).await;
            Some(())
        });
        Ok(None)
    }

    fn is_jails_own(&self, target: &Target) -> bool {
        if !target.host.is_loopback() {
            return target.port == 0 || target.host.address().is_some_and(|ip| ip.is_unspecified());
        }
        target.port == PROXY.port()
            || !leads_to_the_host(&self.gate, target, || self.inbound.is_served(target.port))
    }

    fn parking(&self) -> Option<&Arc<Parking>> {
        let warn = |cause: &io::Error| {
            self.gate
                .observer
                .warn(format!("programs that ignore the proxy cannot connect: {cause}"));
        };
        let make = || Parking::new(self.sockets.clone()).inspect_err(warn).ok().map(Arc::new);
        self.parking.get_or_init(make).as_ref()
    }
}

/// A `connect` whose socket is parked.
struct Waiting {
    notifications: Arc<Notifications>,
    /// Until it has been answered.
    call: Option<Call>,
    parking: Arc<Parking>,
    parked: Parked,
    cookie: u64,
}

impl Waiting {
    /// Ends the program's `connect` the way that `opening` ends.
    async fn until<T>(
        mut self,
        opening: impl Future<Output = Result<T, Failure>>,
    ) -> Option<(T, TcpStream)> {
        let mut opening = pin!(opening);
        let opened = tokio::select! {
            biased;
            opened = &mut opening => opened,
            () = tokio::time::sleep(BRIEF_HOLD), if !self.parked.waits_for_ever() => {
                self.release();
                opening.await
            }
        };
        let failure = match opened {
            Ok(opened) => match self.parking.join(&self.parked).await {
                Ok(client) => {
                    self.parking.unheard.forget(self.cookie);
                    self.release();
                    return Some((opened, client));
                }
                Err(cause) => cause.kind(),
            },
            Err(failure) => failure.kind(),
        };
        if self.call.is_none() {
            self.parking.unheard.note_failure(self.cookie, errno(failure));
        }
        // First, since abandoning the socket wakes the program, which may call again at once.
        self.parking.unheard.forget(self.cookie);
        // A call that a signal has interrupted hears no reply, and asks the socket how it went.
        self.parked.abandon();
        if let Some(call) = self.call {
            self.notifications.reply(&call, Reply::Return(Err(errno(failure))));
        }
        None
    }

    /// Lets the call go on. The kernel ignores its address now, since the socket is connecting.
    fn release(&mut self) {
        let Some(call) = self.call.take() else { return };
        let reply = if self.parked.nonblocking { IN_PROGRESS } else { Reply::Continue };
        self.notifications.reply(&call, reply);
    }
}

/// Where the allowlist opens all of the host's loopback, a server inside comes first.
pub(super) fn leads_to_the_host(gate: &Gate, local: &Target, is_served: impl Fn() -> bool) -> bool {
    gate.policy.decide(local, &[]).is_allowed()
        && (gate.policy.host_port(local.port).is_some() || !is_served())
}

pub(super) fn errno(failure: io::ErrorKind) -> Errno {
    match failure {
        io::ErrorKind::PermissionDenied => Errno::ACCESS,
        io::ErrorKind::ConnectionRefused => Errno::CONNREFUSED,
        io::ErrorKind::TimedOut => Errno::TIMEDOUT,
        io::ErrorKind::NetworkUnreachable => Errno::NETUNREACH,
        _ => Errno::HOSTUNREACH,
    }
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
pub(crate) fn internet_address(raw: &[u8]) -> Option<SocketAddr> {
    let (&[family_0, family_1, port_0, port_1], rest) = raw.split_first_chunk()?;
    let address = match u16::from_ne_bytes([family_0, family_1]).into() {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be_bytes([port_0, port_1])))
}
