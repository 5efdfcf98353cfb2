//! The Secrets of a root namespace, as far as both their maker and their users know them.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use vc_tenancy::control_plane::TOKEN_KEY;
use vc_tenancy::keys;

/// The certificate of the CA that signs for vn-agent.
pub const VN_AGENT_CA: &str = "vn-agent-ca";
/// What the apiserver shows to vn-agent.
pub const KUBELET_CLIENT: &str = "kubelet-client";

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const TRUST: &str = "ca.crt";

/// The apiserver's serving certificate.
pub const SERVING: &str = "apiserver-serving";
/// The apiserver's structured authentication, under the same key. It reads that again when it changes.
pub const AUTHENTICATION: &str = "authentication";

/// A CA is replaced only on request, so it has to outlive what it serves.
pub const AUTHORITY_DAYS: i64 = 36500;

/// By name.
pub type Secrets = BTreeMap<String, Secret>;

pub fn secret<const N: usize>(name: &str, files: [(&str, String); N]) -> Secret {
    let data = BTreeMap::from(files.map(|(file, content)| (file.to_owned(), ByteString(content.into_bytes()))));
    let type_ = if data.contains_key(KEY) { "kubernetes.io/tls" } else { "Opaque" };
    let mut secret = Secret { type_: Some(type_.into()), data: Some(data), ..Secret::default() };
    secret.metadata.name = Some(name.into());
    secret
}

pub fn text<'a>(secret: &'a Secret, file: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(file)?.0).ok()
}

/// The issuers in whose name the key for tokens has signed.
pub fn issuers(secrets: &Secrets) -> impl Iterator<Item = &str> {
    let noted = secrets.get(TOKEN_KEY).and_then(|secret| secret.metadata.annotations.as_ref()?.get(keys::ISSUERS));
    noted.into_iter().flat_map(|names| names.split_whitespace())
}
