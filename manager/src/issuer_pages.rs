//! Serves tenants' OIDC discovery documents and public keys, to anyone. They come from the status, so every replica has
//! them, and no tenant need be awake.

use std::collections::HashMap;
use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode, Uri};
use kube::Client;
use kube::core::DeserializeGuard;
use kube::runtime::watcher;
use ring::digest::{SHA256, digest};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use vc_daemon::pages::{plain, serve_pages};
use vc_daemon::watch::{Name, follow};
use vc_tenancy::{TokenIssuer, VirtualCluster};

const DISCOVERY: &str = ".well-known/openid-configuration";
const KEYS: &str = "openid/v1/jwks";
/// A P-256 key in DER has this size, and ends in its two coordinates.
const KEY_BYTES: usize = 91;

type Issuers = HashMap<Name, TokenIssuer>;

/// Returns once it serves. A tenant's issuer is `base/NAMESPACE/NAME`.
pub async fn serve(client: &Client, base: &Uri, address: SocketAddr) -> anyhow::Result<()> {
    let (table, issuers) = tokio::sync::watch::channel(Issuers::new());
    let listed =
        follow(client, watcher::Config::default(), move |name, vc: Option<DeserializeGuard<VirtualCluster>>| {
            let living = vc.and_then(|vc| vc.0.ok()).filter(|vc| vc.metadata.deletion_timestamp.is_none());
            table.send_modify(|table| match living.and_then(|vc| vc.status?.issuer) {
                Some(issuer) => drop(table.insert(name, issuer)),
                None => drop(table.remove(&name)),
            });
        });
    listed.await?;
    let base = base.clone();
    serve_pages(address, move |path| match page(&issuers.borrow(), &base, path) {
        Some(page) => as_json(&page),
        None => plain(StatusCode::NOT_FOUND, "not found"),
    })
    .map(drop)
}

fn as_json(page: &Value) -> Response<String> {
    let mut response = Response::new(page.to_string());
    // Short, since a rotation brings a new key within minutes.
    let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "public, max-age=30")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn page(issuers: &Issuers, base: &Uri, path: &str) -> Option<Value> {
    let within = path.strip_prefix(base.path().trim_end_matches('/'))?.strip_prefix('/')?;
    let (namespace, rest) = within.split_once('/')?;
    let (name, file) = rest.split_once('/')?;
    let url = format!("{}/{namespace}/{name}", base.to_string().trim_end_matches('/'));
    let issuer = issuers.get(&(namespace.into(), name.into())).filter(|issuer| issuer.url == url)?;
    match file {
        DISCOVERY => Some(json!({
            "issuer": url,
            "jwks_uri": format!("{url}/{KEYS}"),
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["ES256"],
        })),
        KEYS => {
            let keys = SubjectPublicKeyInfoDer::pem_slice_iter(issuer.public_keys.as_bytes()).flatten();
            Some(json!({"keys": keys.filter_map(|key| web_key(&key)).collect::<Value>()}))
        }
        _ => None,
    }
}

/// With the ID that an apiserver gives it.
fn web_key(der: &[u8]) -> Option<Value> {
    let (x, y) = der.last_chunk::<64>().filter(|_| der.len() == KEY_BYTES)?.split_at(32);
    let [id, x, y] = [digest(&SHA256, der).as_ref(), x, y].map(|bytes| URL_SAFE_NO_PAD.encode(bytes));
    Some(json!({"use": "sig", "kty": "EC", "kid": id, "crv": "P-256", "alg": "ES256", "x": x, "y": y}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::object;

    #[test]
    fn only_an_issuer_under_the_base_is_published() {
        let issuer =
            |name: &str, url: &str| (("a".to_owned(), name.to_owned()), object(json!({"url": url, "publicKeys": ""})));
        let issuers =
            [issuer("open", "https://id.example/vc/a/open"), issuer("closed", "https://inside.example")].into();
        let get = |path: &str| page(&issuers, &Uri::from_static("https://id.example/vc/"), path);
        assert_eq!(
            get(&format!("/vc/a/open/{DISCOVERY}")).unwrap()["jwks_uri"],
            "https://id.example/vc/a/open/openid/v1/jwks"
        );
        for path in [&format!("/vc/a/closed/{KEYS}"), &format!("/a/open/{KEYS}"), "/vc/a/open/other", "/vc", ""] {
            assert_eq!(get(path), None, "{path}");
        }
    }
}
