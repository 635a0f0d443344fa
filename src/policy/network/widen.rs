//! What one network policy allows beyond another. When in doubt, it counts as more.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use super::address::holds_wrapped;
use super::path::PathGlob;
use super::pattern::Hosts;
use super::verdict::Ground;
use super::{Host, HostPattern, NetworkPolicy, Rule};
use crate::policy::{Origin, Sourced};

/// Lookups that comparing two policies may take, so that a stranger's file cannot stall it.
pub(super) const MOST_STEPS: usize = 20_000_000;

/// Comparing two paths takes the product of their lengths, at about this much for a lookup.
const BYTES_IN_A_STEP: usize = 16;

type Found = Vec<Sourced<String>>;

impl NetworkPolicy {
    /// Plain words for each thing that this policy allows beyond `base`.
    pub fn widenings(&self, base: &Self) -> Vec<Sourced<String>> {
        let mut found = Vec::new();
        self.wider_lists(base, &mut found);
        let changed = self.rules != base.rules || self.exclude_domains != base.exclude_domains;
        if changed && !base.rules.is_empty() {
            self.wider_rules(base, &mut found);
        }
        for (ours, theirs, what) in [
            (&self.inbound_ports, &base.inbound_ports, "lets the host connect to the jail's port"),
            (&self.host_ports, &base.host_ports, "reaches the host's own port"),
        ] {
            let old: HashSet<_> = theirs.iter().map(|port| port.value).collect();
            let new = ours.iter().filter(|port| !old.contains(&port.value));
            found.extend(new.map(|port| note(format!("{what} {}", port.value), &port.origin)));
        }
        let mut seen = HashSet::new();
        found.retain(|widening| seen.insert(widening.value.clone()));
        found
    }

    fn wider_lists(&self, base: &Self, found: &mut Found) {
        if self.allowed_domains.is_none() && !base.allows_all_of(&HostPattern::any()) {
            found.push(note("reaches every public host".into(), &Origin::BuiltIn));
        } else if base.names_a_host() && !self.names_a_host() && self.has_open_default() {
            found.push(note("reaches unlisted IP addresses".into(), &Origin::BuiltIn));
        }
        let changes = [
            (self.allowed(), base.allowed(), &self.denied_domains),
            (&base.denied_domains, &self.denied_domains, &Vec::new()),
            (&self.exclude_domains, &base.exclude_domains, &Vec::new()),
            (&self.allow_private, &base.allow_private, &Vec::new()),
        ];
        for (list, other, denies) in changes {
            let each = other.len() + denies.len() + base.denied_domains.len();
            if let Some(entry) = absent_from(list, other).nth(MOST_STEPS / each.max(1)) {
                let words = "changes host patterns that are too many to compare";
                return found.push(note(words.into(), &entry.origin));
            }
        }
        for entry in absent_from(self.allowed(), base.allowed()) {
            let denied = |deny: &Sourced<HostPattern>| {
                !deny.value.is_wildcard() && deny.value.covers(&entry.value)
            };
            if !base.allows_all_of(&entry.value) && !self.denied_domains.iter().any(denied) {
                found.push(note(format!("reaches {}", entry.value), &entry.origin));
            }
        }
        for entry in absent_from(&base.denied_domains, &self.denied_domains) {
            // A wildcard yields to a named allow, so it does not stand in for a named deny.
            let kept = self.denied_domains.iter().map(|own| &own.value);
            if !kept.filter(|own| !own.is_wildcard()).any(|own| own.limits_all_of(&entry.value)) {
                found.push(note(format!("no longer denies {}", entry.value), &entry.origin));
            }
        }
        // An embedder's filter would no longer see them, whatever the rules are.
        for entry in absent_from(&self.exclude_domains, &base.exclude_domains) {
            if base.exclusion_of(&entry.value).is_none() {
                found.push(note(format!("keeps {} from inspection", entry.value), &entry.origin));
            }
        }
        for entry in absent_from(&self.allow_private, &base.allow_private) {
            if !base.allow_private.iter().any(|old| old.value.covers(&entry.value)) {
                let words = if entry.value == HostPattern::any() {
                    "reaches private addresses".into()
                } else {
                    format!("reaches {} at a private address", entry.value)
                };
                found.push(note(words, &entry.origin));
            }
        }
    }

    fn has_open_default(&self) -> bool {
        self.allowed_domains.is_none() || self.allowed().iter().any(|own| own.value.is_wildcard())
    }

