//! Decides which of a tenant's Secrets to write, and makes their content.

mod authority;
pub mod issuers;
pub mod rotation;
mod table;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};
use vc_tenancy::{ADMIN_KUBECONFIG, Pin, names};

use self::authority::new_key;
pub use self::authority::{Authority, Subject, Usage};
use self::rotation::CHAIN;
use self::table::Recipe;
pub use self::table::recipes;
use crate::halt::Halt;
use crate::secrets::{CERTIFICATE, KEY, KUBELET_CLIENT, Secrets, TRUST, secret, text};

/// An annotation: the hash of all that a Secret was made from. When that changes, the Secret is made anew.
const RECIPE_HASH: &str = "tenancy.x-k8s.io/recipe-hash";
/// An annotation: when two thirds of a certificate's life have passed, in Unix time.
const RENEW_AFTER: &str = "tenancy.x-k8s.io/renew-after";

/// Brings `secrets` up to date, and returns the names of those that changed, issuers first.
/// A CA or a ServiceAccount key that exists is left as it is.
pub fn refresh(
    recipes: &[(&'static str, Recipe)],
    secrets: &mut Secrets,
    now: OffsetDateTime,
) -> Result<Vec<&'static str>, Halt> {
    let mut changed = Vec::new();
    for (name, recipe) in recipes {
        let issuer = recipe.leaf().and_then(|leaf| secrets.get(leaf.issuer)).map(|issuer| {
            [CERTIFICATE, TRUST, CHAIN].into_iter().filter_map(|file| text(issuer, file)).collect::<String>()
        });
        let hash = names::short_hash(&json!([recipe, issuer]).to_string(), 16);
        let old = secrets.get(*name);
        if old.is_some_and(|old| recipe.is_permanent() || is_current(old, &hash, now)) {
            continue;
        }
        let mut secret = make(name, recipe, secrets, now)?;
        secret.metadata = old.map_or(secret.metadata, |old| old.metadata.clone());
        secret.annotations_mut().insert(RECIPE_HASH.into(), hash);
        if let Some(leaf) = recipe.leaf() {
            let due: OffsetDateTime = now + Duration::days(leaf.days) * 2 / 3;
            secret.annotations_mut().insert(RENEW_AFTER.into(), due.unix_timestamp().to_string());
        }
        secrets.insert((*name).into(), secret);
        changed.push(*name);
    }
    Ok(changed)
}

fn is_current(secret: &Secret, hash: &str, now: OffsetDateTime) -> bool {
    let annotation = |key| secret.annotations().get(key).map(String::as_str);
    annotation(RECIPE_HASH) == Some(hash)
        && annotation(RENEW_AFTER).is_none_or(|due| due.parse().is_ok_and(|due| now.unix_timestamp() < due))
}

fn make(name: &str, recipe: &Recipe, secrets: &Secrets, now: OffsetDateTime) -> Result<Secret, Halt> {
    let issue = |leaf: &table::Leaf| {
        let issuer = secrets.get(leaf.issuer).ok_or_else(|| Halt::Failed(format!("no Secret {}", leaf.issuer)))?;
        let (authority, key) = (Authority::from_secret(issuer)?, new_key()?);
        let mut certificate = authority.sign(&leaf.subject, &key, now, Duration::days(leaf.days))?;
        certificate.extend(text(issuer, CHAIN).filter(|_| leaf.subject.usage == Usage::Server));
        Ok::<_, Halt>((certificate, key.serialize_pem(), text(issuer, TRUST).map_or(authority.certificate, Into::into)))
    };
    Ok(match recipe {
        Recipe::Authority(common_name) => Authority::generate(name, common_name, now)?,
        Recipe::TokenKey => {
            let key = new_key()?;
            secret(name, [(CERTIFICATE, key.public_key_pem()), (KEY, key.serialize_pem())])
        }
        Recipe::Trust(certificate) => secret(name, [(TRUST, certificate.clone())]),
        Recipe::File(content) => secret(name, [(name, content.clone())]),
        Recipe::Certificate(leaf) => {
            let (certificate, key, trust) = issue(leaf)?;
            secret(name, [(CERTIFICATE, certificate), (KEY, key), (TRUST, trust)])
        }
        Recipe::Kubeconfig { user, cluster, server } => {
            let (certificate, key, trust) = issue(user)?;
            let [certificate, key, trust] = [certificate, key, trust].map(|pem| STANDARD.encode(pem));
            let access = json!({"server": server, "certificate-authority-data": trust});
            let identity = json!({"client-certificate-data": certificate, "client-key-data": key});
            secret(name, [(name, kubeconfig(cluster, access, &user.subject.common_name, identity)?)])
        }
    })
}

/// A kubeconfig of one context, in YAML.
pub fn kubeconfig(cluster: &str, access: Value, user: &str, identity: Value) -> Result<String, Halt> {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": access}],
        "users": [{"name": user, "user": identity}],
        "contexts": [{"name": "default", "context": {"cluster": cluster, "user": user}}],
        "current-context": "default",
    });
    // Scripts expect each value on its key's line.
    serde_saphyr::to_string_with_options(&kubeconfig, serde_saphyr::ser_options! { prefer_block_scalars: false })
        .map_err(|error| Halt::Failed(format!("can't write a kubeconfig: {error}")))
}

pub fn admin_kubeconfig(secrets: &Secrets) -> Option<&str> {
    text(secrets.get(ADMIN_KUBECONFIG)?, ADMIN_KUBECONFIG)
}

/// A new CA or token key would void every kubeconfig or token of a running tenant, so one that has gone missing is
/// not made again. If all of the Secrets are gone, so is the tenant's past, and it starts afresh.
pub fn require_signing_keys(secrets: &Secrets) -> Result<(), Halt> {
    match vc_tenancy::control_plane::SIGNING_KEYS.into_iter().find(|name| !secrets.contains_key(*name)) {
        Some(name) if !secrets.is_empty() => Err(Halt::refused(
            "KeyMissing",
            format!(
                "the Secret {name} is missing from the root namespace; put it back from a backup, or delete all \
                 Secrets there to get new keys"
            ),
        )),
        _ => Ok(()),
    }
}

/// The pin of the certificate that the apiserver shows to vn-agent.
pub fn kubelet_client_pin(secrets: &Secrets) -> Option<Pin> {
    let der = CertificateDer::from_pem_slice(text(secrets.get(KUBELET_CLIENT)?, CERTIFICATE)?.as_bytes()).ok()?;
    Some(Pin::of_certificate(&der))
}

#[cfg(test)]
mod tests;
