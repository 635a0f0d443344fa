//! Who trusts whom: the roots that verify upstreams, and what the command is given to trust.

mod authority;
mod java;
mod roots;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ServerConfig};

use crate::Error;
use crate::error::Step;
use crate::events::Observer;
use crate::plan::Plan;
use crate::plan::content::{Content, Part};
use crate::plan::layout::GeneratedFile;
use crate::policy::Launcher;
use crate::policy::network::Host;
use authority::Authority;
use roots::{BUNDLE_VARIABLES, Roots};

const OWN_BUNDLE: &str = "/run/vis-jail/ca-bundle.pem";

pub(super) struct Trust {
    roots: Roots,
    authority: Option<Authority>,
    /// Without and with an offer of HTTP/2.
    clients: OnceLock<[Arc<ClientConfig>; 2]>,
}

/// What makes the command trust the launcher's roots and the jail's CA.
#[derive(Default)]
pub(super) struct Inside {
    pub variables: Vec<(OsString, OsString)>,
    pub files: Vec<GeneratedFile>,
}

impl Trust {
    pub fn new(
        launcher: &Launcher,
        plan: &Plan,
        decrypts: bool,
        observer: &Observer,
    ) -> Result<(Self, Inside), Error> {
        let roots = Roots::of(launcher, plan, observer);
        let authority = decrypts.then(Authority::new).transpose().step(|| "make the jail's CA")?;
        let own = authority.as_ref().map(Authority::certificate);
        let added: Vec<_> = roots.extra.iter().chain(&roots.inside_only).chain(own).collect();

        let mut inside = Inside::default();
        if added.is_empty() {
            inside.variables = roots::system_variables(launcher);
        } else {
            // Replacing the system's bundle also reaches programs that read no variable.
            let path = Path::new(roots::system_bundle().unwrap_or(OWN_BUNDLE));
            let mut parts = match (path.canonicalize(), path.metadata()) {
                (Ok(real), Ok(about)) if plan.can_read(path) && !plan.can_write(path) => {
                    vec![Part::Copied(real, 0..about.len())]
                }
                _ => roots::system().iter().map(pem).collect(),
            };
            parts.extend(added.iter().copied().map(pem));
            inside.files.push(GeneratedFile { path: path.into(), content: Content(parts) });
            java::add_trust(launcher, plan, &added, &mut inside);
            inside.variables.extend(BUNDLE_VARIABLES.map(|name| (name.into(), path.into())));
        }
        Ok((Self { roots, authority, clients: OnceLock::new() }, inside))
    }

    /// Settings that fully verify an upstream. The system's roots are read on first use.
    pub fn client(&self, offer_http2: bool) -> Arc<ClientConfig> {
        let clients = self.clients.get_or_init(|| {
            let mut http1 = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .expect("ring supports the default versions")
                .with_root_certificates(self.roots.store())
                .with_no_client_auth();
            let mut both = http1.clone();
            http1.alpn_protocols = vec![b"http/1.1".into()];
            both.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            [http1.into(), both.into()]
        });
        clients[usize::from(offer_http2)].clone()
    }

    /// Settings that answer as `host`, with a certificate from the jail's CA.
    pub fn server(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        self.authority.as_ref().ok_or(io::ErrorKind::Unsupported)?.server(host)
    }
}

#[allow(deprecated, reason = "aws-lc-rs spends longer seeding itself than a whole launch takes")]
pub(super) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // The fastest suite goes first: every inspected byte is decrypted and encrypted again.
    let fastest = rustls::CipherSuite::TLS13_AES_128_GCM_SHA256;
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != fastest);
    provider.into()
}

fn pem(certificate: &CertificateDer) -> Part {
    let lines: Vec<_> = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    let body = lines.join("\n");
    Part::Bytes(
        format!("\n-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n").into(),
    )
}
