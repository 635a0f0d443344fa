//! The socket rules of a profile.
//!
//! The jail shares the host's loopback, and a rule cannot tell whose server is behind a port. So
//! a port is open only if the policy would let the host's own service there be reached, or says
//! that it is the jail's.

use std::collections::BTreeSet;

use super::Places;
use super::sbpl::{Filter, Profile};
use crate::policy::files::Access;
use crate::policy::files::rules::{FileRules, Supply};
use crate::policy::network::{Host, NetworkPolicy, Target};

pub(super) fn add_ports(profile: &mut Profile, policy: &NetworkPolicy, proxy: u16) {
    let at = |side: &str, port: &dyn std::fmt::Display| {
        Filter::Fixed(format!("({side} tcp \"localhost:{port}\")"))
    };
    profile.heading("; The only way to other machines.");
    profile.allow("network-outbound", [at("remote", &proxy)]);

    let localhost = Host::parse("localhost").expect("it is a name");
    let is_open = |&port: &u16| {
        let target = Target::new(localhost.clone(), port);
        policy.decide(&target, &[]).is_allowed() && !policy.limits_requests(&target)
    };
    let named = policy.named_ports();
    // No pattern names port 0, so it stands for all the others.
    if named.iter().chain([&0]).all(is_open) {
        profile.heading("; allowed_domains opens the whole of this machine.");
        profile.allow("network-outbound", [Filter::Fixed("(remote ip \"localhost:*\")".into())]);
        // `localhost` would miss a server on ::ffff:127.0.0.1, where the JVM puts it.
        profile.allow("network-bind network-inbound", [Filter::Fixed("(local ip \"*:*\")".into())]);
        return;
    }
    let inbound: BTreeSet<_> = policy.inbound_ports.iter().map(|port| port.value).collect();
    let open = named.into_iter().filter(is_open).chain(inbound.iter().copied());
    profile.heading("; The host's ports that are open, and the jail's own servers.");
    profile
        .allow("network-outbound", open.collect::<BTreeSet<_>>().iter().map(|it| at("remote", it)));
    let servers = inbound.iter().map(|port| Filter::Fixed(format!("(local tcp \"*:{port}\")")));
    profile.allow("network-bind network-inbound", servers);
}

/// A socket in a granted folder may be the host's, so it can be served but not connected to.
pub(super) fn add_sockets(profile: &mut Profile, rules: &FileRules, places: &Places) {
    let at = |side, name, path| Filter::Over(side, vec![Filter::of(name, path)]);
    let granted = |wanted: fn(&Supply) -> bool| {
        rules.grants.iter().filter(move |(_, grant)| wanted(&grant.what)).map(|(path, _)| path)
    };
    profile.heading("; Unix sockets: the jail's own, and those that are listed.");
    let writable = granted(|what| *what == Supply::Host(Access::ReadWrite)).chain(&places.private);
    let served = writable.map(|folder| at("local unix-socket", "subpath", folder));
    profile.allow("network-bind network-inbound", served);
    let own = places.private.iter().map(|folder| at("remote unix-socket", "subpath", folder));
    let listed = granted(|what| matches!(what, Supply::Socket(_)));
    let listed = listed.map(|socket| at("remote unix-socket", "path-literal", socket));
    profile.allow("network-outbound", own.chain(listed));
}
