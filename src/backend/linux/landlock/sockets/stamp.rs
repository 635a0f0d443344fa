//! Tells the jail's servers from the host's on the loopback that they share.
//!
//! The jail's answer with the highest time to live, which loopback never lowers, and its clients
//! take nothing less until they are connected. So no handshake completes with a server of the
//! host, even one that took a port a moment after the jail's own server left it.

use std::os::fd::AsFd;

use rustix::io::Result;
use rustix::net::{AddressFamily, sockopt};

use crate::sys::broker::set_least_time_to_live;

const STAMP: u8 = u8::MAX;

pub(super) fn apply(server: &impl AsFd) -> Result<()> {
    if is_ipv6(server)? {
        sockopt::set_ipv6_unicast_hops(server, Some(STAMP))?;
    }
    sockopt::set_ip_ttl(server, STAMP.into())
}

/// The filter keeps commands from changing this.
pub(super) fn require(client: &impl AsFd) -> Result<()> {
    set_least_time_to_live(client, is_ipv6(client)?, STAMP)
}

/// The kernel sends a connection's last packets with no stamp.
pub(super) fn waive(client: &impl AsFd) -> Result<()> {
    set_least_time_to_live(client, is_ipv6(client)?, 0)
}

pub(super) fn is_ipv6(socket: &impl AsFd) -> Result<bool> {
    Ok(sockopt::socket_domain(socket)? == AddressFamily::INET6)
}
