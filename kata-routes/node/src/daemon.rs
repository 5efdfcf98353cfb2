//! The node daemon's options, and how its parts are joined.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use kata_routes_firewall::{Firewall, Mode, Settings};
use kata_routes_table::IpNet;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::Instant;
use vc_daemon::{LogOptions, Readiness};

use crate::guests::{Credentials, Driver, Fleet, Node};
use crate::metrics::Metrics;
use crate::routing::SharedCatalog;
use crate::{debug, firewall, watch};

const ADMIN_PORT: u16 = 10561;

#[derive(Args)]
pub struct Options {
    /// The node that this daemon runs on
    #[arg(long, env = "NODE_NAME")]
    node_name: String,
    /// What the firewall does to tenants' pods
    #[arg(long, value_enum, value_name = "MODE", default_value = "off", overrides_with = "firewall")]
    firewall: Mode,
    /// Whether Services are routed inside guests
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    routes: bool,
    /// The RuntimeClasses whose pods bypass kube-proxy
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "kata")]
    runtime_classes: Vec<String>,
    /// The RuntimeClasses whose guest image lacks kata-routes-guest. They get the IPv4 iptables driver
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    iptables_runtime_classes: Vec<String>,
    /// The Service ranges [default: those of the ServiceCIDR objects]
    #[arg(long, value_name = "CIDRS", value_delimiter = ',')]
    service_cidrs: Vec<IpNet>,
    /// Service ranges beside those of the ServiceCIDR objects, for a cluster that may have none
    #[arg(long, value_name = "CIDRS", value_delimiter = ',', conflicts_with = "service_cidrs")]
    more_service_cidrs: Vec<IpNet>,
    /// The container runtime's socket
    #[arg(long, value_name = "PATH", default_value = "/run/containerd/containerd.sock")]
    cri_socket: PathBuf,
    /// Where Kata's shims keep a folder for each sandbox
    #[arg(long, value_name = "DIRS", value_delimiter = ',', default_value = "/run/kata,/run/vc/sbs")]
    shim_dirs: Vec<PathBuf>,
    /// Holds tls.crt and tls.key, by which guests know this daemon
    #[arg(long, value_name = "DIR", default_value = "/etc/kata-routes/tls")]
    tls_dir: PathBuf,
    /// How often every guest's kernel is compared with what it should hold
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = interval)]
    scan_interval: Duration,
    /// Where the debugging commands reach this daemon
    #[arg(long, value_name = "PATH", default_value = debug::SOCKET)]
    socket: PathBuf,
    /// Serves /healthz, /readyz and /metrics [default: port 10561 of every address]
    #[arg(long, value_name = "ADDRESS")]
    admin_address: Option<SocketAddr>,
    /// The pod's address, whose family decides the default of --admin-address
    #[arg(long, env = "POD_IP", default_value = "0.0.0.0")]
    pod_ip: IpAddr,
    #[command(flatten)]
    forward: crate::forward::Options,
    #[command(flatten)]
    log: LogOptions,
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_hours(24);
    anyhow::ensure!(allowed.contains(&interval), "it must be between 100ms and 24h");
    Ok(interval)
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.log.init()?;
    let stop = vc_daemon::shutdown_signal()?;
    let credentials = Credentials::new(options.tls_dir);
    if options.routes {
        credentials.check()?;
    }
    let client = kube::Client::try_default().await.context("can't set up a client of the super cluster")?;
    let (mut registry, readiness) = (Registry::with_prefix("kata_routes"), Readiness::default());
    raise_descriptor_limit()?;
    let (guest_classes, scan_interval) = (options.runtime_classes.clone(), options.scan_interval);
    let firewall = Firewall::start(Settings { mode: options.firewall, guest_classes, scan_interval })?;
    let keeper = firewall::Keeper::new(firewall.clone(), &mut registry);
    let nftables = options.runtime_classes.into_iter().map(|class| (class, Driver::Nftables));
    let iptables = options.iptables_runtime_classes.into_iter().map(|class| (class, Driver::Iptables));
    let node = Arc::new(Node {
        name: options.node_name,
        drivers: nftables.chain(iptables).filter(|_| options.routes).collect(),
        cri_socket: options.cri_socket,
        shim_dirs: options.shim_dirs,
        scan_interval: options.scan_interval,
        started: Instant::now(),
        catalog: SharedCatalog::default(),
        metrics: Metrics::register(&mut registry),
        credentials,
        client,
    });
    let fleet = Arc::new(Fleet::new(node.clone()));
    let admin_address = options.admin_address.unwrap_or(vc_daemon::any_address(options.pod_ip, ADMIN_PORT));
    vc_daemon::serve_admin(admin_address, registry, readiness.clone())?;
    let serve = async {
        // A guest keeps the rules that it has until everything is known. Half a table would break its Services.
        let pods_and_policies = watch::start_for_firewall(&node, &keeper);
        watch::start(&fleet, &firewall, options.service_cidrs, options.more_service_cidrs).await;
        debug::serve(&options.socket, debug::Daemon { fleet: fleet.clone(), firewall: firewall.clone() })?;
        crate::forward::serve(options.forward, fleet.clone())?;
        tracing::info!(node = node.name, "serving");
        tokio::join!(fleet.run(), async {
            pods_and_policies.await;
            keeper.run(&node, &readiness).await;
        });
        anyhow::Ok(())
    };
    stop.run_until_cancelled(serve).await.unwrap_or(Ok(()))
}

/// A guest takes half a dozen descriptors, and container runtimes start us with room for 1,024.
fn raise_descriptor_limit() -> std::io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}
