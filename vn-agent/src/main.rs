//! vn-agent serves the kubelet API to tenant apiservers, each for its own pods. See docs/vn-agent.md.

mod agent;
mod api;
mod audit;
mod body;
mod certificate;
mod connection;
mod counters;
mod crypto;
mod directory;
mod end;
mod guest;
mod kernel;
mod lanes;
mod listener;
mod logs;
mod long_url;
mod meter;
mod metrics;
mod options;
mod pod_side;
mod recording;
mod relay;
mod reports;
mod scrapes;
mod session;
mod tenant;
mod tls;
mod upstream;

use std::fs;
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::Parser;
use kube::config::{KubeConfigOptions, Kubeconfig};
use prometheus_client::metrics::counter::Counter;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use vc_daemon::Readiness;

use crate::agent::Agent;
use crate::directory::Directory;
use crate::lanes::Lanes;
use crate::meter::Meter;
use crate::options::Options;
use crate::scrapes::Scrapes;
use crate::upstream::Upstream;

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if let Some(file) = &options.probe {
        ensure!(file.exists(), "vn-agent is not serving yet");
        return Ok(());
    }
    options.log.init()?;
    vc_daemon::door::raise_descriptor_limit()?;
    Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?.block_on(run(options))
}

async fn run(options: Options) -> anyhow::Result<()> {
    let stop = vc_daemon::shutdown_signal()?;
    let Some(agent) = stop.run_until_cancelled(start(options)).await.transpose()? else { return Ok(()) };

    // Both ports are shared with the agent that this one replaces, so neither opens before everything works.
    let listener = listener::bind(&agent.options)?;
    let admin = serve_admin(&agent)?;
    tokio::spawn(reports::keep_metering(agent.clone()));
    let serving = async {
        if let Some(file) = &agent.options.ready_file {
            fs::write(file, "").with_context(|| format!("can't write {}", file.display()))?;
        }
        tracing::info!(address = %listener.local_addr()?, "serving");
        listener::serve(listener, &agent, &stop).await
    };
    let served = serving.await;
    admin.shutdown_background();
    drain(&agent).await;
    served
}

async fn start(options: Options) -> anyhow::Result<Arc<Agent>> {
    if let Some(file) = options.ready_file.as_ref().filter(|file| file.exists()) {
        fs::remove_file(file).with_context(|| format!("can't remove {}", file.display()))?;
    }
    if let Some(folder) = &options.recording_dir {
        ensure!(folder.is_dir(), "--recording-dir: {} is not a folder", folder.display());
    }
    let config = match &options.kubeconfig {
        Some(file) => {
            let kubeconfig = Kubeconfig::read_from(file).context("can't read --kubeconfig")?;
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?
        }
        None => kube::Config::infer().await.context("can't find the super cluster")?,
    };
    let upstream = Upstream::new(&options, &config)?;
    let client = kube::Client::try_from(config)?;
    let expired = CancellationToken::new();
    let directory = Arc::new(Directory::new(options.limits, expired.clone()));
    tracing::info!("waiting for the serving certificate and the list of tenants");
    let (certificate, ()) =
        tokio::join!(certificate::keep(&options, client.clone()), directory.follow(client.clone(), &options.node_name));
    Ok(Arc::new(Agent {
        tls: tls::server_config(certificate?, directory.clone())?,
        directory,
        upstream,
        scrapes: Scrapes::default(),
        meter: Meter::default(),
        lanes: Lanes::start(options.recording_dir.is_some()).context("can't start the session threads")?,
        failed_handshakes: Counter::default(),
        running: TaskTracker::new(),
        draining: CancellationToken::new(),
        expired,
        options,
    }))
}

/// The admin port has a runtime of its own, so that it can close while sessions drain and leave the port to a successor.
fn serve_admin(agent: &Agent) -> anyhow::Result<Runtime> {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("admin").enable_all().build()?;
    let readiness = Readiness::default();
    readiness.set(true);
    let bound = {
        let _entered = runtime.enter();
        vc_daemon::serve_admin(agent.options.metrics_addr, metrics::registry(agent), readiness)
    };
    match bound {
        Ok(address) => {
            tracing::info!(%address, "serving health and metrics");
            Ok(runtime)
        }
        Err(error) => {
            runtime.shutdown_background();
            Err(error)
        }
    }
}

async fn drain(agent: &Agent) {
    agent.draining.cancel();
    agent.running.close();
    tracing::info!(running = agent.running.len(), "draining");
    if timeout(agent.options.drain_timeout, agent.running.wait()).await.is_err() {
        tracing::warn!(running = agent.running.len(), "the drain's time is up");
        agent.expired.cancel();
        // Everything that is running ends by a deadline of its own now.
        agent.running.wait().await;
    }
}
