//! A guest's clock may lag, after a pause or a start from a template, and must not shut a renewed certificate out.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

/// Judges a certificate from the future as at its first second. All else, expiry too, is checked as usual.
#[derive(Debug)]
pub struct LaggingClock(pub Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for LaggingClock {
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        mut now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        // Each certificate of the chain can move the time on once.
        loop {
            match self.0.verify_client_cert(leaf, intermediates, now) {
                Err(Error::InvalidCertificate(CertificateError::NotValidYetContext { not_before, .. }))
                    if not_before > now =>
                {
                    now = not_before;
                }
                outcome => return outcome,
            }
        }
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};
    use rustls::RootCertStore;
    use rustls::server::WebPkiClientVerifier;

    use super::*;

    fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn a_certificate_from_the_future_passes_but_no_expired_or_foreign_one() {
        let (ours, theirs, mut roots) = (authority(), authority(), RootCertStore::empty());
        roots.add(ours.der().clone()).unwrap();
        let usual = WebPkiClientVerifier::builder_with_provider(roots.into(), crate::identity::provider());
        let verifier = LaggingClock(usual.build().unwrap());
        let passes = |issuer: &CertifiedIssuer<KeyPair>, year| {
            let mut parameters = CertificateParams::default();
            (parameters.not_before, parameters.not_after) = (date_time_ymd(year, 1, 1), date_time_ymd(year, 12, 1));
            let leaf = parameters.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            verifier.verify_client_cert(leaf.der(), &[], UnixTime::now()).is_ok()
        };
        assert!(passes(&ours, 3000));
        assert!(!passes(&ours, 2000));
        assert!(!passes(&theirs, 3000));
    }
}
