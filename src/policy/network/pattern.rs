//! Sets of hosts, as the config writes them.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::address::unwrapped;
use super::host::{Host, is_within, split_port};

/// A set of hosts, on one port or on all.
///
/// `github.com` and `*.github.com` both cover the name and its subdomains, `=github.com` covers
/// that name alone, and `*` covers everything. Addresses and CIDR ranges are patterns too, and
/// any pattern may end in `:port`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern {
    pub(super) hosts: Hosts,
    pub(super) port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Hosts {
    Any,
    Domain(Box<str>),
    Exact(Box<str>),
    Range(IpNet),
}

impl HostPattern {
    /// The pattern `*`.
    pub fn any() -> Self {
        Self { hosts: Hosts::Any, port: None }
    }

    /// The narrowest pattern for a host, and for a port if one is given.
    pub fn only(host: &Host, port: Option<u16>) -> Self {
        let hosts = match host.address() {
            Some(address) => Hosts::Range(unwrapped(address).into()),
            None => Hosts::Exact(host.to_string().into()),
        };
        Self { hosts, port }
    }

    /// Reads a pattern. One that could never match is an error that shows the right form.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some((_, rest)) = text.split_once("://") {
            return Err(not_a_host(text, "a URL", rest));
        }
        if text.contains('@') {
            return Err(not_a_host(text, "a login", text));
        }
        if text.contains([',', ' ']) {
            return Err(format!("{text:?} holds several hosts; give each an entry of its own"));
        }
        let (hosts, port) = split_port(text)?;
        Ok(Self { hosts: Hosts::parse(hosts)?, port })
    }

    /// Whether the pattern covers this host on this port.
    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.port.is_none_or(|own| own == port) && self.hosts.contains(host)
    }

    /// Whether everything that `other` matches is matched by this pattern too.
    pub fn covers(&self, other: &Self) -> bool {
        self.port.is_none_or(|port| other.port == Some(port)) && self.hosts.covers(&other.hosts)
    }

    /// Whether this is `*`, with or without a port.
    pub fn is_wildcard(&self) -> bool {
        self.hosts == Hosts::Any
    }

    /// Whether a limit on this pattern holds wherever one on `other` does. A limit on loopback
    /// holds for all of this machine.
    pub(super) fn limits_all_of(&self, other: &Self) -> bool {
        self.covers(other) && (self.hosts.is_loopback() || !other.hosts.is_loopback())
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.shares_a_port_with(other)
            && (self.hosts.covers(&other.hosts) || other.hosts.covers(&self.hosts))
    }

    pub(super) fn shares_a_port_with(&self, other: &Self) -> bool {
        self.port.zip(other.port).is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// Orders patterns that match one host: the greater one is the more specific.
    pub(super) fn specificity(&self) -> (usize, bool) {
        let hosts = match &self.hosts {
            Hosts::Any => 0,
            Hosts::Domain(name) => name.len(),
            Hosts::Exact(name) => name.len() + 1,
            Hosts::Range(range) => usize::from(range.prefix_len()) + 1,
        };
        (hosts, self.port.is_some())
    }
}

fn not_a_host(text: &str, what: &str, rest: &str) -> String {
    // Whatever comes before an `@` may be a password, so it is not repeated.
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    let shown = if text.contains('@') { "this".to_owned() } else { format!("{text:?}") };
    format!("{shown} is {what}, not a host; write {host:?}, and limit paths with `rules`")
}

impl Hosts {
    fn parse(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::Any);
        }
        if let Some((before, _)) = text.split_once('/') {
            return match text.trim_matches(['[', ']']).parse::<IpNet>() {
                Ok(range) => Ok(Self::Range(unwrapped_range(range))),
                Err(_) if before.trim_start_matches('[').parse::<IpAddr>().is_ok() => {
                    Err(format!("{text:?} is not a CIDR range, such as \"10.0.0.0/8\""))
                }
                Err(_) => Err(not_a_host(text, "a path", text)),
            };
        }
        let exact = text.strip_prefix('=');
        let name = exact.or(text.strip_prefix("*.")).or(text.strip_prefix('.')).unwrap_or(text);
        if name.contains('*') {
            return Err(format!(
                "{text:?} has `*` where it cannot stand; write \"example.com\" for a name and its \
                 subdomains, or a CIDR range such as \"10.0.0.0/8\" for addresses"
            ));
        }
        let host = Host::parse(name)?;
        Ok(match host.name() {
            Some(name) if exact.is_none() => Self::Domain(name.into()),
            _ => HostPattern::only(&host, None).hosts,
        })
    }

    /// `localhost` and the loopback addresses stand for one another, since a program that connects
    /// directly shows only the address.
    pub(super) fn contains(&self, host: &Host) -> bool {
        match (self, host.name(), host.address()) {
            (Self::Any, ..) => true,
            (Self::Domain(domain), Some(name), _) => is_within(name, domain),
            (Self::Exact(exact), Some(name), _) => **exact == *name,
            (Self::Range(range), _, Some(address)) => {
                range.contains(&unwrapped(address)) || range.contains(&address)
            }
            _ => self.is_loopback() && host.is_loopback(),
        }
    }

    pub(super) fn is_loopback(&self) -> bool {
        match self {
            Self::Any => false,
            Self::Domain(name) | Self::Exact(name) => is_within(name, "localhost"),
            Self::Range(range) => range.network().is_loopback() && range.broadcast().is_loopback(),
        }
    }

    pub(super) fn range(&self) -> Option<IpNet> {
        if let Self::Range(range) = self { Some(*range) } else { None }
    }

    pub(super) fn is_name(&self) -> bool {
        matches!(self, Self::Domain(_) | Self::Exact(_))
    }

    pub(super) fn is_name_or_loopback(&self) -> bool {
        self.is_name() || self.is_loopback()
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (Self::Domain(domain), Self::Domain(name) | Self::Exact(name)) => {
                is_within(name, domain)
            }
            (Self::Range(range), Self::Range(inner)) => range.contains(inner),
            _ => self == other,
        }
    }
}

/// A range of mapped addresses, as the IPv4 range that it stands for.
fn unwrapped_range(range: IpNet) -> IpNet {
    match range.addr().to_canonical() {
        IpAddr::V4(inner) if range.prefix_len() >= 96 => {
            IpNet::new_assert(inner.into(), range.prefix_len() - 96).trunc()
        }
        _ => range.trunc(),
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bracketed = self.port.is_some() && matches!(self.hosts, Hosts::Range(IpNet::V6(_)));
        let (open, close) = if bracketed { ("[", "]") } else { ("", "") };
        match &self.hosts {
            Hosts::Any => f.write_str("*"),
            Hosts::Domain(name) => f.write_str(name),
            Hosts::Exact(name) => write!(f, "={name}"),
            Hosts::Range(range) if range.prefix_len() == range.max_prefix_len() => {
                write!(f, "{open}{}{close}", range.addr())
            }
            Hosts::Range(range) => write!(f, "{open}{range}{close}"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
