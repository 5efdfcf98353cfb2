//! `kubectl vc rotate`

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use vc_tenancy::{RotationStage, VirtualCluster};

use crate::output::print;
use crate::sleep::Awake;
use crate::super_cluster::SuperCluster;
use crate::wait::{Refusal, State, WaitOptions};

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// For how long the old kubeconfigs and tokens go on working: 10m or more
    #[arg(long, default_value = "24h", value_parser = humantime::parse_duration)]
    overlap: Duration,
    #[command(flatten)]
    wait: WaitOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let target = cluster.target(&options.name)?;
    let mut vc = target.get_hosted("has keys that are its owner's to rotate").await?;
    let _awake = Awake::keep(&target, &mut vc).await?;
    ensure!(vc.is_served(), "{target} is not running: {}", State::of(&vc).message());
    // Repeating the command goes on with the rotation that is under way, and can change its overlap.
    let under_way = vc.rotation().filter(|it| it.stage != RotationStage::Done).map(|it| it.request.clone());
    let request = under_way.unwrap_or_else(|| Timestamp::now().to_string());
    let overlap = humantime::format_duration(options.overlap).to_string();
    target.patch(json!({"spec": {"rotation": {"request": request, "overlap": overlap}}})).await?;

    let state = |vc: &VirtualCluster| match vc.rotation().filter(|it| it.request == request).map(|it| it.stage) {
        Some(RotationStage::Overlapping | RotationStage::Done) => State::of(vc),
        Some(RotationStage::Switching) => State::of(vc).unless_ready("the control plane is switching to the new keys"),
        _ => State::of(vc).unless_ready("the control plane is learning the new keys"),
    };
    let outcome = options.wait.until(&target, state).await;
    if outcome.as_ref().is_err_and(|error| error.is::<Refusal>()) {
        let before = vc.spec.rotation.as_ref().map(|it| json!({"request": it.request, "overlap": it.overlap}));
        target.patch(json!({"spec": {"rotation": before}})).await?;
    }
    let since = outcome?.rotation().map(|it| it.since.0).unwrap_or_default();
    print(&format!(
        "{target} signs with new keys. Certificates and tokens of the old ones work until {:.0}: hand out new kubeconfigs by then",
        since.checked_add(options.overlap)?
    ))
}
