//! Limits on one host's ports, methods and paths.

use std::fmt;

use super::HostPattern;
use super::path::PathGlob;

/// Limits on a host that is otherwise allowed. A rule never allows a host by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    /// The hosts that the rule is about. The most specific rule for a host wins.
    pub host: HostPattern,
    /// A ready-made set of methods.
    pub access: Option<Access>,
    /// Methods that are permitted on every path, beside those of `access`.
    pub methods: Option<Vec<Method>>,
    /// Requests that are permitted beside those.
    pub allow: Option<Vec<RequestPattern>>,
    /// The only ports that may be reached.
    pub ports: Option<Vec<u16>>,
}

impl Rule {
    /// A rule that limits nothing yet.
    pub fn new(host: HostPattern) -> Self {
        Self { host, access: None, methods: None, allow: None, ports: None }
    }

    /// Whether enforcing the rule means reading requests.
    pub fn limits_requests(&self) -> bool {
        self.speaks_of_requests() && !self.permits_everywhere("*")
    }

    pub(super) fn speaks_of_requests(&self) -> bool {
        self.access.is_some() || self.methods.is_some() || self.allow.is_some()
    }

    pub(super) fn leaves_open(&self, port: u16) -> bool {
        !self.limits_requests() && self.permits_port(port)
    }

    pub(super) fn permits_port(&self, port: u16) -> bool {
        self.ports.as_ref().is_none_or(|ports| ports.contains(&port))
    }

    /// Whether the method is permitted whatever the path.
    pub(super) fn permits_everywhere(&self, method: &str) -> bool {
        self.access.is_some_and(|access| access.methods().iter().any(|own| names(own, method)))
            || self.methods.iter().flatten().any(|own| names(&own.0, method))
            || self.paths_for(method).any(|path| path.0 == "/**")
    }

    pub(super) fn paths_for(&self, method: &str) -> impl Iterator<Item = &PathGlob> {
        let patterns = self.allow.iter().flatten();
        patterns.filter(move |own| names(&own.method.0, method)).map(|pattern| &pattern.path)
    }

    /// How many entries it has.
    pub(super) fn size(&self) -> usize {
        1 + self.methods.as_ref().map_or(0, Vec::len)
            + self.allow.as_ref().map_or(0, Vec::len)
            + self.ports.as_ref().map_or(0, Vec::len)
    }

    /// Every method that the rule mentions.
    pub(super) fn named_methods(&self) -> impl Iterator<Item = &str> {
        let allowed = self.allow.iter().flatten().map(|pattern| &pattern.method);
        let listed = self.methods.iter().flatten().chain(allowed).map(|method| &*method.0);
        self.access.iter().flat_map(|access| access.methods().iter().copied()).chain(listed)
    }
}

fn names(listed: &str, method: &str) -> bool {
    listed == "*" || listed == method
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<String> = self.access.iter().map(Access::to_string).collect();
        parts.extend(self.methods.iter().flatten().map(Method::to_string));
        parts.extend(self.allow.iter().flatten().map(RequestPattern::to_string));
        if parts.is_empty() {
            parts.push(if self.speaks_of_requests() { "none" } else { "any method" }.into());
        }
        write!(f, "{}: {}", self.host, parts.join(", "))?;
        self.ports.as_ref().map_or(Ok(()), |ports| write!(f, " on ports {ports:?}"))
    }
}

/// A ready-made set of methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// No method.
    None,
    /// GET, HEAD and OPTIONS.
    ReadOnly,
    /// Every method.
    Full,
}

impl Access {
    /// Reads any of the config's spellings.
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "read-only" | "ro" | "readonly" => Ok(Self::ReadOnly),
            "full" | "all" | "read-write" | "rw" | "readwrite" => Ok(Self::Full),
            "none" | "deny" | "closed" => Ok(Self::None),
            _ => Err(format!("{text:?} is not an access level; write read-only, full or none")),
        }
    }

    fn methods(self) -> &'static [&'static str] {
        match self {
            Self::None => &[],
            Self::ReadOnly => &["GET", "HEAD", "OPTIONS"],
            Self::Full => &["*"],
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::ReadOnly => "read-only",
            Self::Full => "full",
        })
    }
}

/// An HTTP method in upper case, or `*` for all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Method(String);

impl Method {
    /// Reads a method in either case.
    pub fn parse(text: &str) -> Result<Self, String> {
        let method = text.trim().to_ascii_uppercase();
        let letters = method.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
        if method == "*" || (letters && !method.is_empty()) {
            Ok(Self(method))
        } else {
            Err(format!("{text:?} is not one HTTP method, such as GET or POST"))
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A method on the paths that match a pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPattern {
    method: Method,
    path: PathGlob,
}

impl RequestPattern {
    /// In the path, `*` stays in one segment and `**` crosses them. No path means every path.
    pub fn new(method: Method, path: Option<&str>) -> Result<Self, String> {
        Ok(Self { method, path: PathGlob::parse(path.unwrap_or("/**").trim())? })
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path.0)
    }
}
