//! The node's side of mutual TLS.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub type Certificate = CertificateDer<'static>;

/// A folder with `tls.crt` and `tls.key`. They are read for each connection, so that a renewal needs no restart.
pub struct Credentials(PathBuf);

impl Credentials {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn check(&self) -> anyhow::Result<()> {
        self.configure().map(drop)
    }

    /// Also returns the certificate whose key the guest has proved to hold. The caller decides whether it is the right one.
    pub async fn connect<S>(&self, stream: S, protocol: &[u8]) -> anyhow::Result<(TlsStream<S>, Certificate)>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let mut config = self.configure()?;
        config.alpn_protocols = vec![protocol.to_vec()];
        let connector = TlsConnector::from(Arc::new(config));
        let handshake = connector.connect(ServerName::try_from("kata-routes-guest")?, stream);
        let stream = handshake.await.context("TLS with the guest failed")?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        Ok((stream, certificate.context("the guest has no certificate")?))
    }

    fn configure(&self) -> anyhow::Result<ClientConfig> {
        let chain = self.read("tls.crt", |pem| CertificateDer::pem_slice_iter(pem).collect())?;
        let key = self.read("tls.key", PrivateKeyDer::from_pem_slice)?;
        #[expect(deprecated, reason = "ring is the workspace's provider, though it has no post-quantum key exchange")]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Arc::new(HoldsItsKey(provider.signature_verification_algorithms));
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_auth_cert(chain, key)
            .with_context(|| format!("{} holds no certificate with its key", self.0.display()))?;
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config)
    }

    fn read<T>(&self, name: &str, parse: fn(&[u8]) -> Result<T, rustls::pki_types::pem::Error>) -> anyhow::Result<T> {
        let path = self.0.join(name);
        let read = || anyhow::Ok(parse(fs::read_to_string(&path)?.trim_start_matches('\u{feff}').as_bytes())?);
        read().with_context(|| format!("can't read {}", path.display()))
    }
}

/// A guest makes its own certificate at boot, so there is no chain to check.
#[derive(Debug)]
struct HoldsItsKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for HoldsItsKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
