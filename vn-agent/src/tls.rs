//! TLS towards tenants and towards the upstream.

mod kubelet;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use kubelet::PinsOrAuthorities;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
pub use stream::{ClientSide, TlsStream, UpstreamSide};
use vc_tenancy::Pin;

use crate::certificate::Current;
use crate::crypto::provider;
use crate::directory::Directory;

pub const HTTP2: &[u8] = b"h2";

pub fn server_config(certificate: Current, directory: Arc<Directory>) -> Result<Arc<ServerConfig>, Error> {
    let algorithms = provider().signature_verification_algorithms;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(Arc::new(Pinned { directory, algorithms }))
        .with_cert_resolver(Arc::new(Renewing(certificate)));
    config.alpn_protocols = vec![HTTP2.into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}

#[derive(Debug)]
struct Renewing(Current);

impl ResolvesServerCert for Renewing {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.0.borrow().clone())
    }
}

/// Accepts whoever holds the key of a pinned certificate. Names and issuers mean nothing.
#[derive(Debug)]
struct Pinned {
    directory: Arc<Directory>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let tenant = self.directory.identify(&Pin::of_certificate(leaf));
        tenant.map(|_| ClientCertVerified::assertion()).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
