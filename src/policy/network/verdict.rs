//! A decision, and the words for it. The words are made only when somebody asks.

use std::net::IpAddr;

use super::{Host, HostPattern, Rule, Target};
use crate::policy::Sourced;

/// What the policy says about a lookup, a connection or a request.
#[derive(Clone, Debug)]
pub struct Verdict<'a> {
    pub(super) host: &'a Host,
    pub(super) port: Option<u16>,
    pub(super) ground: Ground<'a>,
}

#[derive(Clone, Debug)]
pub(super) enum Ground<'a> {
    // These allow.
    Listed(&'a Sourced<HostPattern>),
    NoAllowlist,
    HostPort(&'a Sourced<u16>),
    Permitted { rule: &'a Sourced<Rule>, normal_path: Option<String> },
    NoRule,
    // These refuse.
    Denied(&'a Sourced<HostPattern>),
    Unlisted,
    UnlistedPrivate,
    CouldBeNamed { has_allowlist: bool },
    Forbidden(IpAddr, &'static str),
    Private(IpAddr),
    ThisMachine,
    RuledAddress(IpAddr, &'a Sourced<Rule>),
    RuledMachine(&'a Sourced<Rule>),
    Port(&'a Sourced<Rule>),
    Request { rule: &'a Sourced<Rule>, method: &'a str, path: String },
    AmbiguousPath { rule: &'a Sourced<Rule>, method: &'a str, cause: &'static str },
}

impl<'a> Verdict<'a> {
    pub(super) fn on(target: &'a Target, ground: Ground<'a>) -> Self {
        Self { host: &target.host, port: Some(target.port), ground }
    }

    /// Whether it may go ahead.
    pub fn is_allowed(&self) -> bool {
        self.ground.allows()
    }

    /// Whether all that stands in the way is that no list names the host.
    pub(crate) fn is_undecided(&self) -> bool {
        matches!(self.ground, Ground::Unlisted)
    }

    /// The path to send on, when the verdict rests on a normalised reading of it.
    pub fn checked_path(&self) -> Option<&str> {
        match &self.ground {
            Ground::Permitted { normal_path, .. } => normal_path.as_deref(),
            _ => None,
        }
    }

    /// The deciding rule and where it was written, in one line.
    pub fn reason(&self) -> String {
        let at = |rule: &Sourced<Rule>| format!("the rule \"{}\" ({})", rule.value, rule.origin);
        match &self.ground {
            Ground::Listed(entry) => {
                format!("allowed_domains has {} ({})", entry.value, entry.origin)
            }
            Ground::NoAllowlist => "with no allowed_domains, public hosts are allowed".into(),
            Ground::HostPort(port) => format!("host_ports has {} ({})", port.value, port.origin),
            Ground::Permitted { rule, .. } => format!("{} permits it", at(rule)),
            Ground::NoRule => "no rule limits this host's requests".into(),
            Ground::Denied(entry) => {
                format!("denied_domains has {} ({})", entry.value, entry.origin)
            }
            Ground::Unlisted | Ground::UnlistedPrivate => "not in allowed_domains".into(),
            Ground::CouldBeNamed { .. } => {
                "an unlisted address could be a host that denied_domains or a rule names".into()
            }
            Ground::Forbidden(address, what) => {
                format!("{address} is {what}, which is never reachable")
            }
            Ground::Private(address) => format!("{address} is a private address"),
            Ground::ThisMachine => "it is this machine, and the port is not in host_ports".into(),
            Ground::RuledAddress(address, rule) => {
                format!("its address {address} is limited by {}", at(rule))
            }
            Ground::RuledMachine(rule) => {
                format!("it is this machine, which must be reached by the host in {}", at(rule))
            }
            Ground::Port(rule) => format!("{} does not permit this port", at(rule)),
            Ground::Request { rule, method, .. } => {
                format!("{} does not permit this {method}", at(rule))
            }
            Ground::AmbiguousPath { rule, cause, .. } => {
                format!("the path is ambiguous, with {cause}, and {} depends on it", at(rule))
            }
        }
    }

    /// For a refusal, the narrowest flag or YAML line that would allow it, if any would.
    pub fn fix(&self) -> Option<String> {
        let only = HostPattern::only(self.host, self.port);
        let extend = |rule: &Sourced<Rule>, line: String| {
            format!("add `{line}` to the rule for {} ({})", rule.value.host, rule.origin)
        };
        Some(match &self.ground {
            Ground::Denied(entry) if !entry.value.is_wildcard() => {
                format!("remove {} from denied_domains ({})", entry.value, entry.origin)
            }
            Ground::CouldBeNamed { has_allowlist: false } => {
                format!("--allow-domain '{only}' --allow-domain '*'")
            }
            Ground::Denied(_)
            | Ground::Unlisted
            | Ground::UnlistedPrivate
            | Ground::CouldBeNamed { .. } => {
                format!("--allow-domain '{only}'")
            }
            Ground::Private(_) => format!("jail.network.allow_private: [\"{only}\"]"),
            Ground::ThisMachine => format!("--host-port {}", self.port?),
            Ground::RuledAddress(..) => format!("add a rule for \"{only}\""),
            Ground::Port(rule) => extend(rule, format!("ports: [{}]", self.port?)),
            Ground::Request { rule, method, path } => {
                extend(rule, format!("allow: [{{method: {method}, path: {path:?}}}]"))
            }
            Ground::AmbiguousPath { rule, method, .. } => {
                extend(rule, format!("methods: [{method}]"))
            }
            _ => return None,
        })
    }
}

impl Ground<'_> {
    pub fn allows(&self) -> bool {
        use Ground::{HostPort, Listed, NoAllowlist, NoRule, Permitted};
        matches!(self, Listed(_) | NoAllowlist | HostPort(_) | Permitted { .. } | NoRule)
    }
}
