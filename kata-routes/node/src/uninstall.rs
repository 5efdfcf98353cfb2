//! Rules outlive their daemon, so before the chart goes, every daemon is restarted with the firewall off.

use std::time::Duration;

use anyhow::Context;
use clap::Args;
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::Instant;

const NAME: &str = "kata-routes";
const OFF: &str = "--firewall=off";
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Options {
    /// The namespace that the chart is installed in
    #[arg(long, value_name = "NAME", default_value = "vc-system")]
    namespace: String,
    /// How long to wait for the nodes. One that is down must not keep the chart installed
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let client = Client::try_default().await.context("can't set up a client of the super cluster")?;
    let (daemon_sets, started) = (Api::<DaemonSet>::namespaced(client, &options.namespace), Instant::now());
    let Some(before) = daemon_sets.get_opt(NAME).await.context("can't read the DaemonSet")? else { return Ok(()) };
    let container = before.spec.and_then(|spec| spec.template.spec?.containers.into_iter().find(|it| it.name == NAME));
    let mut arguments = container.and_then(|container| container.args).unwrap_or_default();
    arguments.retain(|argument| !argument.starts_with("--firewall="));
    arguments.push(OFF.to_owned());
    let patch = json!({"spec": {
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}},
        "template": {"spec": {"containers": [{"name": NAME, "args": arguments}]}},
    }});
    daemon_sets
        .patch(NAME, &PatchParams::default(), &Patch::Strategic(patch))
        .await
        .context("can't turn the firewall off")?;
    loop {
        let DaemonSet { metadata, status, .. } = daemon_sets.get(NAME).await.context("can't read the DaemonSet")?;
        let status = status.unwrap_or_default();
        let done = status.updated_number_scheduled.unwrap_or(0).min(status.number_ready);
        let left = status.desired_number_scheduled - done;
        if status.observed_generation >= metadata.generation && left <= 0 {
            println!("every node has removed its firewall rules");
            return Ok(());
        }
        if started.elapsed() > options.timeout {
            eprintln!("warning: {left} nodes did not answer, and keep their rules until their pods end");
            return Ok(());
        }
        tokio::time::sleep(PAUSE).await;
    }
}
