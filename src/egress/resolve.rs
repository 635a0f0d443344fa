//! The host's own view of names and addresses, remembered briefly.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::SetOnce;

use super::dial::in_time;
use super::lock;
use crate::policy::network::Host;

/// Long enough to serve a lookup and the connections that follow it. The system's resolver does
/// not tell how long an answer lives.
const ANSWER_LIFE: Duration = Duration::from_secs(5);
/// Where only a company proxy resolves names, each local lookup may take long to fail.
const FAILURE_LIFE: Duration = Duration::from_secs(60);
const OWN_ADDRESSES_LIFE: Duration = Duration::from_secs(1);

type Addresses = Arc<[IpAddr]>;
/// When it ended, and how. It is shared by everyone who asks while it is under way.
type Lookup = Arc<SetOnce<(Instant, Result<Addresses, Arc<io::Error>>)>>;

fn is_recent_failure(lookup: &Lookup) -> bool {
    lookup.get().is_some_and(|(ended, answer)| answer.is_err() && ended.elapsed() < FAILURE_LIFE)
}

fn is_current(lookup: &Lookup) -> bool {
    lookup.get().is_none_or(|(ended, answer)| answer.is_ok() && ended.elapsed() < ANSWER_LIFE)
}

#[derive(Default)]
pub(super) struct Resolver {
    answers: Mutex<HashMap<Host, Lookup>>,
    own: Mutex<Option<(Instant, Addresses)>>,
    keeps_to_loopback: bool,
}

impl Resolver {
    pub fn new(keeps_to_loopback: bool) -> Self {
        Self { keeps_to_loopback, ..Self::default() }
    }

    /// Looks up a host that has been allowed. The answers are not checked yet.
    pub async fn lookup(&self, host: &Host) -> io::Result<Addresses> {
        let name = match host.name() {
            None => return Ok(host.address().into_iter().collect()),
            Some(_) if host.is_loopback() => {
                return Ok([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into());
            }
            Some(_) if self.keeps_to_loopback => return Ok([Ipv4Addr::LOCALHOST.into()].into()),
            Some(name) => name,
        };
        let ask = || {
            let name = name.to_owned();
            async {
                let found = tokio::net::lookup_host((name, 0)).await?;
                Ok(found.map(|address| address.ip().to_canonical()).collect())
            }
        };
        let answer = self.shared(host, ask).wait().await.1.clone();
        answer.map_err(|cause| io::Error::new(cause.kind(), cause))
    }

    /// A lookup runs to its end even if nobody waits for it, so that a slow failure is remembered.
    fn shared<F>(&self, host: &Host, ask: impl FnOnce() -> F) -> Lookup
    where
        F: Future<Output = io::Result<Addresses>> + Send + 'static,
    {
        let mut answers = lock(&self.answers);
        if let Some(lookup) = answers.get(host).filter(|it| is_current(it)) {
            return lookup.clone();
        }
        if answers.len() == answers.capacity() {
            answers.retain(|_, it| is_current(it) || is_recent_failure(it));
        }
        let (lookup, answer) = (Lookup::default(), in_time(ask()));
        answers.insert(host.clone(), lookup.clone());
        let cell = lookup.clone();
        tokio::spawn(async move {
            let answer = answer.await.map_err(Arc::new);
            drop(cell.set((Instant::now(), answer)));
        });
        lookup
    }

    pub fn failed_lately(&self, host: &Host) -> bool {
        lock(&self.answers).get(host).is_some_and(is_recent_failure)
    }

    pub fn own_addresses(&self) -> io::Result<Addresses> {
        let mut own = lock(&self.own);
        match &*own {
            Some((read, addresses)) if read.elapsed() < OWN_ADDRESSES_LIFE => Ok(addresses.clone()),
            _ => Ok(own.insert((Instant::now(), own_addresses()?.into())).1.clone()),
        }
    }
}

/// The addresses of this machine's interfaces, for
/// [`NetworkPolicy::decide`](crate::policy::network::NetworkPolicy::decide).
pub fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
        v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    Ok(addresses.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_is_remembered_after_its_asker_has_left() {
        let (resolver, host) = (Resolver::default(), Host::parse("slow.test").unwrap());
        let (fail, failure) = tokio::sync::oneshot::channel();
        drop(resolver.shared(&host, || async { Err(failure.await.unwrap()) }));
        let second = resolver.shared(&host, || async { panic!("one is under way") });
        assert!(!resolver.failed_lately(&host));
        fail.send(io::ErrorKind::TimedOut.into()).unwrap();
        assert!(second.wait().await.1.is_err());
        assert!(resolver.failed_lately(&host));
    }
}
