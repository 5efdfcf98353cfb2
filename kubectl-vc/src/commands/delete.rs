//! `kubectl vc delete`

use clap::{ArgAction, Args};

use crate::api::delete;
use crate::output::print;
use crate::super_cluster::SuperCluster;
use crate::wait::WaitOptions;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Succeed if a tenant does not exist
    #[arg(long)]
    ignore_not_found: bool,
    /// Whether to wait until nothing is left
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "true", default_missing_value = "true")]
    wait: bool,
    #[command(flatten)]
    waiting: WaitOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    // A mistyped name stops the command before anything is deleted.
    let mut found = Vec::new();
    for name in &options.names {
        let target = cluster.target(name)?;
        let vc = if options.ignore_not_found { target.find().await? } else { Some(target.get().await?) };
        found.extend(vc.map(|vc| (target, vc)));
    }
    for (target, vc) in &found {
        delete(&target.api, vc, "VirtualCluster").await?;
    }
    for (target, vc) in &found {
        if options.wait {
            options.waiting.until_gone(target, vc).await?;
        }
        print(&format!("{target} {}", if options.wait { "deleted" } else { "is being deleted" }))?;
    }
    Ok(())
}
