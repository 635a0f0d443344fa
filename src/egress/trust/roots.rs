//! The launcher's roots: the system's bundle, and whatever its own variables add.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::events::Observer;
use crate::plan::Plan;
use crate::policy::Launcher;

/// Each names a file of certificates.
pub(super) const BUNDLE_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NIX_SSL_CERT_FILE",
];

/// Debian, Arch and NixOS; Fedora; SUSE; Alpine and macOS.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const SYSTEM_FOLDERS: [&str; 3] = ["/etc/ssl/certs", "/usr/lib/ssl/certs", "/etc/pki/tls/certs"];
const MAX_BUNDLE: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Roots {
    /// Trusted by the proxy and by the command.
    pub extra: Vec<CertificateDer<'static>>,
    /// From files that a jail could have written, so the proxy does not trust them.
    pub inside_only: Vec<CertificateDer<'static>>,
}

impl Roots {
    /// Reads nothing unless a variable names something other than the system's own roots.
    pub fn of(launcher: &Launcher, plan: &Plan, observer: &Observer) -> Self {
        let named = BUNDLE_VARIABLES.iter().filter_map(|name| launcher.variable(name));
        let folders = launcher.variable("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths);
        let places: BTreeSet<PathBuf> = named.map(PathBuf::from).chain(folders).collect();
        let mut roots = Self::default();
        for place in
            places.iter().filter(|place| !is_system(place) && !place.as_os_str().is_empty())
        {
            let place = launcher.start_dir.join(place);
            let files = match std::fs::read_dir(&place) {
                Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
                Err(_) => vec![place.clone()],
            };
            for file in files {
                let list =
                    if plan.can_write(&file) { &mut roots.inside_only } else { &mut roots.extra };
                match certificates(&file) {
                    Ok(found) => list.extend(found),
                    Err(cause) if file == place => {
                        observer
                            .warn(format!("cannot read the CA file {}: {cause}", file.display()));
                    }
                    Err(_) => {}
                }
            }
        }
        for list in [&mut roots.extra, &mut roots.inside_only] {
            list.sort_by(|a, b| a[..].cmp(b));
            list.dedup();
        }
        roots
    }

    pub fn store(&self) -> RootCertStore {
        let mut store = RootCertStore::empty();

        store.add_parsable_certificates(system().into_iter().chain(self.extra.iter().cloned()));
        // A company's CA is in the keychain there, and not in the bundle.
        #[cfg(target_os = "macos")]
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        store
    }
}

fn is_system(place: &Path) -> bool {
    SYSTEM_BUNDLES.iter().chain(&SYSTEM_FOLDERS).any(|known| place == Path::new(known))
}

pub(super) fn system_bundle() -> Option<&'static str> {
    SYSTEM_BUNDLES.into_iter().find(|path| Path::new(path).is_file())
}

/// The launcher's variables that point tools with roots of their own to the system's.
pub(super) fn system_variables(launcher: &Launcher) -> Vec<(OsString, OsString)> {
    let set = BUNDLE_VARIABLES.iter().filter_map(|name| Some((name, launcher.variable(name)?)));
    let system = set.filter(|(_, value)| is_system(Path::new(value)));
    system.map(|(name, value)| (name.into(), value.into())).collect()
}

pub(super) fn system() -> Vec<CertificateDer<'static>> {
    system_bundle().and_then(|path| certificates(path.as_ref()).ok()).unwrap_or_default()
}

/// Takes only certificates, so a key in the same file stays outside. A jail may have replaced the
/// file with a pipe or with something endless.
fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let about = file.metadata()?;
    if !about.is_file() || about.len() > MAX_BUNDLE {
        return Err(io::Error::other("it is not a regular file of at most 16 MiB"));
    }
    let mut content = Vec::new();
    file.take(MAX_BUNDLE).read_to_end(&mut content)?;
    Ok(CertificateDer::pem_slice_iter(&content).flatten().collect())
}
