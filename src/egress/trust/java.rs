//! Trust for the JVM, which reads a key store and no variable.
//!
//! The JDK's own store is replaced, because `JAVA_TOOL_OPTIONS` makes every JVM print a line.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use digest_io::IoWrapper;
use rustls::pki_types::CertificateDer;
use sha1::{Digest, Sha1};

use super::{Inside, roots};
use crate::host::hostile;
use crate::plan::Plan;
use crate::plan::content::{Content, Part};
use crate::plan::layout::GeneratedFile;
use crate::policy::Launcher;

/// The JKS magic number and version 2. Every JDK reads it, whichever format it writes.
const JKS: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const DIGEST_LENGTH: u64 = 20;
const OWN_STORE: &str = "/run/vis-jail/cacerts";

pub(super) fn add_trust(
    launcher: &Launcher,
    plan: &Plan,
    added: &[&CertificateDer],
    inside: &mut Inside,
) {
    let search = launcher.variable("PATH").into_iter().flat_map(std::env::split_paths);
    let on_path = search.map(|folder| folder.join("java")).find(|java| java.exists());
    let path_home = on_path
        .as_ref()
        .and_then(|java| Some(java.canonicalize().ok()?.parent()?.parent()?.into()));
    let homes = path_home.into_iter().chain(launcher.variable("JAVA_HOME").map(PathBuf::from));
    let store_of = |home: PathBuf| {
        let places = ["lib/security/cacerts", "jre/lib/security/cacerts"].into_iter();
        let home = home.canonicalize().ok()?;
        // A link that a jail has planted must not choose which file is replaced.
        let real = |store: PathBuf| {
            store.canonicalize().ok().filter(|it| *it == store || !plan.can_write(&store))
        };
        places.map(|place| home.join(place)).find_map(real)
    };
    let stores: BTreeSet<_> =
        homes.filter_map(store_of).filter(|store| plan.can_read(store)).collect();

    let from_system = || {
        let system = roots::system();
        sealed(0, None, &system.iter().chain(added.iter().copied()).collect::<Vec<_>>()).ok()
    };
    if stores.is_empty() && on_path.is_some() {
        // A version manager's shim hides which JDK will run.
        let option = format!("-Djavax.net.ssl.trustStore={OWN_STORE}");
        inside.variables.push(("JAVA_TOOL_OPTIONS".into(), option.into()));
        inside
            .files
            .extend(from_system().map(|content| GeneratedFile { path: OWN_STORE.into(), content }));
    }
    for path in stores {
        // A store that a jail can write could turn into a link to a secret after the check above.
        let extended = (!plan.can_write(&path)).then(|| extend(&path, added).ok()).flatten();
        let content = extended.or_else(from_system);
        inside.files.extend(content.map(|content| GeneratedFile { path, content }));
    }
}

/// Keeps what a store has, since companies add their own CA to it.
fn extend(store: &Path, added: &[&CertificateDer]) -> io::Result<Content> {
    let (mut file, mut head) = (File::open(store)?, [0; JKS.len() + 4]);
    file.read_exact(&mut head)?;
    let entries = head.len() as u64..file.metadata()?.len().saturating_sub(DIGEST_LENGTH);
    let (true, [.., a, b, c, d]) = (head.starts_with(&JKS) && !entries.is_empty(), head) else {
        let own = certificates_in_pkcs12(&hostile::read(store)?);
        own.first().ok_or(io::ErrorKind::InvalidData)?;
        return sealed(0, None, &own.iter().chain(added.iter().copied()).collect::<Vec<_>>());
    };
    sealed(u32::from_be_bytes([a, b, c, d]), Some(Part::Copied(store.into(), entries)), added)
}

/// From JDK 18 on, the store is PKCS #12 with nothing encrypted. RFC 7292, section 4.2.3.
fn certificates_in_pkcs12(store: &[u8]) -> Vec<CertificateDer<'static>> {
    const X509_CERTIFICATE: &[u8] = b"\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01";
    let at = |start| match store[start..].strip_prefix(X509_CERTIFICATE)? {
        // An explicit tag around an octet string, each with two bytes of length.
        [0xa0, 0x82, _, _, 0x04, 0x82, high, low, rest @ ..] => {
            Some(rest.get(..u16::from_be_bytes([*high, *low]).into())?.to_vec().into())
        }
        _ => None,
    };
    (0..store.len()).filter_map(at).collect()
}

/// A store of `count` kept entries and the added ones, with the usual password, `changeit`.
fn sealed(count: u32, kept: Option<Part>, added: &[&CertificateDer]) -> io::Result<Content> {
    let head = [&JKS[..], &count.wrapping_add(added.len() as u32).to_be_bytes()].concat();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut entries = Vec::new();
    for (index, certificate) in added.iter().enumerate() {
        let (trusted_entry, created) = (2_u32, 0_u64);
        entries.extend(trusted_entry.to_be_bytes());
        entries.extend(text(&format!("vis-jail-{count}-{index}")));
        entries.extend(created.to_be_bytes());
        entries.extend(text("X.509"));
        entries.extend((certificate.len() as u32).to_be_bytes());
        entries.extend_from_slice(certificate);
    }
    let parts = [Some(Part::Bytes(head)), kept, Some(Part::Bytes(entries))];
    let mut store = Content(parts.into_iter().flatten().collect());
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let mut digest = IoWrapper(Sha1::new().chain_update(password).chain_update("Mighty Aphrodite"));
    store.write_to(&mut digest)?;
    store.0.push(Part::Bytes(digest.0.finalize().to_vec()));
    Ok(store)
}
