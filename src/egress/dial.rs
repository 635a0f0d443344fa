//! The one dialer: it looks a name up, checks every answer, and connects to a checked address.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::chain::Proxy;
use super::failure::Failure;
use super::gate::{Attempt, Gate, Lane};
use super::stand_ins::is_stand_in;
use crate::layer::Layer;
use crate::policy::network::Target;

/// For a lookup, for a connection and for a handshake. Nothing limits what comes after.
pub(super) const SETUP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an address gets before the next one is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// A checked way to a target.
pub(super) enum Route<'a> {
    Addresses(Vec<IpAddr>),
    Proxy(&'a Proxy),
}

impl Gate {
    /// Finds the way to an admitted target. `plain_http` chooses between the launcher's proxies.
    pub async fn route(
        &self,
        attempt: Attempt<'_>,
        plain_http: bool,
    ) -> Result<Route<'_>, Failure> {
        let target = attempt.target;
        let failed = |cause| Failure::upstream(target, cause);
        let proxy = self.chain.proxy_for(target, plain_http || target.port == 80);
        let through = |proxy: io::Result<_>| proxy.map(Route::Proxy).map_err(failed);
        let proxy = match proxy {
            Some(proxy) if self.resolver.failed_lately(&target.host) => return through(proxy),
            proxy => proxy,
        };
        let (answers, proxy) = match (self.resolver.lookup(&target.host).await, proxy) {
            // Inside another jail, the real addresses are that jail's to check.
            (Ok(answers), Some(proxy)) if answers.iter().copied().all(is_stand_in) => {
                return through(proxy);
            }
            (Ok(answers), proxy) => (answers, proxy),
            (Err(_), Some(proxy)) => return through(proxy),
            (Err(cause), None) => return Err(failed(cause)),
        };

        let own = self.resolver.own_addresses().map_err(failed)?;
        let (mut checked, mut refusal) = (Vec::new(), None);
        for &address in answers.iter() {
            // An address that was the target itself has been decided already.
            let named = target.host.name().is_some() && !Layer::AddressCheck.is_missing();
            match named.then(|| self.policy.decide_address(target, address, &own)).flatten() {
                Some(verdict) => refusal = refusal.or(Some(verdict)),
                None => checked.push(address),
            }
        }
        checked.extend(self.other_loopback(attempt));
        let is_here = |address: &IpAddr| address.is_loopback() || own.contains(address);
        // Outside, a program that ignores proxies would reach its database or ssh host directly.
        let ignores_proxy = attempt.lane == Lane::Direct && !matches!(target.port, 80 | 443);
        match (proxy.filter(|_| !ignores_proxy && !checked.iter().any(is_here)), refusal) {
            // That proxy picks the address, so every one of them must pass.
            (Some(_), Some(verdict)) => Err(self.deny(attempt, &verdict)),
            (Some(proxy), None) => through(proxy),
            (None, Some(verdict)) if checked.is_empty() => Err(self.deny(attempt, &verdict)),
            (None, _) => Ok(Route::Addresses(checked)),
        }
    }

    /// An inspected connection succeeds before it is dialled, so a client that has looked
    /// `localhost` up never gets to try its second address.
    fn other_loopback(&self, attempt: Attempt<'_>) -> Option<IpAddr> {
        let other: IpAddr = match attempt.target.host.address()? {
            IpAddr::V4(Ipv4Addr::LOCALHOST) => Ipv6Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::LOCALHOST) => Ipv4Addr::LOCALHOST.into(),
            _ => return None,
        };
        let is_allowed =
            self.policy.decide(&Target::new(other.into(), attempt.target.port), &[]).is_allowed();
        (is_allowed && attempt.lane == Lane::Direct && self.inspects(attempt.target))
            .then_some(other)
    }
}

impl Route<'_> {
    /// Gives a byte stream to the target itself.
    pub async fn open(&self, target: &Target) -> io::Result<TcpStream> {
        match self {
            Self::Addresses(addresses) => in_time(first_to_answer(addresses, target.port)).await,
            Self::Proxy(proxy) => in_time(Box::pin(proxy.tunnel(target))).await,
        }
    }
}

pub(super) async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(SETUP_TIMEOUT, work).await?
}

/// Tries each address in turn, without letting a silent one hold up the next.
pub(super) async fn first_to_answer(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut untried = addresses.iter().map(|&address| connect(SocketAddr::new(address, port)));
    let mut trying = JoinSet::new();
    let mut failure = io::Error::from(io::ErrorKind::HostUnreachable);
    loop {
        trying.extend(untried.next());
        match tokio::time::timeout(HEAD_START, trying.join_next()).await {
            Ok(Some(Ok(Ok(stream)))) => return Ok(stream),
            // A refusal says more than the lack of a route for the other address family.
            Ok(Some(Ok(Err(cause)))) if failure.kind() != io::ErrorKind::ConnectionRefused => {
                failure = cause;
            }
            Ok(None) => return Err(failure),
            _ => {}
        }
    }
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    // The command's own keep-alive probes end at the proxy. These keep NAT entries alive for it.
    rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
    rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60))?;
    Ok(stream)
}
