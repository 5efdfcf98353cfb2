//! vc-syncer copies specs down to the super cluster and status up to the tenants. docs/syncer.md explains its parts.

#[cfg(test)]
mod faults;
mod hosts;
mod probe;
mod replica;
mod tenant;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use clap::{Args, Parser, Subcommand};
use syncer_engine::metrics::Metrics;
use syncer_translate::settings::Settings;
use tokio::net::TcpListener;
use vc_daemon::{LogOptions, Readiness};

use crate::replica::Replica;

/// Unlike glibc's, it gives back what a large object has needed for a moment.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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

/// One thread spares each job the wake-ups of others. More cores are for more replicas.
#[tokio::main(flavor = "current_thread")]
async fn run(options: Options) -> anyhow::Result<()> {
    let settings = load_settings(&options.settings).with_context(|| format!("in {}", options.settings.display()))?;
    let on_port = |port| vc_daemon::any_address(options.address, port);
    let (metrics, readiness) = (Metrics::default(), Readiness::default());
    vc_daemon::serve_admin(on_port(options.admin_port), metrics.registry(), readiness.clone())?;
    let listener = TcpListener::bind(on_port(options.port)).await;
    let replica = Replica {
        name: options.name,
        address: SocketAddr::new(options.address, options.port),
        config: kube::Config::infer().await.context("can't find the super cluster")?,
        connect: Arc::new(syncer_cache::api::connect),
        engine: replica::engine(settings, options.namespace, metrics),
        listener: listener.with_context(|| format!("can't listen on port {}", options.port))?.into(),
        readiness,
    };
    replica.run(&vc_daemon::shutdown_signal()?).await
}

fn load_settings(path: &Path) -> anyhow::Result<Settings> {
    Settings::parse(&std::fs::read(path)?)
}
