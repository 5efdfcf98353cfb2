//! How tenants' apiservers know the syncer, and it them. All replicas share one Secret.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use ring::hmac;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use serde_json::{Value, json};
use syncer_cache::api::Api;
use syncer_cache::lock;
use syncer_kinds::catalog::{SECRET, SERVICE};
use syncer_translate::Key;
use syncer_translate::json::Json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use vc_tenancy::SYNCER;

const SERVER_DOMAIN: &str = ".kube-system.svc";
/// An apiserver opens one for each webhook call that it has in flight.
const MAX_CONNECTIONS: usize = 256;
/// The KiB of admission reviews that are read at once. A larger one is read alone, and a small one counts as 64.
const REVIEW_ROOM: u32 = 1024;
const SMALLEST_REVIEW: u32 = 64;
const MAX_SCRAPES: usize = 2;

/// The tenant's Service, in its `kube-system`, that stands for the syncer.
pub fn service_name(vc_uid: &str) -> String {
    format!("vc-syncer-{vc_uid}")
}

/// The UID in the name that a tenant's apiserver asks for.
pub fn tenant_named(server_name: &str) -> Option<&str> {
    server_name.strip_prefix(&service_name(""))?.strip_suffix(SERVER_DOMAIN)
}

pub struct Identity {
    /// The CA certificate, in PEM.
    pub authority: String,
    /// What an ExternalName Service has to name to reach the syncer.
    pub address: String,
    certificate: Arc<CertifiedKey>,
    path_key: hmac::Key,
}

impl Identity {
    pub async fn load(api: &Api, namespace: &str) -> anyhow::Result<Self> {
        let (key, secrets) = (Key::new(namespace, SYNCER), SECRET.resource());
        let secret = match api.get(secrets, &key).await? {
            Some(secret) => secret,
            None => api.create(secrets, &new_secret(&key)?).await.context("can't create the Secret vc-syncer")?,
        };
        let service = api.get(SERVICE.resource(), &key).await?.context("there is no Service vc-syncer")?;
        let address = match service["spec"]["clusterIP"].text().parse() {
            Ok(IpAddr::V4(address)) => address.to_string(),
            // An ExternalName can't have colons.
            _ => format!("{SYNCER}.{namespace}.svc"),
        };
        Self::from_secret(&secret, address).context("the Secret vc-syncer is damaged; delete it and restart the syncer")
    }

    fn from_secret(secret: &Value, address: String) -> anyhow::Result<Self> {
        let text = |name: &str| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(secret["data"][name].text())?)?);
        let (authority, authority_key) = (text("tls.crt")?, text("tls.key")?);
        let issuer = Issuer::from_ca_cert_pem(&authority, KeyPair::from_pem(&authority_key)?)?;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = CertificateParams::new([format!("*{SERVER_DOMAIN}")])?.signed_by(&key, &issuer)?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let certificate = Arc::new(CertifiedKey::from_der(vec![certificate.der().clone()], key, &provider())?);
        Ok(Self {
            authority,
            address,
            certificate,
            path_key: hmac::Key::new(hmac::HMAC_SHA256, authority_key.as_bytes()),
        })
    }

    /// For callers that are nobody in particular.
    pub fn anonymous_tls(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let certificate = Arc::new(SingleCertAndKey::from(self.certificate.clone()));
        Ok(builder.with_no_client_auth().with_cert_resolver(certificate).into())
    }

    /// How a tenant's apiserver calls the syncer at this path.
    pub fn client(&self, vc_uid: &str, path: &str) -> Value {
        let service = json!({"namespace": "kube-system", "name": service_name(vc_uid), "path": path, "port": 443});
        json!({"caBundle": BASE64_STANDARD.encode(&self.authority), "service": service})
    }

    /// Its path shows that the CRD was once granted. Stored objects still need converting after a revocation.
    pub fn conversion_client(&self, vc_uid: &str, crd: &str) -> Value {
        let tag = hmac::sign(&self.path_key, format!("{vc_uid}/{crd}").as_bytes());
        self.client(vc_uid, &format!("/convert/{crd}/{}", hex::encode(tag)))
    }

    /// The CRD that such a path is for.
    pub fn converted_at<'a>(&self, vc_uid: &str, path: &'a str) -> Option<&'a str> {
        let (crd, tag) = path.strip_prefix("/convert/")?.split_once('/')?;
        hmac::verify(&self.path_key, format!("{vc_uid}/{crd}").as_bytes(), &hex::decode(tag).ok()?).ok().map(|()| crd)
    }

    /// The path is the tenant's password: an apiserver has no other credential for webhooks unless it is configured to.
    pub fn webhook_path(&self, vc_uid: &str) -> String {
        format!("/admit/{}", hex::encode(hmac::sign(&self.path_key, vc_uid.as_bytes())))
    }

    pub fn is_webhook_path(&self, vc_uid: &str, path: &str) -> bool {
        let tag = path.strip_prefix("/admit/").and_then(|tag| hex::decode(tag).ok());
        tag.is_some_and(|tag| hmac::verify(&self.path_key, vc_uid.as_bytes(), &tag).is_ok())
    }
}

