use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::sniff::{Opening, sniff};
use super::token::Token;
use super::{Answer, Egress, Hooks, socks, steer};
use crate::config::Loader;
use crate::events::Observer;
use crate::plan::Plan;
use crate::policy::Sourced;
use crate::policy::network::{HostPattern, Target};

/// There is no runtime, so whatever reaches for a socket or a timer panics.
fn at_once<T>(work: impl Future<Output = T>) -> T {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => panic!("it waits for something"),
    }
}

/// What a tunnel's first bytes are taken for, unless more are needed. Only TLS has server names.
pub fn opening(bytes: &[u8], patient: bool) -> Option<(String, Option<Vec<String>>)> {
    match sniff(bytes, patient) {
        Opening::Unfinished => None,
        Opening::Tls(names) => Some(("Tls".into(), Some(names))),
        other => Some((format!("{other:?}"), None)),
    }
}

/// The SOCKS handshake, with or without a token.
pub struct Socks(Option<Token>);

impl Socks {
    /// Also gives the password.
    pub fn with_token() -> (Self, String) {
        let token = Token::new().unwrap();
        let password = token.user_info().split_once(':').unwrap().1.into();
        (Self(Some(token)), password)
    }

    /// Asks for no password.
    pub fn open() -> Self {
        Self(None)
    }

    /// The target, what was said to the client, and the bytes that were left unread.
    pub fn greet<'a>(&self, mut sent: &'a [u8]) -> (Option<Target>, Vec<u8>, &'a [u8]) {
        let mut said = Vec::new();
        let mut client = tokio::io::join(&mut sent, &mut said);
        let request = at_once(socks::read_request(&mut client, self.0.as_ref()));
        (request.ok().and_then(Result::ok), said, sent)
    }
}

/// The DNS of a jail that refuses these hosts and would ask about all others, so it looks none up.
pub fn dns(denied: &str) -> impl Fn(&[u8], bool) -> Option<Vec<u8>> + use<> {
    let mut policy = Loader::new().vanilla().no_workspace().no_network().load().unwrap();
    let denied = Sourced::new(HostPattern::parse(denied).unwrap(), Default::default());
    policy.network.denied_domains = vec![denied];
    let plan = Plan::new(&policy, &Observer::default()).unwrap();
    let hooks = Hooks::default().ask(|_| Answer::No);
    let gate = Egress::new(&policy, &plan, Vec::new(), hooks, Observer::new(|_| ())).unwrap().gate;
    move |query, datagram| at_once(steer::dns::respond(&gate, query, datagram))
}
