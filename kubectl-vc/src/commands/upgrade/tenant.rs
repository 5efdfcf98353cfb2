//! The upgrade of one tenant.

use anyhow::ensure;
use kube::ResourceExt;
use serde_json::json;
use vc_tenancy::{UP_TO_DATE, VirtualCluster, keys, reasons};

use crate::super_cluster::Target;
use crate::wait::{Refusal, State, WaitOptions, current};

/// The tenant has to be awake. Returns what it runs now, in words.
pub async fn upgrade(target: &Target, vc: &VirtualCluster, wanted: &str, wait: &WaitOptions) -> anyhow::Result<String> {
    ensure!(vc.is_served(), "{target} is not running: {}", State::of(vc).message());
    let before = vc.spec.cluster_version_name.as_str();
    let ask = |name: &str, label: Option<&str>| json!({"metadata": {"labels": {keys::READY_FOR_UPGRADE: label}}, "spec": {"clusterVersionName": name}});
    // Naming the present version again, after an upgrade that failed, goes back to it as the tenant has it.
    target.patch(ask(wanted, (wanted == before).then_some("true"))).await?;
    match wait.until(target, state).await {
        Ok(vc) => {
            let version = vc.status.and_then(|status| status.kubernetes_version).unwrap_or_default();
            Ok(format!("runs ClusterVersion {wanted}, Kubernetes {version}"))
        }
        Err(error) => {
            if error.is::<Refusal>() {
                target.patch(ask(before, None)).await?;
            }
            Err(error)
        }
    }
}

fn state(vc: &VirtualCluster) -> State {
    let running = vc.status.as_ref().and_then(|status| status.cluster_version_name.as_deref()).unwrap_or_default();
    match current(vc, UP_TO_DATE) {
        Some(it) if it.reason == reasons::UPGRADE_REFUSED => State::Refused(it.message.clone()),
        Some(it) if it.reason == reasons::UPGRADE_FAILED => State::Failing(format!(
            "{}. The manager keeps trying; to give up, upgrade to {}",
            it.message,
            if running == vc.spec.cluster_version_name { "a mended ClusterVersion" } else { running },
        )),
        Some(it) if it.status != "True" => State::unready("Starting", &it.message),
        Some(_) if !vc.labels().contains_key(keys::READY_FOR_UPGRADE) => State::of(vc),
        _ => State::of(vc).unless_ready("the upgrade has not begun"),
    }
}
