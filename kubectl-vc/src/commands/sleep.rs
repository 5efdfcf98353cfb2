//! `kubectl vc sleep` and `kubectl vc wake`

use anyhow::{bail, ensure};
use clap::Args;
use vc_tenancy::{READY, SleepRequest, SleepStage, VirtualCluster, reasons};

use crate::output::{print, printable};
use crate::sleep::{ask, until_awake};
use crate::super_cluster::{SuperCluster, Target};
use crate::wait::{State, WaitOptions};

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    #[command(flatten)]
    wait: WaitOptions,
}

async fn able_to_sleep(cluster: &SuperCluster, name: &str) -> anyhow::Result<Target> {
    let target = cluster.target(name)?;
    let vc = target.get_hosted("neither sleeps nor wakes from here").await?;
    ensure!(vc.has_run(), "{target} has not started yet");
    ensure!(!vc.spec.paused, "{target} is paused; resume it first");
    ensure!(!vc.spec.restoring, "{target} is being restored");
    Ok(target)
}

pub async fn sleep(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let target = able_to_sleep(cluster, &options.name).await?;
    let request = ask(&target, SleepRequest::Sleep).await?;
    let state = |vc: &VirtualCluster| {
        let is_answered = vc.sleep_status().is_some_and(|sleep| sleep.observed_request.as_ref() == Some(&request));
        let ready = vc.condition(READY);
        if is_answered && (!vc.sleep_stage().needs_a_call() || ready.is_some_and(|it| it.reason == reasons::SLEEPING)) {
            return State::Ready;
        }
        let unready = ready.filter(|it| it.status != "True");
        unready.map_or(State::unready("Stopping", "vc-manager has not answered yet"), |it| {
            State::unready(&it.reason, &it.message)
        })
    };
    let vc = options.wait.until(&target, state).await?;
    if vc.sleep_stage() != SleepStage::Asleep {
        let obstacle = vc.sleep_status().and_then(|sleep| sleep.obstacle.as_deref());
        bail!("{target} stays awake: {}", printable(obstacle.unwrap_or("a client is using it")));
    }
    print(&format!("{target} sleeps"))
}

pub async fn wake(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let target = able_to_sleep(cluster, &options.name).await?;
    ask(&target, SleepRequest::Wake).await?;
    until_awake(&target, &options.wait).await?;
    print(&format!("{target} is ready"))
}
