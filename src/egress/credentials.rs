//! Secrets that never enter the jail. The command holds stand-ins, and the proxy swaps them.

use std::ffi::OsString;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue};

use super::{Credential, random_bytes};
use crate::policy::network::Target;

pub(super) struct Credentials(Vec<(Credential, String)>);

impl Credentials {
    pub fn new(credentials: Vec<Credential>) -> io::Result<Self> {
        let paired = credentials.into_iter().map(|credential| {
            // Letters and digits pass unchanged through URLs, shells and config files.
            Ok((credential, format!("visjail{:032x}", u128::from_ne_bytes(random_bytes()?))))
        });
        paired.collect::<io::Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.0.iter().map(|(credential, stand_in)| ((&credential.name).into(), stand_in.into()))
    }

    pub fn any_for(&self, target: &Target) -> bool {
        self.meant_for(target).next().is_some()
    }

    fn meant_for(&self, target: &Target) -> impl Iterator<Item = &(Credential, String)> {
        self.0.iter().filter(|(credential, _)| {
            credential.hosts.iter().any(|hosts| hosts.matches(&target.host, target.port))
        })
    }

    /// Puts the real values in. The caller sends them over verified TLS only.
    /// Fails with the name of a secret that no header can hold.
    pub fn reveal(&self, target: &Target, headers: &mut HeaderMap) -> Result<(), &str> {
        self.meant_for(target).try_for_each(|(credential, stand_in)| {
            swap(headers, stand_in, &credential.secret).ok_or(credential.name.as_str())
        })
    }

    /// Puts the stand-ins back where a response repeats a secret, as a redirect may.
    pub fn conceal(&self, target: &Target, headers: &mut HeaderMap) {
        // A very short secret would match by chance, and its replacement would give it away.
        for (credential, stand_in) in self.meant_for(target).filter(|(c, _)| c.secret.len() >= 8) {
            swap(headers, &credential.secret, stand_in);
        }
    }
}

fn swap(headers: &mut HeaderMap, from: &str, to: &str) -> Option<()> {
    for value in headers.values_mut() {
        let Ok(text) = str::from_utf8(value.as_bytes()) else { continue };
        let swapped = if text.contains(from) {
            text.replace(from, to)
        } else if let Some(pair) = basic_pair(text).filter(|pair| pair.contains(from)) {
            format!("Basic {}", BASE64_STANDARD.encode(pair.replace(from, to)))
        } else {
            continue;
        };
        *value = HeaderValue::try_from(swapped).ok()?;
        // Keeps it out of HTTP/2's compression tables.
        value.set_sensitive(true);
    }
    Some(())
}

fn basic_pair(value: &str) -> Option<String> {
    let (_, encoded) =
        value.split_once(' ').filter(|(word, _)| word.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
}
