//! `kubectl vc upgrade`

mod fleet;
mod plan;
mod tenant;

use clap::Args;

use self::fleet::FleetOptions;
use crate::output::print;
use crate::sleep::Awake;
use crate::super_cluster::{SuperCluster, check_name};
use crate::wait::WaitOptions;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    #[arg(required_unless_present = "selector", conflicts_with = "FleetOptions")]
    name: Option<String>,
    /// The ClusterVersion to move to [default: the tenant's own, as it is now]
    #[arg(long, value_name = "NAME")]
    cluster_version: Option<String>,
    #[command(flatten)]
    wait: WaitOptions,
    #[command(flatten, next_help_heading = "Many tenants")]
    fleet: FleetOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let wanted = options.cluster_version.as_deref();
    wanted.map(check_name).transpose()?;
    let Some(name) = &options.name else { return options.fleet.upgrade(cluster, wanted, &options.wait).await };
    let target = cluster.target(name)?;
    let mut vc = target.get_hosted("is upgraded by whoever runs it").await?;
    let _awake = Awake::keep(&target, &mut vc).await?;
    let outcome = tenant::upgrade(&target, &vc, wanted.unwrap_or(&vc.spec.cluster_version_name), &options.wait).await?;
    print(&format!("{target} {outcome}"))
}
