//! Trust for the JVM, which reads a key store and no variable.
//!
//! The JDK's own store is replaced, because `JAVA_TOOL_OPTIONS` makes every JVM print a line.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rustls::pki_types::CertificateDer;
use sha1::{Digest, Sha1};

use super::{Inside, roots};
use crate::plan::Plan;
use crate::plan::layout::GeneratedFile;
use crate::policy::Launcher;

/// The JKS magic number and version 2. Every JDK reads it, whichever format it writes.
const JKS: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const DIGEST_LENGTH: usize = 20;
const OWN_STORE: &str = "/run/vis-jail/cacerts";

pub(super) fn add_trust(
    launcher: &Launcher,
    plan: &Plan,
    system_pem: &[u8],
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
        places.map(|place| home.join(place)).find_map(|store| store.canonicalize().ok())
    };
    let stores: BTreeSet<_> =
        homes.filter_map(store_of).filter(|store| plan.can_read(store)).collect();

    let from_system = || {
        let system: Vec<_> = roots::certificates(system_pem).collect();
        extended(
            [&JKS[..], &[0; 4]].concat(),
            &system.iter().chain(added.iter().copied()).collect::<Vec<_>>(),
        )
    };
    if stores.is_empty() && on_path.is_some() {
        // A version manager's shim hides which JDK will run.
        let option = format!("-Djavax.net.ssl.trustStore={OWN_STORE}");
        inside.variables.push(("JAVA_TOOL_OPTIONS".into(), option.into()));
        inside.files.push(GeneratedFile { path: OWN_STORE.into(), content: from_system() });
    }
    for path in stores {
        // A store that a jail can write could turn into a link to a secret after the check above.
        let existing = (!plan.can_write(&path)).then(|| roots::read_file(&path).ok()).flatten();
        let content = match existing {
            Some(mut store) if store.starts_with(&JKS) && store.len() >= 12 + DIGEST_LENGTH => {
                store.truncate(store.len() - DIGEST_LENGTH);
                extended(store, added)
            }
            _ => from_system(),
        };
        inside.files.push(GeneratedFile { path, content });
    }
}

/// Adds trusted certificates to a store that lacks its digest, and seals it with `changeit`.
fn extended(mut store: Vec<u8>, added: &[&CertificateDer]) -> Vec<u8> {
    let count = u32::from_be_bytes([store[8], store[9], store[10], store[11]]);
    store[8..12].copy_from_slice(&count.wrapping_add(added.len() as u32).to_be_bytes());
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    for (index, certificate) in added.iter().enumerate() {
        let (trusted_entry, created) = (2_u32, 0_u64);
        store.extend(trusted_entry.to_be_bytes());
        store.extend(text(&format!("vis-jail-{count}-{index}")));
        store.extend(created.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let digest = Sha1::new().chain_update(password).chain_update("Mighty Aphrodite");
    let digest = digest.chain_update(&store).finalize();
    store.extend(digest);
    store
}
