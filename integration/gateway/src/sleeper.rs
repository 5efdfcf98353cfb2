//! Real tenants behind the lab's gateway.

use manager_integration::Trial;
use serde_json::{Value, json};
use syncer_integration::manifest::merged;
use vc_harness::Run;

/// `spec` is merged into one that has no DNS.
#[track_caller]
pub fn behind_the_gateway(name: &str, spec: Value) -> Trial {
    let usual = json!({"clusterVersionName": "default", "exposure": {"type": "Gateway"}, "dns": {"enabled": false}});
    let trial = Trial::new(name);
    trial.create(&["-f", "-"]).input(trial.manifest(merged(usual, spec)).to_string()).succeeds();
    trial
}

#[track_caller]
pub fn stage(trial: &Trial) -> String {
    trial.home.field(&trial.object(), ".status.sleep.stage")
}

/// The names of the super cluster's pods that run for this tenant, its control plane's included.
#[track_caller]
pub fn pods_of(trial: &Trial) -> String {
    let key = trial.home.field(&trial.object(), ".status.clusterNamespace");
    let (labels, fields) =
        (format!("--selector=tenancy.x-k8s.io/cluster={key}"), "--field-selector=status.phase!=Succeeded");
    trial.home.kubectl(&["get", "pods", "-A", &labels, fields, "--output=jsonpath={.items[*].metadata.name}"])
}
