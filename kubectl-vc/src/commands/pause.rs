//! `kubectl vc pause` and `kubectl vc resume`

use anyhow::ensure;
use clap::Args;
use serde_json::json;
use vc_tenancy::reasons;

use crate::output::print;
use crate::super_cluster::SuperCluster;
use crate::wait::WaitOptions;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    #[command(flatten)]
    wait: WaitOptions,
}

pub async fn pause(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let target = cluster.target(&options.name)?;
    let vc = target.get_hosted("can't be paused from here").await?;
    ensure!(vc.has_run(), "{target} has not started yet");
    ensure!(!vc.spec.restoring, "{target} is being restored");
    options.wait.until_stopped(&target, "paused", reasons::PAUSED).await?;
    print(&format!("{target} is paused; its pods keep running"))
}

pub async fn resume(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let target = cluster.target(&options.name)?;
    let vc = target.get_hosted("can't be resumed from here").await?;
    ensure!(!vc.spec.restoring, "a restore of {target} has not finished; repeat `kubectl vc restore`");
    target.patch(json!({"spec": {"paused": null}})).await?;
    options.wait.until_ready(&target).await?;
    print(&format!("{target} is ready"))
}
