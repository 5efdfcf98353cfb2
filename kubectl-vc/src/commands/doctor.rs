//! `kubectl vc doctor`

mod classes;
mod facts;
mod firewall;
mod installation;
mod needs;
mod packets;
mod preparation;
mod probes;
mod report;
mod tenant;

use anyhow::anyhow;
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use self::packets::Survey;
use self::report::Report;
use crate::super_cluster::{Installation, SuperCluster};

#[derive(Args)]
pub struct Options {
    /// The tenants to check too: NAME or NAMESPACE/NAME
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Check every tenant of every namespace
    #[arg(short = 'A', long, conflicts_with = "names")]
    all_namespaces: bool,
    /// Only print the chart's values for this cluster
    #[arg(long, conflicts_with_all = ["names", "all_namespaces"])]
    values: bool,
    #[command(flatten)]
    packets: packets::Options,
    #[command(flatten)]
    installation: Installation,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let (mut report, system) = (Report::default(), &options.installation.system_namespace);
    if options.values {
        return preparation::print_values(&cluster.client, system).await;
    }
    if options.names.is_empty() && !options.all_namespaces && preparation::is_uninstalled(&cluster.client).await {
        preparation::check(&cluster.client, system, &mut report).await?;
        return report.conclude();
    }
    let mut tenants = if options.all_namespaces { cluster.tenants(None, None).await? } else { Vec::new() };
    for name in &options.names {
        let vc = cluster.target(name)?.get().await?;
        if tenants.iter().all(|other| other.metadata.uid != vc.metadata.uid) {
            tenants.push(vc);
        }
    }
    installation::check(cluster, system, &mut report).await?;

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut survey = Survey::new(cluster, system, options.packets);
    let check_tenants = async {
        for vc in &tenants {
            if let Some(access) = tenant::check(cluster, system, vc, &mut report).await? {
                survey.check(vc, access, &mut report).await?;
            }
        }
        anyhow::Ok(())
    };
    let outcome = tokio::select! {
        outcome = check_tenants => outcome,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("interrupted")),
    };
    outcome.and(survey.finish().await)?;
    report.conclude()
}
