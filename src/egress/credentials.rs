//! Secrets that never enter the jail. The command holds stand-ins, and the proxy swaps them.

use std::ffi::OsString;
use std::io;
use std::sync::Once;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::random_bytes;
use crate::events::Observer;
use crate::policy::environment::Credential;
use crate::policy::network::Target;

/// A header carries credentials if its name holds one of these. Servers quote other headers in
/// their pages and errors, such as an unknown API version, which would hand the secret over.
#[rustfmt::skip]
const CARRIERS: [&str; 11] = [
    "auth", "token", "key", "secret", "pass", "credential", "cookie", "session",
    "websocket-protocol", "jfrog-art-api", "honeycomb-team",
];
/// Servers store or quote these, whatever else their names hold.
const LOOKALIKES: [&str; 3] = ["idempotency", "-meta-", "encryption"];

pub(super) struct Credentials {
    /// Each with its stand-in.
    all: Vec<(Credential, String)>,
    observer: Observer,
    explained: Once,
}

impl Credentials {
    pub fn new(credentials: Vec<Credential>, observer: Observer) -> io::Result<Self> {
        let paired = credentials.into_iter().map(|credential| {
            // Letters and digits pass unchanged through URLs, shells and config files.
            Ok((credential, format!("visjail{:032x}", u128::from_ne_bytes(random_bytes()?))))
        });
        Ok(Self { all: paired.collect::<io::Result<_>>()?, observer, explained: Once::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.all.iter().map(|(credential, stand_in)| ((&credential.name).into(), stand_in.into()))
    }

    pub fn any_for(&self, target: &Target) -> bool {
        self.meant_for(target).next().is_some()
    }

    fn meant_for(&self, target: &Target) -> impl Iterator<Item = &(Credential, String)> {
        self.all.iter().filter(|(credential, _)| {
            credential.hosts.iter().any(|hosts| hosts.matches(&target.host, target.port))
        })
    }

    /// Puts the real values in. The caller sends them over verified TLS only.
    /// Fails with the name of a secret that no header can hold.
    ///
    /// `sites` are the names that a server on loopback is asked for, since it may serve several.
    pub fn reveal(
        &self,
        target: &Target,
        sites: &[Target],
        headers: &mut HeaderMap,
    ) -> Result<(), &str> {
        let is_for = |credential: &Credential, site| {
            self.meant_for(site).any(|(it, _)| it.name == credential.name)
        };
        let meant =
            self.meant_for(target).filter(|(it, _)| sites.iter().all(|site| is_for(it, site)));
        for (credential, stand_in) in meant {
            for (header, value) in headers.iter_mut() {
                if carries_credentials(header) {
                    swap(value, stand_in, &credential.secret).ok_or(credential.name.as_str())?;
                } else if value.to_str().is_ok_and(|text| text.contains(stand_in)) {
                    self.explain(&credential.name, header);
                }
            }
        }
        Ok(())
    }

    fn explain(&self, name: &str, header: &HeaderName) {
        self.explained.call_once(|| {
            self.observer.warn(format!(
                "the real {name} was not put in the header {:.64}, which is not one for credentials",
                header.as_str()
            ));
        });
    }

    /// Puts the stand-ins back where a response repeats a secret, as a redirect may.
    pub fn conceal(&self, target: &Target, headers: &mut HeaderMap) {
        // A very short secret would match by chance, and its replacement would give it away.
        for (credential, stand_in) in self.meant_for(target).filter(|(c, _)| c.secret.len() >= 8) {
            headers.values_mut().for_each(|value| _ = swap(value, &credential.secret, stand_in));
        }
    }
}

fn carries_credentials(header: &HeaderName) -> bool {
    let holds = |word: &&str| header.as_str().contains(word);
    CARRIERS.iter().any(holds) && !LOOKALIKES.iter().any(holds)
}

fn swap(value: &mut HeaderValue, from: &str, to: &str) -> Option<()> {
    let text = str::from_utf8(value.as_bytes()).unwrap_or_default();
    let pair = || String::from_utf8(basic_pair(text)?).ok();
    let swapped = if text.contains(from) {
        text.replace(from, to)
    } else if let Some(pair) = pair().filter(|pair| pair.contains(from)) {
        format!("Basic {}", BASE64_STANDARD.encode(pair.replace(from, to)))
    } else {
        return Some(());
    };
    *value = HeaderValue::try_from(swapped).ok()?;
    // Keeps it out of HTTP/2's compression tables.
    value.set_sensitive(true);
    Some(())
}

/// The `user:password` in a header's Basic credentials (RFC 7617).
pub(super) fn basic_pair(value: &str) -> Option<Vec<u8>> {
    let (_, encoded) =
        value.split_once(' ').filter(|(word, _)| word.eq_ignore_ascii_case("basic"))?;
    BASE64_STANDARD.decode(encoded.trim()).ok()
}