#[expect(deprecated, reason = "for want of post-quantum key exchange; it is the provider that kube uses too")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn new_secret(key: &Key) -> anyhow::Result<Value> {
    let (mut params, pair) = (CertificateParams::default(), KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.distinguished_name.push(DnType::CommonName, "vc-syncer-ca");
    Ok(json!({
        "metadata": {"namespace": key.namespace(), "name": key.name()},
        "type": "kubernetes.io/tls",
        "stringData": {"tls.crt": params.self_signed(&pair)?.pem(), "tls.key": pair.serialize_pem()},
    }))
}

/// The syncer's port as one tenant sees it.
pub struct Endpoint {
    trust: Mutex<Option<Arc<Trust>>>,
    connections: Arc<Semaphore>,
    /// These three bound the memory that one tenant's requests can take.
    reviews: Semaphore,
    conversions: Semaphore,
    pub(super) scrapes: Semaphore,
}

pub struct Trust {
    pub tls: Arc<ServerConfig>,
    /// The names that the front proxy may have; any, if there are none.
    proxy_names: Vec<String>,
}

impl Default for Endpoint {
    fn default() -> Self {
        Self {
            trust: Mutex::default(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            reviews: Semaphore::new(REVIEW_ROOM as usize),
            conversions: Semaphore::new(REVIEW_ROOM as usize),
            scrapes: Semaphore::new(MAX_SCRAPES),
        }
    }
}

impl Endpoint {
    /// Takes the data of the tenant's `extension-apiserver-authentication`, and says whether it names a front proxy.
    pub fn trust(&self, identity: &Identity, authentication: &Value) -> anyhow::Result<bool> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(authentication["requestheader-client-ca-file"].text().as_bytes()).flatten(),
        );
        let has_proxy = !roots.is_empty();
        let verifier = if has_proxy {
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).allow_unauthenticated().build()?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let certificate = Arc::new(SingleCertAndKey::from(identity.certificate.clone()));
        let mut tls = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(certificate);
        tls.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        let proxy_names =
            serde_json::from_str(authentication["requestheader-allowed-names"].text()).unwrap_or_default();
        *lock(&self.trust) = Some(Arc::new(Trust { tls: tls.into(), proxy_names }));
        Ok(has_proxy)
    }

    /// Waits until there is room for a review of this size. `None` is for one that does not say.
    pub async fn room_for_review(&self, bytes: Option<u64>) -> Option<SemaphorePermit<'_>> {
        self.reviews.acquire_many(share_of_room(bytes)).await.ok()
    }

    /// Apart from the others, so that a slow webhook of the super cluster holds up no Service.
    pub async fn room_for_conversion(&self, bytes: Option<u64>) -> Option<SemaphorePermit<'_>> {
        self.conversions.acquire_many(share_of_room(bytes)).await.ok()
    }

    pub fn admit_connection(&self) -> Option<(Arc<Trust>, OwnedSemaphorePermit)> {
        Some((lock(&self.trust).clone()?, self.connections.clone().try_acquire_owned().ok()?))
    }
}

fn share_of_room(bytes: Option<u64>) -> u32 {
    bytes.and_then(|bytes| u32::try_from(bytes >> 10).ok()).unwrap_or(REVIEW_ROOM).clamp(SMALLEST_REVIEW, REVIEW_ROOM)
}

impl Trust {
    /// Whether a client with this verified certificate is the tenant's apiserver, which has authorized the request.
    pub fn is_front_proxy(&self, certificate: &CertificateDer<'_>) -> bool {
        x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, certificate)| {
            let mut names = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
            self.proxy_names.is_empty() || names.any(|name| self.proxy_names.iter().any(|allowed| allowed == name))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn large_reviews_take_turns_and_small_ones_share_the_room() {
        use futures::FutureExt;
        let endpoint = Endpoint::default();
        let room = |bytes| endpoint.room_for_review(bytes).now_or_never();
        let small: Vec<_> = (0..20).map_while(|_| room(Some(100))).collect();
        assert_eq!(small.len(), 16);
        drop(small);
        for size in [Some(7 << 20), None] {
            let first = room(size);
            assert!(first.is_some() && room(size).is_none() && room(Some(100)).is_none());
        }
    }

    #[test]
    fn one_tenants_path_is_no_use_for_another() {
        let written = new_secret(&Key::new("a", "b")).unwrap()["stringData"].strings();
        let data: syncer_translate::json::Strings =
            written.into_iter().map(|(key, text)| (key, BASE64_STANDARD.encode(text))).collect();
        let replica = || Identity::from_secret(&json!({"data": data}), String::new()).unwrap();
        let path = replica().webhook_path("red");
        assert!(replica().is_webhook_path("red", &path));
        assert!(!replica().is_webhook_path("blue", &path) && !replica().is_webhook_path("red", "/admit/"));
    }
}
