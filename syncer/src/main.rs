//! vc-syncer copies specs down to the super cluster and status up to the tenants. docs/syncer.md explains its parts.

mod api;
mod cache;
mod clock;
mod engine;
mod hosts;
mod json;
mod kinds;
mod metadata;
mod metrics;
mod policy;
mod probe;
mod server;
mod settings;
mod setup;
mod shard;
mod shared;
mod tenant;
mod term;
#[cfg(test)]
mod testing;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use clap::{Args, Parser, Subcommand};
use tokio::net::TcpListener;
use vc_daemon::{LogOptions, Readiness};

use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::term::Replica;

const TERM_PAUSE: Duration = Duration::from_secs(1);

/// Copies tenants' specs down to the super cluster, and status up
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Option<Options>,
    #[command(flatten)]
    log: LogOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Runs as an init container of pods that have a subdomain
    #[command(hide = true)]
    WriteHosts(hosts::Options),
    /// Runs in its place under Kata
    #[command(hide = true)]
    AwaitHosts { file: PathBuf },
    /// Runs in the pods of `kubectl vc doctor`
    #[command(hide = true, subcommand)]
    Probe(probe::Command),
}

#[derive(Args)]
struct Options {
    /// A JSON file with the policy and other settings, as the chart writes it
    #[arg(long)]
    settings: PathBuf,
    /// This replica's name, which no other may have
    #[arg(long, env = "POD_NAME")]
    name: String,
    /// The namespace of the Leases, and of the Service and Secret vc-syncer
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// Where the other replicas reach this one
    #[arg(long, env = "POD_IP")]
    address: IpAddr,
    /// The port for tenants' apiservers: admission webhooks and the metrics API
    #[arg(long, default_value_t = 9443)]
    port: u16,
    /// The port for /healthz, /readyz and /metrics
    #[arg(long, default_value_t = 8080)]
    admin_port: u16,
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    match cli.command {
        Some(Command::WriteHosts(options)) => return hosts::write(&options),
        Some(Command::AwaitHosts { file }) => return hosts::await_addresses(&file),
        Some(Command::Probe(command)) => return probe::run(command),
        None => {}
    }
    cli.log.init()?;
    run(cli.options.context("--settings, --name, --namespace and --address are needed")?)
}

#[tokio::main]
async fn run(options: Options) -> anyhow::Result<()> {
    let settings = Settings::load(&options.settings).with_context(|| format!("in {}", options.settings.display()))?;
    let on_port = |port| vc_daemon::any_address(options.address, port);
    let (metrics, readiness) = (Metrics::new(), Readiness::default());
    vc_daemon::serve_admin(on_port(options.admin_port), metrics.registry(), readiness.clone())?;
    let listener = TcpListener::bind(on_port(options.port)).await;
    let replica = Replica {
        name: options.name,
        namespace: options.namespace,
        address: SocketAddr::new(options.address, options.port),
        config: kube::Config::infer().await.context("can't find the super cluster")?,
        settings: Arc::new(settings),
        listener: listener.with_context(|| format!("can't listen on port {}", options.port))?,
        metrics,
        readiness,
    };

    let stop = vc_daemon::shutdown_signal()?;
    while !stop.is_cancelled() {
        if let Err(error) = replica.serve_one_term(&stop).await {
            tracing::warn!(error = format!("{error:#}"), "not syncing; starting again");
            stop.run_until_cancelled(tokio::time::sleep(TERM_PAUSE)).await;
        }
    }
    Ok(())
}

/// A job's panic is contained, and must not make the locks that it held unusable for everyone else.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
