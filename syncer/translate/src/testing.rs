//! What the unit tests share. Settings are the chart's own defaults.

#![allow(clippy::unwrap_used, reason = "only tests call this")]

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use vc_tenancy::TenantGrant;

use crate::Profile;
use crate::json::Json;
use crate::settings::Settings;

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A node with this InternalIP.
pub fn node(address: &str, pod_ranges: &[&str]) -> Value {
    json!({"spec": {"podCIDRs": pod_ranges}, "status": {"addresses": [{"type": "InternalIP", "address": address}]}})
}

/// The default settings, with this merge patch.
pub fn settings(changes: Value) -> Settings {
    let mut values: Value = serde_saphyr::from_str(include_str!("../../../deploy/chart/values.yaml")).unwrap();
    let mut settings = json!({"image": "product", "gatedRuntimeClasses": ["kata"]});
    settings.copy_from(
        &values.unset("syncer"),
        &["workers", "scanSeconds", "ingress", "nodeLabels", "dns", "policy", "tenants"],
    );
    json_patch::merge(&mut settings, &changes);
    serde_json::from_value(settings).unwrap()
}

/// The tenant `default/red`, whose cluster key is `key`, under the default policy with this merge patch.
pub fn profile(policy: Value) -> Profile {
    profile_of("red", "key", policy)
}

/// The tenant with this name, whose UID is `NAME-uid`.
pub fn profile_of(name: &str, cluster_key: &str, policy: Value) -> Profile {
    profile_with(name, cluster_key, policy, &[])
}

/// A grant to all tenants, with these fields in its spec.
pub fn grant(name: &str, mut spec: Value) -> TenantGrant {
    spec.set("tenants", spec.get("tenants").cloned().unwrap_or(json!(["*/*"])));
    serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
}

/// [`profile`] with this merge patch and a [`grant`].
pub fn granted(policy: Value, spec: Value) -> Profile {
    profile_with("red", "key", policy, &[grant("grant", spec)])
}

fn profile_with(name: &str, cluster_key: &str, policy: Value, grants: &[TenantGrant]) -> Profile {
    let cluster = json!({
        "metadata": {"namespace": "default", "name": name, "uid": format!("{name}-uid")},
        "spec": {"clusterVersionName": "default", "opaqueMetaPrefixes": ["secret."], "transparentMetaPrefixes": ["up."]},
        "status": {"clusterNamespace": cluster_key, "apiServer": {"service": "api", "clusterIP": "10.96.0.7"}},
    });
    let (settings, server) = (settings(json!({"policy": policy})), "https://10.96.0.7:6443".parse().unwrap());
    Profile::new(&serde_json::from_value(cluster).unwrap(), &settings, grants, &server).unwrap()
}
