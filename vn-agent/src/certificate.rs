//! The serving certificate: from files, or signed by vc-manager for a key that never leaves this process.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tokio::time::sleep;
use vc_daemon::Backoff;
use vc_tenancy::VN_AGENT_SIGNER;

use crate::options::Options;

const REREAD: Duration = Duration::from_secs(2);
const RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(10));
const UNTIL_SIGNED: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
/// Nine renewals in a row can fail before the certificate runs out.
const RENEWALS_PER_LIFE: u32 = 10;
/// The apiserver takes no request for less.
const SHORTEST_LIFE: Duration = Duration::from_secs(600);

pub type Current = watch::Receiver<Arc<CertifiedKey>>;

/// Returns once there is a certificate, and renews it in the background.
pub async fn keep(options: &Options, client: Client) -> anyhow::Result<Current> {
    if let (Some(chain), Some(key)) = (options.tls_cert_file.clone(), options.tls_private_key_file.clone()) {
        let (renewed, current) = watch::channel(read(&chain, &key)?);
        tokio::spawn(async move {
            loop {
                sleep(REREAD).await;
                match read(&chain, &key) {
                    Ok(certificate) => drop(renewed.send_replace(certificate)),
                    Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the old serving certificate"),
                }
            }
        });
        return Ok(current);
    }
    let (requests, interval) = (Api::all(client), options.certificate_renewal);
    let life = (interval * RENEWALS_PER_LIFE).max(SHORTEST_LIFE);
    let (renewed, current) = watch::channel(obtain(&requests, life).await);
    tokio::spawn(async move {
        loop {
            sleep(interval).await;
            renewed.send_replace(obtain(&requests, life).await);
        }
    });
    Ok(current)
}

fn read(chain: &Path, key: &Path) -> anyhow::Result<Arc<CertifiedKey>> {
    let read = |file: &Path| std::fs::read(file).with_context(|| format!("can't read {}", file.display()));
    pair(&read(chain)?, &read(key)?).with_context(|| format!("can't use {} and {}", chain.display(), key.display()))
}

fn pair(chain: &[u8], key: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    fn without_bom(pem: &[u8]) -> &[u8] {
        pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
    }
    let chain = CertificateDer::pem_slice_iter(without_bom(chain)).collect::<Result<_, _>>().context("certificate")?;
    let key = PrivateKeyDer::from_pem_slice(without_bom(key)).context("key")?;
    Ok(Arc::new(CertifiedKey::from_der(chain, key, &crate::crypto::provider())?))
}

async fn obtain(requests: &Api<CertificateSigningRequest>, life: Duration) -> Arc<CertifiedKey> {
    let mut backoff = RETRY;
    loop {
        match request(requests, life).await {
            Ok(certificate) => return certificate,
            Err(error) => tracing::warn!(error = format!("{error:#}"), "can't get a serving certificate"),
        }
        backoff.wait().await;
    }
}

async fn request(requests: &Api<CertificateSigningRequest>, life: Duration) -> anyhow::Result<Arc<CertifiedKey>> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    // The signer fills in the node's addresses.
    let spec = CertificateSigningRequestSpec {
        request: ByteString(rcgen::CertificateParams::default().serialize_request(&key)?.pem()?.into_bytes()),
        signer_name: VN_AGENT_SIGNER.into(),
        expiration_seconds: Some(life.as_secs().try_into()?),
        usages: Some(vec!["digital signature".into(), "server auth".into()]),
        ..CertificateSigningRequestSpec::default()
    };
    let metadata = ObjectMeta { generate_name: Some("vn-agent-".into()), ..ObjectMeta::default() };
    let request = CertificateSigningRequest { metadata, spec, status: None };
    let name = requests.create(&PostParams::default(), &request).await?.name_any();
    tracing::info!(request = name, "waiting for vc-manager to sign");
    let mut backoff = UNTIL_SIGNED;
    loop {
        backoff.wait().await;
        let status = requests.get(&name).await?.status.unwrap_or_default();
        if let Some(chain) = status.certificate {
            tracing::info!(request = name, "got a serving certificate");
            return pair(&chain.0, key.serialize_pem().as_bytes());
        }
        if let Some(refusal) = status.conditions.into_iter().flatten().find(|it| it.type_ != "Approved") {
            bail!("{name} was refused: {}", refusal.message.unwrap_or(refusal.type_));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_as_windows_saves_them_work_and_a_foreign_key_does_not() {
        let [ours, other] = ["a", "b"].map(|name| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap());
        let saved = |pem: String| format!("\u{feff}{}", pem.replace('\n', "\r\n")).into_bytes();
        let (chain, key) = (saved(ours.cert.pem()), saved(ours.signing_key.serialize_pem()));
        assert_eq!(pair(&chain, &key).unwrap().cert, [ours.cert.der().clone()]);
        assert!(pair(&chain, other.signing_key.serialize_pem().as_bytes()).is_err());
        assert!(pair(b"", &key).is_err());
    }
}
