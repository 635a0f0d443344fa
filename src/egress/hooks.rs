//! Where an embedder takes part in network decisions.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode};

use crate::policy::network::{HostPattern, Target};

/// Callbacks that take part in a jail's network decisions.
///
/// Each runs on a thread of its own, so it may block. One that panics refuses.
///
/// ```
/// use vis_jail::egress::{Answer, Filter, Hooks, Request};
/// use vis_jail::policy::network::HostPattern;
///
/// struct NoDeletes;
///
/// impl Filter for NoDeletes {
///     fn request(&self, request: &Request) -> Result<(), String> {
///         if request.method == "DELETE" { Err("nothing is deleted here".into()) } else { Ok(()) }
///     }
/// }
///
/// let hooks = Hooks::default()
///     .filter([HostPattern::parse("api.github.com")?], NoDeletes)
///     .ask(|target| if target.port == 443 { Answer::Once } else { Answer::No });
/// # Ok::<(), String>(())
/// ```
#[derive(Clone, Default)]
pub struct Hooks {
    pub(super) filter: Option<(Vec<HostPattern>, Arc<dyn Filter>)>,
    pub(super) ask: Option<Arc<Ask>>,
    pub(super) keeps_to_loopback: bool,
}

type Ask = dyn Fn(&Target) -> Answer + Send + Sync;

impl Hooks {
    /// For the security harness: every name has the address 127.0.0.1, and no resolver is asked.
    pub(crate) fn keeping_to_loopback() -> Self {
        Self { keeps_to_loopback: true, ..Self::default() }
    }

    /// Shows the filter every request to these hosts that the policy allows, and its response.
    ///
    /// Their TLS is decrypted, and bytes that are not HTTP are refused. Hosts in
    /// `exclude_domains` are left alone.
    #[must_use]
    pub fn filter(
        mut self,
        hosts: impl IntoIterator<Item = HostPattern>,
        filter: impl Filter + 'static,
    ) -> Self {
        self.filter = Some((hosts.into_iter().collect(), Arc::new(filter)));
        self
    }

    /// Asks about a public host that is neither allowed nor denied, one question at a time.
    /// The name is not looked up before the answer.
    #[must_use]
    pub fn ask(mut self, ask: impl Fn(&Target) -> Answer + Send + Sync + 'static) -> Self {
        self.ask = Some(Arc::new(ask));
        self
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks")
            .field("filter", &self.filter.as_ref().map(|(hosts, _)| hosts))
            .field("ask", &self.ask.is_some())
            .finish()
    }
}

/// An answer about one host and port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// Allows this one connection, or this one plain HTTP request.
    Once,
    /// Allows it until the jail ends.
    ForThisRun,
    /// Refuses it until the jail ends, so that retries do not ask again.
    No,
}

/// Sees the heads of requests and responses, and may refuse them with a reason.
///
/// It sees stand-in credentials, never the real ones.
pub trait Filter: Send + Sync {
    /// Called before anything of the request is sent on.
    fn request(&self, _request: &Request) -> Result<(), String> {
        Ok(())
    }

    /// Called before anything of the response reaches the command.
    fn response(&self, _request: &Request, _response: &Response) -> Result<(), String> {
        Ok(())
    }
}

/// The head of a request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Where it goes.
    pub target: Target,
    /// Whether it travels over TLS.
    pub tls: bool,
    /// The method.
    pub method: Method,
    /// The path, exactly as it is sent on.
    pub path: String,
    /// The query, without its `?`.
    pub query: Option<String>,
    /// The headers.
    pub headers: HeaderMap,
}

/// The head of a response.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Response {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
}
