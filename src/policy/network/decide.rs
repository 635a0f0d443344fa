//! The decisions that every lane, the jail's DNS and `why net` share.

use std::net::IpAddr;

use super::address::{AddressClass, unwrapped};
use super::path::NormalPath;
use super::pattern::Hosts;
use super::verdict::Ground;
use super::{Host, HostPattern, NetworkPolicy, Rule, Target, Verdict};
use crate::policy::Sourced;

impl NetworkPolicy {
    /// Whether a connection to the target may be tried. For a name, the jail also checks each
    /// address that its lookup gives.
    ///
    /// `own` holds this machine's addresses.
    pub fn decide<'a>(&'a self, target: &'a Target, own: &[IpAddr]) -> Verdict<'a> {
        Verdict::on(target, self.ground(&target.host, target.port, own))
    }

    /// Whether a name may be looked up, which is so if some port of it may be reached.
    pub(crate) fn decide_lookup<'a>(&'a self, host: &'a Host) -> Verdict<'a> {
        let listed = self.allowed().iter().filter(|entry| entry.value.hosts.contains(host));
        let rules = self.rules.iter().filter(|rule| rule.value.host.hosts.contains(host));
        let ruled =
            rules.flat_map(|rule| rule.value.ports.iter().flatten().chain(&rule.value.host.port));
        let ports = listed.filter_map(|entry| entry.value.port).chain(ruled.copied());
        // No pattern names port 0, so it stands for every port that is not mentioned.
        let grounds = [0].into_iter().chain(ports).map(|port| self.ground(host, port, &[]));
        let best =
            grounds.min_by_key(|ground| (!ground.allows(), matches!(ground, Ground::Port(_))));
        Verdict { host, port: None, ground: best.expect("port 0 is always tried") }
    }

