//! The jail's CA. Its key exists only in the launcher's memory.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use crate::egress::{lock, random_bytes};
use crate::policy::network::Host;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_LEAVES: usize = 1024;

pub(super) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    leaves: Mutex<HashMap<Host, (SystemTime, Arc<ServerConfig>)>>,
}

impl Authority {
    pub fn new() -> io::Result<Self> {
        // Verifiers find an issuer by name, and a jail inside a jail trusts two of these.
        let name = format!("vis-jail CA {:x}", u128::from_ne_bytes(random_bytes()?) as u32);
        let mut params = params(&name, 3650 * DAY)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = new_key().map_err(io::Error::other)?;
        let certificate = params.self_signed(&key).map_err(io::Error::other)?.into();
        Ok(Self { issuer: Issuer::new(params, key), certificate, leaves: Mutex::default() })
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.certificate
    }

    pub fn server(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        let mut leaves = lock(&self.leaves);
        let is_fresh = |issued: &SystemTime| issued.elapsed().is_ok_and(|age| age < DAY);
        if let Some((_, config)) = leaves.get(host).filter(|(issued, _)| is_fresh(issued)) {
            return Ok(config.clone());
        }
        if leaves.len() >= MAX_LEAVES {
            leaves.clear();
        }
        let config = Arc::new(self.issue(host).map_err(io::Error::other)?);
        leaves.insert(host.clone(), (SystemTime::now(), config.clone()));
        Ok(config)
    }

    /// Strict X.509 checks, such as Python 3.13's, want both key identifiers and the key usages.
    fn issue(&self, host: &Host) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let name = host.to_string();
        // A common name holds 64 characters at most. Verifiers read the alternative name.
        let mut params = params(&name[..name.len().min(64)], 30 * DAY)?;
        params.subject_alt_names = CertificateParams::new([name])?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let mut config = ServerConfig::builder_with_provider(super::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        config.ignore_client_order = true;
        Ok(config)
    }
}

/// The default curve, P-384, has no fast code in ring, and would add a millisecond to a launch.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn params(common_name: &str, life: Duration) -> io::Result<CertificateParams> {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?;
    let now = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(since_epoch.as_secs());
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (now - DAY, now + life);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}
