//! Host names and addresses, in the one spelling that is both matched and dialled.

use std::fmt;
use std::net::IpAddr;

/// A validated host in canonical form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host(Form);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Form {
    Name(Box<str>),
    Address(IpAddr),
}

impl Host {
    /// Settles case, a trailing dot, IDNA, brackets and every spelling of an IP address.
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(address.into());
        }
        let invalid = || format!("{text:?} is not a host name or an IP address");
        // Percent signs would be decoded by some readers of the name and not by others.
        if text.len() > 1024 || text.contains('%') {
            return Err(invalid());
        }
        match url::Host::parse(text).map_err(|_| invalid())? {
            url::Host::Ipv4(address) => Ok(IpAddr::V4(address).into()),
            url::Host::Ipv6(address) => Ok(IpAddr::V6(address).into()),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let valid = name.len() <= 253 && name.split('.').all(is_label);
                valid.then(|| Self(Form::Name(name.into()))).ok_or_else(invalid)
            }
        }
    }

    /// Stands for the names under a domain that no pattern mentions. None can spell this one.
    pub(super) fn unnamed_under(domain: &str) -> Self {
        Self(Form::Name(format!("*.{domain}").into()))
    }

    /// The name, in lower-case ASCII, unless this is an address.
    pub fn name(&self) -> Option<&str> {
        match &self.0 {
            Form::Name(name) => Some(name),
            Form::Address(_) => None,
        }
    }

    /// The address, unless this is a name.
    pub fn address(&self) -> Option<IpAddr> {
        match self.0 {
            Form::Name(_) => None,
            Form::Address(address) => Some(address),
        }
    }

    /// Whether this is `localhost`, a name under it, or a loopback address.
    pub fn is_loopback(&self) -> bool {
        match &self.0 {
            Form::Name(name) => is_within(name, "localhost"),
            Form::Address(address) => address.is_loopback(),
        }
    }
}

fn is_label(label: &str) -> bool {
    let permitted = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    (1..=63).contains(&label.len()) && label.bytes().all(permitted)
}

/// Whether `name` is `domain` or lies under it, on a label boundary.
pub(super) fn is_within(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self(Form::Address(address.to_canonical()))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Name(name) => f.write_str(name),
            Form::Address(address) => address.fmt(f),
        }
    }
}

/// A host and a TCP port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Target {
    /// The host.
    pub host: Host,
    /// The port.
    pub port: u16,
}

impl Target {
    /// Pairs a host with a port.
    pub fn new(host: Host, port: u16) -> Self {
        Self { host, port }
    }

    /// Reads `host:port` or `[address]:port`. The port may be left out if there is a default.
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, String> {
        let (host, port) = split_port(text)?;
        let port = port.or(default_port).ok_or_else(|| format!("{text:?} has no port"))?;
        Ok(Self::new(Host::parse(host)?, port))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.address() {
            Some(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            _ => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Takes a `:port` suffix off. An IPv6 address has one only after a closing bracket.
pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>), String> {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            let number = port.parse().ok().filter(|&number| number != 0 && !port.starts_with('+'));
            let number = number.ok_or_else(|| format!("{port:?} is not a port from 1 to 65535"))?;
            Ok((host, Some(number)))
        }
        _ => Ok((text, None)),
    }
}