    /// Whether listing `pattern` would give nothing new.
    fn allows_all_of(&self, pattern: &HostPattern) -> bool {
        let blankets = || {
            let wildcards = self.denied_domains.iter().filter(|deny| deny.value.is_wildcard());
            wildcards.filter(|deny| deny.value.overlaps(pattern))
        };
        let covering =
            self.allowed().iter().map(|own| &own.value).filter(|own| own.covers(pattern));
        let (wildcards, named): (Vec<_>, Vec<_>) = covering.partition(|own| own.is_wildcard());
        let open = self.allowed_domains.is_none() || !wildcards.is_empty();
        let lifts_port_denial = pattern.port.is_some()
            && blankets().any(|deny| deny.value.port.is_some())
            && named.iter().all(|own| own.port.is_none());
        match &pattern.hosts {
            Hosts::Any => open,
            _ if lifts_port_denial => false,
            // Listing these opens the machine itself, as any single address might.
            hosts if hosts.is_loopback() => named.iter().any(|own| own.hosts.is_loopback()),
            Hosts::Range(range) if range.prefix_len() == range.max_prefix_len() => {
                named.iter().any(|own| own.hosts == pattern.hosts)
            }
            Hosts::Range(_) => !named.is_empty(),
            _ => !named.is_empty() || (open && blankets().next().is_none()),
        }
    }

    /// Compares the two policies at one host and port of every region that the patterns mark out.
    fn wider_rules(&self, base: &Self, found: &mut Found) {
        let origin = &self.rules.first().unwrap_or(&base.rules[0]).origin;
        let too_many = note("changes the rules, which are too many to compare".into(), origin);
        if self.rules.len().saturating_mul(base.rules.len()) > MOST_STEPS {
            return found.push(too_many);
        }
        let rules = || self.rules.iter().chain(&base.rules).map(|rule| &rule.value);
        let lists = self.allowed().iter().chain(&self.exclude_domains).chain(&base.exclude_domains);
        let patterns: HashSet<_> =
            rules().map(|rule| &rule.host).chain(lists.map(|entry| &entry.value)).collect();
        // A name with a rule of its own is no longer held to the rules on its addresses.
        let is_on_addresses = |rule: &&Sourced<Rule>| {
            let hosts = &rule.value.host.hosts;
            matches!(hosts, Hosts::Range(_)) || hosts.is_loopback()
        };
        if let Some(old) = base.rules.iter().find(is_on_addresses) {
            let was_ruled = |hosts| {
                let mut named = base.rules.iter().map(|rule| &rule.value.host);
                named.any(|known| known.hosts.is_name_or_loopback() && known.covers(hosts))
            };
            let new = self.rules.iter().filter(|rule| rule.value.host.hosts.is_name_or_loopback());
            found.extend(new.filter(|rule| !was_ruled(&rule.value.host)).map(|rule| {
                note(
                    format!("frees {} from the rule for {}", rule.value.host, old.value.host),
                    &rule.origin,
                )
            }));
        }
        // Nor is any name, once a rule on `*` has taken the place of the one on its address.
        for old in base.rules.iter().filter(is_on_addresses) {
            let mut kept = self.rules.iter().filter(is_on_addresses);
            if !kept.any(|rule| rule.value.host.limits_all_of(&old.value.host)) {
                found.push(note(format!("loosens the rule \"{}\"", old.value), &old.origin));
            }
        }
        let ruled_ports = rules().flat_map(|rule| rule.ports.iter().flatten().copied());
        let open_ports = self.host_ports.iter().map(|port| port.value);
        let ports = patterns.iter().filter_map(|pattern| pattern.port).chain(ruled_ports);
        let ports: BTreeSet<u16> = ports.chain(open_ports).chain([0]).collect();
        let methods: BTreeSet<&str> = rules().flat_map(Rule::named_methods).chain(["*"]).collect();
        let mut hosts: Vec<Host> = patterns.iter().flat_map(|own| samples(&own.hosts)).collect();
        hosts.extend(Host::parse("localhost"));
        hosts.sort_by_cached_key(Host::to_string);
        let each_lookup = self.size() + base.size();
        let lookups = hosts.len().saturating_mul(ports.len()).saturating_mul(each_lookup);
        let Some(mut steps_left) = MOST_STEPS.checked_sub(lookups) else {
            return found.push(too_many);
        };
        // Such ranges cross inside each other, where no sample lies.
        let ranges = || rules().filter_map(|rule| rule.host.hosts.range());
        if ranges().any(|it| it.addr().is_ipv4()) && ranges().any(holds_wrapped) {
            let words = "changes rules on IPv4 addresses and on IPv6 ones that stand for them";
            return found.push(note(words.into(), origin));
        }

        // A rule's text may be long, and is written once.
        let mut named = HashSet::new();
        for (host, &port) in hosts.iter().flat_map(|host| ports.iter().map(move |p| (host, p))) {
            // A rule on an address also binds the names that lead to it, listed or not.
            // A name that is refused only by default can still be allowed by a flag, or when asked.
            let unreachable = host.name().is_some()
                && match self.ground(host, port, &[]) {
                    Ground::Unlisted | Ground::ThisMachine => false,
                    Ground::Denied(entry) => !entry.value.is_wildcard(),
                    ground => !ground.allows(),
                };
            if unreachable || self.port_refusal(host, port).is_some() {
                continue;
            }
            let (ours, theirs) = (self.request_rules(host, port), base.request_rules(host, port));
            let lifted = match base.port_refusal(host, port) {
                Some(rule) => Some(rule),
                None => theirs.first().copied().filter(|_| {
                    ours.is_empty()
                        || methods
                            .iter()
                            .any(|method| exceeds(&ours, &theirs, method, &mut steps_left))
                }),
            };
            if steps_left == 0 {
                return found.push(too_many);
            }
            if let Some(rule) = lifted.filter(|rule| named.insert(std::ptr::from_ref(*rule))) {
                let origin = ours.first().map_or(&rule.origin, |own| &own.origin);
                found.push(note(format!("loosens the rule \"{}\"", rule.value), origin));
            }
        }
    }