    /// The refusal, if an allowed name may not be dialled at this address.
    pub(crate) fn decide_address<'a>(
        &'a self,
        target: &'a Target,
        address: IpAddr,
        own: &[IpAddr],
    ) -> Option<Verdict<'a>> {
        let (answer, port) = (Host::from(address), target.port);
        let ground = if let Some(entry) = self.named_denial(&answer, port) {
            Ground::Denied(entry)
        } else if let Some(ground) = self.local_ground(&target.host, &answer, port, own) {
            let rule = self.sidestepped_rule(target, &answer).filter(|_| ground.allows());
            rule.map_or(ground, |rule| Ground::RuledAddress(address, rule))
        } else if let Some(rule) = self.sidestepped_rule(target, &answer) {
            Ground::RuledAddress(address, rule)
        } else {
            self.private_refusal(&target.host, address, port)?
        };
        Some(Verdict::on(target, ground)).filter(|verdict| !verdict.is_allowed())
    }

    /// Whether the rules permit a request to an allowed target. `path` is as the client sent it,
    /// without the query.
    pub fn decide_request<'a>(
        &'a self,
        target: &'a Target,
        method: &'a str,
        path: &str,
    ) -> Verdict<'a> {
        let rules = self.request_rules(&target.host, target.port);
        let Some(&rule) = rules.first() else { return Verdict::on(target, Ground::NoRule) };
        if let Some(rule) = rules.iter().find(|rule| rule.value.permits_everywhere(method)) {
            return Verdict::on(target, Ground::Permitted { rule, normal_path: None });
        }
        let ground = match NormalPath::parse(path) {
            Err(cause) => Ground::AmbiguousPath { rule, method, cause },
            Ok(path) => {
                let permits = |rule: &&Sourced<Rule>| {
                    rule.value.paths_for(method).any(|glob| glob.matches(&path.decoded))
                };
                match rules.into_iter().find(permits) {
                    Some(rule) => Ground::Permitted { rule, normal_path: Some(path.encoded) },
                    None => Ground::Request { rule, method, path: path.encoded },
                }
            }
        };
        Verdict::on(target, ground)
    }

    /// Whether the target's requests must be read to enforce the rules.
    pub fn limits_requests(&self, target: &Target) -> bool {
        !self.request_rules(&target.host, target.port).is_empty()
    }

    /// Whether `exclude_domains` keeps the target from being decrypted.
    pub(crate) fn excludes(&self, target: &Target) -> bool {
        self.is_excluded(&target.host, target.port)
    }

    fn is_excluded(&self, host: &Host, port: u16) -> bool {
        self.exclude_domains.iter().any(|entry| entry.value.matches(host, port))
    }

    pub(super) fn ground<'a>(&'a self, host: &Host, port: u16, own: &[IpAddr]) -> Ground<'a> {
        if let Some(entry) = self.named_denial(host, port) {
            return Ground::Denied(entry);
        }
        let ground =
            self.local_ground(host, host, port, own).unwrap_or_else(|| self.listing(host, port));
        if !ground.allows() && !matches!(ground, Ground::Unlisted) {
            return ground;
        }
        self.port_refusal(host, port).map_or(ground, Ground::Port)
    }

    /// A rule for the host, if none of them permits the port.
    pub(super) fn port_refusal(&self, host: &Host, port: u16) -> Option<&Sourced<Rule>> {
        let rules = self.winning_rules(host, port);
        rules.first().copied().filter(|_| !rules.iter().any(|rule| rule.value.permits_port(port)))
    }

    fn named_denial(&self, host: &Host, port: u16) -> Option<&Sourced<HostPattern>> {
        let mut named = self.denied_domains.iter().filter(|entry| !entry.value.is_wildcard());
        named.find(|entry| entry.value.matches(host, port))
    }

    /// Decides on forbidden addresses and on this machine, where the lists' defaults have no say.
    /// `asked` is the target's host, and `host` is that again or an answer to its lookup.
    fn local_ground(
        &self,
        asked: &Host,
        host: &Host,
        port: u16,
        own: &[IpAddr],
    ) -> Option<Ground<'_>> {
        let loopback = host.is_loopback();
        if let Some(address) = host.address() {
            match AddressClass::of(address) {
                AddressClass::Forbidden(what) => return Some(Ground::Forbidden(address, what)),
                _ if loopback || own.contains(&address) => {}
                // Its packets would go out to a relay, whatever is inside the address.
                class if class == AddressClass::Loopback || own.contains(&unwrapped(address)) => {
                    return Some(Ground::Forbidden(address, "a relayed address of this machine"));
                }
                _ => return None,
            }
        } else if !loopback {
            return None;
        }
        let itself = HostPattern::only(host, None).hosts;
        let listed = self.allowed().iter().find(|entry| {
            let hosts = &entry.value.hosts;
            entry.value.matches(host, port) && (*hosts == itself || loopback && hosts.is_loopback())
        });
        let Some(opened) =
            self.host_port(port).map(Ground::HostPort).or(listed.map(Ground::Listed))
        else {
            return Some(Ground::ThisMachine);
        };
        let stands_alone = !loopback && listed.is_some();
        Some(self.loopback_limit(asked, port).filter(|_| !stands_alone).unwrap_or(opened))
    }

    /// A server of this machine may answer at all of its addresses, so a deny or a rule on one
    /// loopback spelling closes the others, and the names that lead here with no rule of their own.
    fn loopback_limit(&self, asked: &Host, port: u16) -> Option<Ground<'_>> {
        let binds = |pattern: &HostPattern| {
            pattern.hosts.is_loopback() && pattern.port.is_none_or(|own| own == port)
        };
        if let Some(entry) = self.denied_domains.iter().find(|entry| binds(&entry.value)) {
            return Some(Ground::Denied(entry));
        }
        let mut limits = self.rules.iter().filter(|rule| binds(&rule.value.host));
        let limit = limits.find(|rule| !rule.value.leaves_open(port))?;
        let own_rules = self.winning_rules(asked, port);
        let is_ruled = own_rules.iter().any(|rule| rule.value.host.hosts.is_name_or_loopback());
        (!is_ruled).then_some(Ground::RuledMachine(limit))
    }

    /// A named allow, then `*` in the deny list, then the allow list's default.
    fn listing(&self, host: &Host, port: u16) -> Ground<'_> {
        let matching = |entry: &&Sourced<HostPattern>| entry.value.matches(host, port);
        let blanket = self.denied_domains.iter().filter(matching);
        let blanket = blanket.max_by_key(|entry| entry.value.port);
        // `*:22` would mean nothing beside an allowlist if naming a host overrode it.
        let needs_port = blanket.is_some_and(|entry| entry.value.port.is_some());
        let names_it = |entry: &&Sourced<HostPattern>| {
            !entry.value.is_wildcard() && (!needs_port || entry.value.port.is_some())
        };
        if let Some(entry) = self.allowed().iter().filter(matching).find(names_it) {
            return Ground::Listed(entry);
        }
        if let Some(entry) = blanket {
            return Ground::Denied(entry);
        }
        let has_allowlist = self.allowed_domains.is_some();
        let default = match self.allowed().iter().find(matching) {
            Some(entry) => Ground::Listed(entry),
            None if has_allowlist => Ground::Unlisted,
            None => Ground::NoAllowlist,
        };
        match host.address() {
            Some(_) if self.names_a_host() => Ground::CouldBeNamed { has_allowlist },
            Some(address) => match self.private_refusal(host, address, port) {
                Some(_) if !default.allows() => Ground::UnlistedPrivate,
                refusal => refusal.unwrap_or(default),
            },
            None => default,
        }
    }

    fn private_refusal(&self, host: &Host, address: IpAddr, port: u16) -> Option<Ground<'_>> {
        let answer = Host::from(address);
        let ranges = self.allowed().iter().filter(|entry| !entry.value.is_wildcard());
        let opened = AddressClass::of(address) != AddressClass::Private
            || self.allow_private.iter().any(|entry| entry.value.matches(host, port))
            || ranges.chain(&self.allow_private).any(|entry| entry.value.matches(&answer, port));
        (!opened).then_some(Ground::Private(address))
    }

    /// Whether a restriction rests on a name, which a bare address could get around.
    pub(super) fn names_a_host(&self) -> bool {
        let denied = self.denied_domains.iter().map(|entry| &entry.value);
        let ruled = self.rules.iter().map(|rule| &rule.value.host);
        denied.chain(ruled).any(|pattern| pattern.hosts.is_name())
    }

    /// A rule on an address, which a name with no rule of its own would get around.
    fn sidestepped_rule(&self, target: &Target, answer: &Host) -> Option<&Sourced<Rule>> {
        let named = |host| {
            let rules = self.winning_rules(host, target.port).into_iter();
            rules.filter(|rule| rule.value.host.hosts != Hosts::Any)
        };
        let is_open = || {
            self.port_refusal(answer, target.port).is_none()
                && self.request_rules(answer, target.port).is_empty()
        };
        named(answer).next().filter(|_| named(&target.host).next().is_none() && !is_open())
    }

    /// The rules of the most specific pattern that matches.
    fn winning_rules(&self, host: &Host, port: u16) -> Vec<&Sourced<Rule>> {
        let matching = self.rules.iter().filter(|rule| rule.value.host.matches(host, port));
        let mut rules: Vec<_> = matching.collect();
        let best = rules.iter().map(|rule| rule.value.host.specificity()).max();
        rules.retain(|rule| Some(rule.value.host.specificity()) == best);
        rules
    }

    /// The rules whose union is what may be requested, or none if anything may.
    pub(super) fn request_rules(&self, host: &Host, port: u16) -> Vec<&Sourced<Rule>> {
        let mut rules = self.winning_rules(host, port);
        rules.retain(|rule| rule.value.permits_port(port) && rule.value.speaks_of_requests());
        if rules.iter().any(|rule| !rule.value.limits_requests()) || self.is_excluded(host, port) {
            rules.clear();
        }
        rules
    }
}
