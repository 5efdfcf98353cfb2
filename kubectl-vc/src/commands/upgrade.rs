//! `kubectl vc upgrade`

use anyhow::ensure;
use clap::Args;
use kube::ResourceExt;
use serde_json::json;
use vc_tenancy::{UP_TO_DATE, VirtualCluster, keys, reasons};

use crate::output::print;
use crate::sleep::Awake;
use crate::super_cluster::{SuperCluster, check_name};
use crate::wait::{Refusal, State, WaitOptions, current};

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// The ClusterVersion to move to [default: the tenant's own, as it is now]
    #[arg(long, value_name = "NAME")]
    cluster_version: Option<String>,
    #[command(flatten)]
    wait: WaitOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let target = cluster.target(&options.name)?;
    let mut vc = target.get_hosted("is upgraded by whoever runs it").await?;
    let _awake = Awake::keep(&target, &mut vc).await?;
    ensure!(vc.is_served(), "{target} is not running: {}", State::of(&vc).message());
    let before = vc.spec.cluster_version_name.as_str();
    let wanted = options.cluster_version.as_deref().unwrap_or(before);
    check_name(wanted)?;
    let ask = |name: &str, label: Option<&str>| json!({"metadata": {"labels": {keys::READY_FOR_UPGRADE: label}}, "spec": {"clusterVersionName": name}});
    // Naming the present version again, after an upgrade that failed, goes back to it as the tenant has it.
    target.patch(ask(wanted, (wanted == before).then_some("true"))).await?;
    match options.wait.until(&target, state).await {
        Ok(vc) => {
            let version = vc.status.and_then(|status| status.kubernetes_version).unwrap_or_default();
            print(&format!("{target} runs ClusterVersion {wanted}, Kubernetes {version}"))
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