    /// The entries that deciding one host and port may have to look at.
    fn size(&self) -> usize {
        let lists = [self.allowed(), &self.denied_domains, &self.exclude_domains];
        let rules = self.rules.iter().map(|rule| rule.value.size());
        lists.map(<[_]>::len).into_iter().chain(rules).sum::<usize>() + self.host_ports.len()
    }
}

/// With no steps left, it says yes.
fn exceeds(
    ours: &[&Sourced<Rule>],
    theirs: &[&Sourced<Rule>],
    method: &str,
    steps_left: &mut usize,
) -> bool {
    let mut spend = |steps| {
        *steps_left = steps_left.saturating_sub(steps);
        *steps_left > 0
    };
    let size = ours.iter().chain(theirs).map(|rule| rule.value.size()).sum();
    if !spend(size) {
        return true;
    }
    let everywhere =
        |rules: &[&Sourced<Rule>]| rules.iter().any(|rule| rule.value.permits_everywhere(method));
    let mut paths = ours.iter().flat_map(|rule| rule.value.paths_for(method));
    let old: Vec<_> = theirs.iter().flat_map(|rule| rule.value.paths_for(method)).collect();
    let known = |path: &PathGlob| {
        let cost = |old: &PathGlob| 1 + old.0.len() * path.0.len() / BYTES_IN_A_STEP;
        old.iter().take_while(|old| spend(cost(old))).any(|old| old.covers(path))
    };
    !everywhere(theirs) && (everywhere(ours) || !paths.all(known))
}

/// Hosts on each side of every edge of the set.
fn samples(hosts: &Hosts) -> Vec<Host> {
    match hosts {
        Hosts::Any => vec![Host::unnamed_under("")],
        Hosts::Domain(name) | Hosts::Exact(name) => {
            Host::parse(name).into_iter().chain([Host::unnamed_under(name)]).collect()
        }
        Hosts::Range(range) => {
            let step = |address, by: i32| match address {
                IpAddr::V4(v4) => Ipv4Addr::from(v4.to_bits().wrapping_add_signed(by)).into(),
                IpAddr::V6(v6) => IpAddr::V6(v6.to_bits().wrapping_add_signed(by.into()).into()),
            };
            let (first, last) = (range.network(), range.broadcast());
            [step(first, -1), first, last, step(last, 1)].map(Host::from).into()
        }
    }
}

/// The entries of `list` that `other` does not have word for word.
fn absent_from<'a>(
    list: &'a [Sourced<HostPattern>],
    other: &'a [Sourced<HostPattern>],
) -> impl Iterator<Item = &'a Sourced<HostPattern>> {
    let known: HashSet<&HostPattern> = other.iter().map(|entry| &entry.value).collect();
    list.iter().filter(move |entry| !known.contains(&entry.value))
}

fn note(words: String, origin: &Origin) -> Sourced<String> {
    Sourced::new(words, origin.clone())
}
