//! The host's own view of names and addresses, remembered briefly.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;

use super::lock;
use crate::policy::network::Host;

/// Long enough to serve a lookup and the connections that follow it. The system's resolver does
/// not tell how long an answer lives.
const ANSWER_LIFE: Duration = Duration::from_secs(5);
/// Where only a company proxy resolves names, each local lookup may take long to fail.
const FAILURE_LIFE: Duration = Duration::from_secs(60);
const OWN_ADDRESSES_LIFE: Duration = Duration::from_secs(1);

type Addresses = Arc<[IpAddr]>;
/// Shared by everyone who asks while it is under way.
type Lookup = Arc<OnceCell<Result<Addresses, Arc<io::Error>>>>;

fn is_recent_failure((asked, lookup): &(Instant, Lookup)) -> bool {
    matches!(lookup.get(), Some(Err(_))) && asked.elapsed() < FAILURE_LIFE
}

#[derive(Default)]
pub(super) struct Resolver {
    answers: Mutex<HashMap<Host, (Instant, Lookup)>>,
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
        let answer = {
            let mut answers = lock(&self.answers);
            if answers.len() == answers.capacity() {
                answers.retain(|_, it| it.0.elapsed() < ANSWER_LIFE || is_recent_failure(it));
            }
            let fresh = || (Instant::now(), Arc::default());
            let entry = answers.entry(host.clone()).or_insert_with(fresh);
            if entry.0.elapsed() >= ANSWER_LIFE || is_recent_failure(entry) {
                *entry = fresh();
            }
            entry.1.clone()
        };
        let ask = || async {
            let found = tokio::net::lookup_host((name, 0)).await?;
            Ok(found.map(|address| address.ip().to_canonical()).collect())
        };
        let answer = answer.get_or_init(ask).await.clone();
        answer.map_err(|cause| io::Error::new(cause.kind(), cause))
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
