//! The way out of a jail: lanes (HTTP, CONNECT, SOCKS5, direct, DNS), one gate and one dialer.

mod abrupt;
mod chain;
pub(crate) mod connector;
mod credentials;
mod dial;
mod eager;
mod failure;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod gate;
mod hooks;
mod http;
mod loopback;
mod proxy;
mod read_ahead;
mod relay;
mod resolve;
mod runtime;
mod sniff;
mod socks;
#[cfg(target_os = "linux")]
mod splice;
mod stand_ins;
#[cfg(target_os = "linux")]
mod steer;
mod token;
mod trust;
mod tunnel;

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

pub use hooks::{Answer, Filter, Hooks, Request, Response};
pub(crate) use loopback::HostProxy;
pub use resolve::own_addresses;
#[cfg(target_os = "linux")]
pub(crate) use steer::{
    Arrival, Doorway, JailSockets, OtherCalls, RESOLVER, Reception, Serving, internet_address,
    stop_pacing,
};

use crate::Error;
use crate::error::Step;
use crate::events::Observer;
use crate::plan::Plan;
use crate::plan::layout::GeneratedFile;
use crate::policy::Policy;
use crate::policy::environment::{Credential, proxy_variables};
use crate::sync::lock;
use credentials::Credentials;
use gate::Gate;
use trust::Trust;

/// Where the proxy listens inside a jail. The port lies above the ephemeral range.
pub(crate) const PROXY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61080);

/// One jail's network, before and while it is served.
pub(crate) struct Egress {
    gate: Arc<Gate>,
    variables: Vec<(OsString, OsString)>,
    files: Vec<GeneratedFile>,
}

impl Egress {
    /// Starts no thread, and makes keys only if something is to be decrypted.
    pub(crate) fn new(
        policy: &Policy,
        plan: &Plan,
        credentials: Vec<Credential>,
        hooks: Hooks,
        observer: Observer,
    ) -> Result<Self, Error> {
        let credentials =
            Credentials::new(credentials, observer.clone()).step(|| "make stand-in credentials")?;
        let decrypts = policy.network.rules.iter().any(|rule| rule.value.limits_requests())
            || !credentials.is_empty()
            || hooks.filter.is_some();
        let (trust, inside) = Trust::new(&policy.launcher, plan, decrypts, &observer)?;
        let (mut variables, files) = (inside.variables, inside.files);
        variables.extend(proxy_variables(format!("http://{PROXY}")));
        variables.extend(credentials.variables());
        #[cfg(target_os = "linux")]
        let files = files.into_iter().chain(steer::resolver_files()).collect();

        let chain = chain::Chain::new(&policy.launcher);
        let gate = Gate::new(policy.network.clone(), credentials, trust, chain, hooks, observer);
        Ok(Self { gate: Arc::new(gate), variables, files })
    }

    /// What the jail sets for every command: the proxy, the CA and the stand-in credentials.
    pub(crate) fn variables(&self) -> Vec<(OsString, OsString)> {
        self.variables.clone()
    }

    /// Hands over the files that the jail supplies. They are large, so they are not kept.
    pub(crate) fn take_files(&mut self) -> Vec<GeneratedFile> {
        std::mem::take(&mut self.files)
    }

    /// Serves the jail until the result is dropped.
    #[cfg(target_os = "linux")]
    pub(crate) fn serve(&self, doorway: Doorway) -> std::io::Result<Serving> {
        Serving::start(self.gate.clone(), doorway)
    }
}

fn random_bytes() -> std::io::Result<[u8; 16]> {
    let bytes = ring::rand::generate(&ring::rand::SystemRandom::new());
    Ok(bytes.map_err(|_| std::io::Error::other("no source of randomness"))?.expose())
}
