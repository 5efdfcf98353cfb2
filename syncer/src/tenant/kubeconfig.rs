//! The credentials for a tenant's apiserver, from its root namespace.

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use syncer_cache::{Definition, Keep, Kind};
use syncer_engine::{Platform, ownership};
use syncer_kinds::catalog::{NAMESPACE, SECRETS};
use syncer_translate::Key;
use syncer_translate::json::Json;
use vc_tenancy::{ADMIN_KUBECONFIG, VirtualCluster};

pub static KUBECONFIG: Kind =
    Kind(&Definition { part: "Kubeconfig", keep: Keep::DigestOf(&["data"]), ..Definition::of(SECRETS) });

fn key(tenant: &VirtualCluster) -> Key {
    Key::new(tenant.cluster_key().unwrap_or_default(), ADMIN_KUBECONFIG)
}

/// Changes when the credentials do.
pub fn digest(platform: &Platform, tenant: &VirtualCluster) -> Option<Value> {
    platform.super_cluster.cached(KUBECONFIG, &key(tenant)).map(|secret| secret.value().unset("digest"))
}

pub async fn load(platform: &Platform, tenant: &VirtualCluster) -> anyhow::Result<kube::Config> {
    let key = key(tenant);
    let root = platform.super_cluster.cached(NAMESPACE, &Key::global(key.namespace()));
    let owner = root.as_deref().and_then(ownership::root_of);
    ensure!(
        owner.is_some() && owner == tenant.metadata.uid.as_deref(),
        "namespace {} is not this tenant's root namespace",
        key.namespace()
    );
    let secret = platform.super_cluster.api.get(&SECRETS, &key).await?;
    let secret = secret.with_context(|| format!("there is no Secret {key}"))?;
    let yaml = String::from_utf8(BASE64_STANDARD.decode(secret["data"][ADMIN_KUBECONFIG].text())?)?;
    Ok(kube::Config::from_custom_kubeconfig(inline_only(&yaml)?, &KubeConfigOptions::default()).await?)
}

/// Anything else would have the syncer run programs, or send its own files to a tenant.
fn inline_only(yaml: &str) -> anyhow::Result<Kubeconfig> {
    let kubeconfig = Kubeconfig::from_yaml(yaml).ok().context("the admin kubeconfig can't be read")?;
    let object = json!(kubeconfig);
    let users = object["users"].items().iter().map(|user| &user["user"]);
    for section in users.chain(object["clusters"].items().iter().map(|cluster| &cluster["cluster"])) {
        let outside =
            ["exec", "auth-provider", "tokenFile", "client-certificate", "client-key", "certificate-authority"];
        if let Some(field) = outside.iter().find(|field| !section[**field].is_null()) {
            bail!("the admin kubeconfig has `{field}`, but only inline credentials are used");
        }
    }
    Ok(kubeconfig)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_inline_credentials_are_taken() {
        let load = |user: &str| inline_only(&format!("users: [{{name: a, user: {user}}}]"));
        assert!(load("{token: abc}").is_ok());
        for user in
            ["{exec: {command: sh}}", "{tokenFile: /token}", "{client-key: /key}", "{auth-provider: {name: gcp}}"]
        {
            assert!(load(user).unwrap_err().to_string().contains("only inline credentials"), "{user}");
        }
    }
}
