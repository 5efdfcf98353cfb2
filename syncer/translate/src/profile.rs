//! What a tenant is at present: its names, its policy and its apiserver.

use std::fmt;

use anyhow::Context;
use http::Uri;
use serde_json::{Value, json};
use vc_tenancy::{TenantGrant, VirtualCluster, keys, names};

use crate::Key;
use crate::grants::Grants;
use crate::json::{Json, fingerprint};
use crate::metadata::{Filter, disown_argo_cd, fit_annotations};
use crate::policy::Policy;
use crate::policy::quota::Limits;
use crate::settings::Settings;

pub struct Profile {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub cluster_key: String,
    pub domain: String,
    pub installs_dns: bool,
    pub weight: u32,
    pub quota: Limits,
    pub policy: Policy,
    pub grants: Grants,
    pub filter: Filter,
    pub api_server: ApiServer,
    pub kube_system_uid: Option<String>,
    /// A tenant that was restored shares no history with what it was before.
    pub restore_count: u32,
    /// What its ServiceAccount tokens have in `iss`.
    pub token_issuer: Option<String>,
    /// Tokens that were issued at another count are signed by a key that is about to go.
    pub key_rotations: u32,
    /// The OIDC providers that its apiserver has to reach.
    pub providers: Vec<Uri>,
    /// Differs between two profiles if anything in them does.
    pub fingerprint: u64,
}

/// Where the tenant's pods reach their apiserver.
pub struct ApiServer {
    pub host: String,
    pub port: u16,
    /// Whether that is a Service of the super cluster. An imported apiserver is wherever its kubeconfig says.
    pub is_service: bool,
}

impl Profile {
    pub fn new(
        tenant: &VirtualCluster,
        settings: &Settings,
        grants: &[TenantGrant],
        server: &Uri,
    ) -> anyhow::Result<Self> {
        let (metadata, spec) = (tenant.metadata.clone(), &tenant.spec);
        let (namespace, name) = (metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        let status = tenant.status.clone().unwrap_or_default();
        let grants = Grants::of(grants, settings, &namespace, &name);
        let policy = settings.patched_policy(&namespace, &name, &grants.report.policy)?;
        let imported_at = status.api_server.is_none().then(|| server.to_string());
        let own_quota: Option<Limits> = serde_json::from_value(json!(spec.quota)).context("spec.quota is not valid")?;
        let inputs = (&status.cluster_namespace, &status.api_server, &status.kube_system_uid, status.restore_count);
        Ok(Self {
            fingerprint: fingerprint(&json!([spec, inputs, Self::identity(tenant), imported_at, grants.report])),
            uid: metadata.uid.unwrap_or_default(),
            namespace,
            name,
            cluster_key: status.cluster_namespace.context("the tenant has no root namespace")?,
            domain: spec.domain().to_owned(),
            installs_dns: spec.installs_dns(),
            weight: spec.weight.unwrap_or(1).min(policy.max_weight),
            quota: policy.quota.clone().lowered_by(own_quota.unwrap_or_default()),
            filter: Filter::new(&policy.metadata, &spec.opaque_meta_prefixes, &spec.transparent_meta_prefixes),
            policy,
            grants,
            api_server: match status.api_server {
                Some(address) => ApiServer { host: address.cluster_ip, port: 443, is_service: true },
                None => ApiServer {
                    host: server.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
                    port: server.port_u16().unwrap_or(443),
                    is_service: false,
                },
            },
            kube_system_uid: status.kube_system_uid,
            restore_count: status.restore_count,
            token_issuer: status.issuer.map(|issuer| issuer.url),
            key_rotations: status.rotation.map_or(0, |rotation| rotation.count),
            providers: status.oidc.iter().filter_map(|provider| provider.issuer_url.parse().ok()).collect(),
        })
    }

    /// What a profile takes from the status about tokens.
    pub fn identity(tenant: &VirtualCluster) -> Value {
        let Some(status) = &tenant.status else { return Value::Null };
        let providers: Vec<_> = status.oidc.iter().map(|provider| &provider.issuer_url).collect();
        json!([status.issuer.as_ref().map(|it| &it.url), status.rotation.as_ref().map_or(0, |it| it.count), providers])
    }

    pub fn super_namespace(&self, namespace: &str) -> String {
        names::super_namespace(&self.cluster_key, namespace)
    }

    /// The metadata of anything that the syncer keeps in the super cluster for this tenant.
    pub fn own_metadata(&self, target: &Key) -> Value {
        let label = |name: &str| names::shorten(name.to_owned(), names::MAX_NAMESPACE);
        let mut metadata = json!({
            "name": target.name(),
            "labels": {keys::VC_NAME: label(&self.name), keys::VC_NAMESPACE: self.namespace},
            "annotations": {keys::CLUSTER: self.cluster_key, keys::VC_NAME: self.name, keys::VC_NAMESPACE: self.namespace},
        });
        if !target.namespace().is_empty() {
            metadata.set("namespace", target.namespace());
        }
        metadata
    }

    /// The metadata of the copy of an object that has this metadata.
    pub fn metadata_down(&self, target: &Key, original: &Value) -> Value {
        let mut metadata = self.own_metadata(target);
        for section in ["labels", "annotations"] {
            let members = original[section].as_object().into_iter().flatten();
            for (key, value) in members.filter(|(key, _)| self.filter.passes(key)) {
                metadata.at(section).set(key, value.clone());
            }
        }
        let annotations = metadata.at("annotations");
        annotations.set(keys::NAMESPACE, original["namespace"].clone());
        annotations.set(keys::UID, original["uid"].clone());
        annotations.set(keys::OWNER_REFERENCES, original["ownerReferences"].to_string());
        disown_argo_cd(&mut metadata);
        fit_annotations(&mut metadata);
        metadata
    }

    /// A message of the super cluster about something in `namespace`, as the tenant's own cluster would have put it.
    pub fn in_tenant_names(&self, text: &str, namespace: &str) -> String {
        text.replace(&self.super_namespace(namespace), namespace)
            .replace(&format!("{}-", self.cluster_key), "")
            .replace("tenant-kube-root-ca.crt", "kube-root-ca.crt")
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    #[test]
    fn ownership_can_not_be_forged() {
        let forged = json!({keys::UID: "other", keys::CLUSTER: "other", keys::VC_NAME: "other", "team": "a"});
        let original = json!({"namespace": "shop", "uid": "u1", "labels": forged, "annotations": forged});
        let copy = profile(json!({})).metadata_down(&Key::new("key-shop", "a"), &original);
        assert!(!copy.to_string().contains("other"), "{copy}");
        assert_eq!((&copy["annotations"][keys::UID], &copy["labels"]["team"]), (&json!("u1"), &json!("a")));
    }

    #[test]
    fn messages_lose_super_names_even_shortened_ones() {
        let (profile, long) = (profile(json!({})), "n".repeat(63));
        let message = format!("{}/a needs key-other/b", profile.super_namespace(&long));
        assert_eq!(profile.in_tenant_names(&message, &long), format!("{long}/a needs other/b"));
    }
}
