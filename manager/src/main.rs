//! `vc-manager` runs the control plane of each tenant, and signs vn-agent's serving certificates.

mod attachment;
mod backup;
mod bootstrap;
mod component;
mod controller;
mod cron;
mod deletion;
mod diagnosis;
mod etcd;
mod etcd_member;
mod etcd_upkeep;
#[cfg(test)]
mod fixtures;
mod gateway;
mod gitops;
mod grants_role;
mod halt;
mod hosted;
mod import;
mod issuer_pages;
mod manager;
mod metrics;
mod namespaces;
mod oidc;
mod pace;
mod pki;
mod root;
mod rotation;
mod secrets;
mod service_range;
mod settings;
mod signer;
mod sleep;
mod status;
mod syncer_presence;
mod syncer_report;
mod template;
mod tenant;
mod tenant_api;
mod tenant_metrics;
mod turns;

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use anyhow::Context;
use clap::Parser;
use kube::Client;
use prometheus_client::registry::Registry;
use vc_daemon::leader::Election;
use vc_daemon::{LogOptions, Readiness};

use crate::manager::{Manager, NAME};
use crate::metrics::Metrics;
use crate::service_range::ServiceRange;
use crate::settings::Settings;
use crate::tenant::Policy;
use crate::turns::Turns;

const ADMIN_PORT: u16 = 8080;
const ISSUER_PORT: u16 = 8081;

/// Unlike glibc's, it gives back what many passes at once have needed for a moment.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the control plane of each VirtualCluster, and signs vn-agent's serving certificates
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The namespace of the installation, with its ServiceAccounts, the Lease and vn-agent's CA
    #[arg(long, default_value = "vc-system")]
    namespace: String,
    /// This replica's name in the leader election
    #[arg(long, env = "POD_NAME")]
    identity: String,
    /// The super cluster's Service range [default: what its apiserver tells]
    #[arg(long)]
    service_cidr: Option<ServiceRange>,
    /// The types of Service that a VirtualCluster may ask for in spec.exposure
    #[arg(long, value_delimiter = ',', default_value = "ClusterIP,NodePort,LoadBalancer")]
    #[arg(value_parser = ["ClusterIP", "NodePort", "LoadBalancer"])]
    exposure_types: Vec<String>,
    /// The ports that a tenant's load balancer may have. The first is the default
    #[arg(long, value_delimiter = ',', default_value = "6443,443", value_parser = clap::value_parser!(u16).range(1..))]
    load_balancer_ports: Vec<u16>,
    /// The domain under which vc-gateway knows tenants [default: there is no gateway]
    #[arg(long, value_parser = domain)]
    gateway_domain: Option<String>,
    /// How many tenants may wake at once
    #[arg(long, default_value = "4")]
    max_waking: NonZeroUsize,
    /// The Secrets of --namespace that are copied to a control plane whose templates name them as imagePullSecrets
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    image_pull_secrets: Vec<String>,
    /// Whether a VirtualCluster may import a control plane, which makes the daemons connect to an address of its choice
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true)]
    allow_import: bool,
    /// A JSON file with the chart's values `oidc` and `backup`
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Serves, on port 8081, the discovery documents and keys of the token issuers under this URL
    #[arg(long, value_name = "URL")]
    issuer_url: Option<http::Uri>,
    /// Whether each hosted tenant gets the Secret NAME-kubeconfig beside its VirtualCluster
    #[arg(long)]
    kubeconfig_secrets: bool,
    /// Where Argo CD finds the Secrets of the tenants that have spec.argoCD
    #[arg(long, value_name = "NAMESPACE")]
    argo_cd_namespace: Option<String>,
    /// Where health checks and metrics are served [default: port 8080 of every address]
    #[arg(long)]
    admin_address: Option<SocketAddr>,
    /// The pod's address, whose family decides the default of --admin-address
    #[arg(long, env = "POD_IP", default_value = "0.0.0.0")]
    pod_ip: IpAddr,
    #[command(flatten)]
    log: LogOptions,
}

/// With room for a tenant's name and namespace.
fn domain(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 190 && vc_tenancy::names::is_dns_subdomain(text);
    is_valid.then(|| text.into()).ok_or("it has to be a lower-case DNS name of at most 190 characters")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    options.log.init()?;
    let shutdown = vc_daemon::shutdown_signal()?;
    let settings = options.settings.as_deref().map(Settings::read).transpose()?.unwrap_or_default();
    let (mut registry, readiness) = (Registry::with_prefix("vc_manager"), Readiness::default());
    let metrics = Metrics::register(&mut registry);
    let admin_address = options.admin_address.unwrap_or(vc_daemon::any_address(options.pod_ip, ADMIN_PORT));
    vc_daemon::serve_admin(admin_address, registry, readiness.clone())?;

    let client = Client::try_default().await.context("can't configure a client of the super cluster")?;
    let mut election = Election::new(client.clone(), &options.namespace, NAME, &options.identity);
    let serve = async {
        let service_range = match options.service_cidr {
            Some(range) => range,
            None => discover_service_range(&client, &options.namespace).await?,
        };
        if let Some(url) = &options.issuer_url {
            issuer_pages::serve(&client, url, vc_daemon::any_address(options.pod_ip, ISSUER_PORT)).await?;
        }
        let manager = Arc::new(Manager {
            policy: Policy {
                service_range,
                exposure_types: options.exposure_types,
                load_balancer_ports: options.load_balancer_ports,
                gateway_domain: options.gateway_domain,
                allows_import: options.allow_import,
                oidc: settings.oidc,
                backup: settings.backup,
                kubeconfig_secrets: options.kubeconfig_secrets,
                argo_cd_namespace: options.argo_cd_namespace,
            },
            pull_secrets: options.image_pull_secrets,
            claims: tokio::sync::Mutex::default(),
            starting: AtomicU32::default(),
            turns: Turns::new(options.max_waking),
            failures: AtomicU32::default(),
            syncer: tokio::sync::watch::Sender::default(),
            vn_agent_authority: signer::load_authority(&client, &options.namespace).await?,
            client,
            namespace: options.namespace,
            metrics,
        });
        readiness.set(true);
        loop {
            election.lead(lead(&manager)).await;
            manager.metrics.stop_leading();
        }
    };
    // Every step can be resumed, so work is simply dropped.
    let outcome = shutdown.run_until_cancelled(serve).await;
    election.resign().await;
    outcome.unwrap_or(Ok(()))
}

async fn lead(manager: &Arc<Manager>) {
    manager.metrics.start_leading();
    tokio::join!(
        controller::run(manager.clone()),
        signer::run(manager.clone()),
        grants_role::run(manager.client.clone())
    );
}

async fn discover_service_range(client: &Client, namespace: &str) -> anyhow::Result<ServiceRange> {
    let range = vc_daemon::service_range(client, namespace).await.context(
        "can't find the super cluster's Service range: give it in the chart value manager.serviceCidr (--service-cidr)",
    )?;
    range.parse().map_err(anyhow::Error::msg)
}
