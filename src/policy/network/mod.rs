//! Which hosts, ports and requests may be reached.

mod address;
mod decide;
mod host;
mod path;
mod pattern;
mod rule;
#[cfg(test)]
mod tests;
mod verdict;
mod widen;

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub use host::{Host, Target};
pub use pattern::HostPattern;
pub use rule::{Access, Method, RequestPattern, Rule};
pub use verdict::Verdict;

use super::Sourced;

/// The network rules as decided.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetworkPolicy {
    /// With no list, public hosts are allowed. An empty list allows nothing.
    pub allowed_domains: Option<Vec<Sourced<HostPattern>>>,
    /// Hosts that are refused.
    pub denied_domains: Vec<Sourced<HostPattern>>,
    /// Hosts whose TLS is never decrypted.
    pub exclude_domains: Vec<Sourced<HostPattern>>,
    /// Hosts that may have a private address. `allow_private: true` is [`HostPattern::any`].
    pub allow_private: Vec<Sourced<HostPattern>>,
    /// Ports of the jail that the host's loopback reaches.
    pub inbound_ports: Vec<Sourced<u16>>,
    /// Ports of the host's loopback that the jail reaches.
    pub host_ports: Vec<Sourced<u16>>,
    /// Limits on the ports, methods and paths of hosts that are otherwise allowed.
    pub rules: Vec<Sourced<Rule>>,
}

impl NetworkPolicy {
    /// Contradictions between keys, each at the place that should change.
    pub fn problems(&self) -> Vec<Sourced<String>> {
        if let Some(excess) = self.rules.get(widen::MOST_STEPS / self.exclude_domains.len().max(1))
        {
            let message = "the rules and exclude_domains are too many to compare".into();
            return vec![Sourced::new(message, excess.origin.clone())];
        }
        const LOOPBACKS: [IpAddr; 2] =
            [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
        let mut problems = Vec::new();
        for rule in self.rules.iter().filter(|rule| rule.value.limits_requests()) {
            // A connection to this machine need not show which of its names it is for.
            let host = &rule.value.host;
            let is_the_same_machine = |excluded: &&Sourced<HostPattern>| {
                host.hosts.is_loopback()
                    && (excluded.value.hosts.is_loopback()
                        || LOOPBACKS.iter().any(|&it| excluded.value.hosts.contains(&it.into())))
                    && host.shares_a_port_with(&excluded.value)
            };
            let same_machine = || self.exclude_domains.iter().find(is_the_same_machine);
            if let Some(excluded) = self.exclusion_of(host).or_else(same_machine) {
                let message = format!(
                    "the rule for {} limits requests, but exclude_domains ({}) keeps them from \
                     being read; remove one of the two",
                    rule.value.host, excluded.origin
                );
                problems.push(Sourced::new(message, rule.origin.clone()));
            }
        }
        problems.extend(self.loopback_contradiction());
        let host_ports: HashSet<_> = self.host_ports.iter().map(|port| port.value).collect();
        for port in &self.inbound_ports {
            if host_ports.contains(&port.value) {
                let message = format!(
                    "port {} is in both inbound_ports and host_ports, but only one side can serve it",
                    port.value
                );
                problems.push(Sourced::new(message, port.origin.clone()));
            }
        }
        problems
    }

    /// A connection to this machine need not show which of its names it is for.
    fn loopback_contradiction(&self) -> Option<Sourced<String>> {
        const MOST_LOOPBACK_RULES: usize = 256;
        let local: Vec<_> =
            self.rules.iter().filter(|rule| rule.value.host.hosts.is_loopback()).collect();
        if let Some(excess) = local.get(MOST_LOOPBACK_RULES) {
            let message =
                format!("there may be at most {MOST_LOOPBACK_RULES} rules for this machine");
            return Some(Sourced::new(message, excess.origin.clone()));
        }
        let differ = |one: &Rule, other: &Rule| {
            let (ours, theirs) = (&one.host, &other.host);
            ours.hosts != theirs.hosts
                && ours.shares_a_port_with(theirs)
                && *one != Rule { host: ours.clone(), ..other.clone() }
        };
        local.iter().enumerate().find_map(|(at, rule)| {
            let earlier = local[..at].iter().find(|it| differ(&it.value, &rule.value))?;
            let message = format!(
                "the rules for {} and {} ({}) differ, but both lead to the same port of this \
                 machine; write them for one of the two",
                rule.value.host, earlier.value.host, earlier.origin
            );
            Some(Sourced::new(message, rule.origin.clone()))
        })
    }

    /// Whether a rule that names this machine limits the requests to a target on its loopback.
    pub(crate) fn has_rule_on_loopback(&self, target: &Target) -> bool {
        let mut rules = self.rules.iter().map(|rule| &rule.value);
        rules.any(|it| {
            it.host.hosts.is_loopback()
                && it.limits_requests()
                && it.host.matches(&target.host, target.port)
        })
    }

    /// The `exclude_domains` entry that covers all of these hosts.
    pub(crate) fn exclusion_of(&self, hosts: &HostPattern) -> Option<&Sourced<HostPattern>> {
        self.exclude_domains.iter().find(|excluded| excluded.value.covers(hosts))
    }

    pub(crate) fn host_port(&self, port: u16) -> Option<&Sourced<u16>> {
        self.host_ports.iter().find(|listed| listed.value == port)
    }

    /// Whether the allowlist opens some of the host's loopback.
    #[cfg(target_os = "linux")]
    pub(crate) fn lists_loopback(&self) -> bool {
        self.allowed().iter().any(|entry| entry.value.hosts.is_loopback())
    }

    /// Whether some public host, port or request is refused.
    pub(crate) fn restricts_hosts(&self) -> bool {
        self.allowed_domains.is_some() || !self.denied_domains.is_empty() || !self.rules.is_empty()
    }

    /// The ports that a decision could treat differently from all others.
    pub(crate) fn named_ports(&self) -> Vec<u16> {
        let rules = self.rules.iter().map(|rule| &rule.value);
        let listed = self.allowed().iter().chain(&self.denied_domains).chain(&self.exclude_domains);
        let patterns = listed.map(|entry| &entry.value).chain(rules.clone().map(|rule| &rule.host));
        let ruled = rules.flat_map(|rule| rule.ports.iter().flatten().copied());
        let of_the_host = self.host_ports.iter().map(|port| port.value);
        patterns.filter_map(|pattern| pattern.port).chain(ruled).chain(of_the_host).collect()
    }

    fn allowed(&self) -> &[Sourced<HostPattern>] {
        self.allowed_domains.as_deref().unwrap_or_default()
    }
}
