//! A certificate authority. Every key is ECDSA P-256.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use time::{Duration, OffsetDateTime};

use crate::halt::Halt;
use crate::secrets::{AUTHORITY_DAYS, CERTIFICATE, KEY, secret, text};

/// Certificates are dated back by this much, for machines whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::minutes(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Usage {
    Client,
    Server,
    Both,
}

/// What a certificate says about its holder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Subject {
    pub common_name: String,
    pub group: Option<&'static str>,
    /// DNS names and IP addresses.
    pub hosts: Vec<String>,
    pub usage: Usage,
}

pub struct Authority {
    /// In PEM.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// A new CA, as the Secret that keeps it.
    pub fn generate(secret_name: &str, common_name: &str, now: OffsetDateTime) -> Result<Secret, Halt> {
        let (params, key) = (authority_parameters(common_name, now)?, new_key()?);
        Ok(secret(secret_name, [(CERTIFICATE, params.self_signed(&key)?.pem()), (KEY, key.serialize_pem())]))
    }

    /// A new CA's certificate and key, and the same certificate as this CA signs it.
    pub fn successor(&self, common_name: &str, now: OffsetDateTime) -> Result<[String; 3], Halt> {
        let (key, mut link) = (new_key()?, authority_parameters(common_name, now)?);
        link.use_authority_key_identifier_extension = true;
        let own = authority_parameters(common_name, now)?.self_signed(&key)?;
        Ok([own.pem(), key.serialize_pem(), link.signed_by(&key, &self.issuer)?.pem()])
    }

    pub fn from_secret(secret: &Secret) -> Result<Self, Halt> {
        let [certificate, key] = [CERTIFICATE, KEY].map(|file| text(secret, file).unwrap_or_default());
        let issuer = KeyPair::from_pem(key)
            .and_then(|key| Issuer::from_ca_cert_pem(certificate, key))
            .map_err(|error| Halt::Failed(format!("the Secret {} holds no usable CA: {error}", secret.name_any())))?;
        Ok(Self { certificate: certificate.into(), issuer })
    }

    /// A certificate in PEM.
    pub fn sign(
        &self,
        subject: &Subject,
        key: &impl PublicKeyData,
        now: OffsetDateTime,
        life: Duration,
    ) -> Result<String, Halt> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

        let mut params = parameters(&subject.common_name, now, life)?;
        if let Some(group) = subject.group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.subject_alt_names = CertificateParams::new(subject.hosts.clone())?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = match subject.usage {
            Usage::Client => vec![ClientAuth],
            Usage::Server => vec![ServerAuth],
            Usage::Both => vec![ServerAuth, ClientAuth],
        };
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn authority_parameters(common_name: &str, now: OffsetDateTime) -> Result<CertificateParams, Halt> {
    let mut params = parameters(common_name, now, Duration::days(AUTHORITY_DAYS))?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params)
}

fn parameters(common_name: &str, now: OffsetDateTime, life: Duration) -> Result<CertificateParams, Halt> {
    // rcgen would derive the serial number from the key, which an agent may present twice.
    let mut serial = [0; 16];
    SystemRandom::new().fill(&mut serial).map_err(|_| Halt::Failed("the system gives no random numbers".into()))?;

    let mut params = CertificateParams::default();
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    (params.not_before, params.not_after) = (now - CLOCK_SKEW, now + life);
    Ok(params)
}
