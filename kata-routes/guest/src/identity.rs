//! Who this guest is: a key of its own and the sandbox that claimed it. Both outlive a restart of the daemon.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};

use crate::clock::LaggingClock;

#[derive(Clone, Debug)]
pub struct Identity {
    directory: PathBuf,
}

impl Identity {
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(directory);
        made.with_context(|| format!("can't create {}", directory.display()))?;
        Ok(Self { directory: directory.to_owned() })
    }

    /// The sandbox that this guest belongs to: the first that was ever offered.
    pub fn sandbox(&self, offered: &str) -> anyhow::Result<String> {
        self.read_or_create("sandbox", || Ok(offered.to_owned()))
    }

    /// Presents the guest's own certificate, which the node pins, and admits clients that `authority` signed.
    pub fn tls(&self, authority: &Path) -> anyhow::Result<ServerConfig> {
        let roots = roots(authority).with_context(|| format!("can't read a CA from {}", authority.display()))?;
        let clients = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider()).build()?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(Arc::new(LaggingClock(clients)))
            .with_cert_resolver(Arc::new(self.clone()));
        config.alpn_protocols = vec![b"h2".to_vec()];
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// Makes it if there is none yet.
    pub fn key(&self) -> anyhow::Result<CertifiedKey> {
        let pem = self.read_or_create("identity.pem", || {
            let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
            let certificate = rcgen::CertificateParams::new(["kata-routes-guest".to_owned()])?.self_signed(&key)?;
            Ok(certificate.pem() + &key.serialize_pem())
        })?;
        let chain = vec![CertificateDer::from_pem_slice(pem.as_bytes())?];
        Ok(CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(pem.as_bytes())?, &provider())?)
    }

    fn read_or_create(&self, name: &str, create: impl FnOnce() -> anyhow::Result<String>) -> anyhow::Result<String> {
        let path = self.directory.join(name);
        let outcome = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let (text, draft) = (create()?, path.with_extension("new"));
                fs::write(&draft, &text).and_then(|()| fs::rename(&draft, &path)).map(|()| text)
            }
            outcome => outcome,
        };
        outcome.with_context(|| format!("can't keep {}", path.display()))
    }
}

/// The key is made for the first handshake. One made at boot would be shared by all clones of a VM template.
impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.key().inspect_err(|error| tracing::error!("{error:#}")).ok().map(Arc::new)
    }
}

#[expect(deprecated, reason = "ring is the workspace's provider, though it has no post-quantum key exchange")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn roots(path: &Path) -> anyhow::Result<RootCertStore> {
    let pem = fs::read_to_string(path)?;
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes()) {
        roots.add(certificate?)?;
    }
    anyhow::ensure!(!roots.is_empty(), "it holds no certificate");
    Ok(roots)
}
