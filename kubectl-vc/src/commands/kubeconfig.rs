//! `kubectl vc kubeconfig`

use std::path::PathBuf;

use clap::Args;

use crate::access::{Entrance, ServerOptions};
use crate::private_file::Destination;
use crate::sleep::Awake;
use crate::super_cluster::SuperCluster;
use crate::user::UserOptions;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// Where to write it; - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    user: UserOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let destination = Destination::new(options.output)?;
    let target = cluster.target(&options.name)?;
    let mut vc = target.get().await?;
    let mut kubeconfig = options.server.kubeconfig(cluster, &vc).await?;
    if let Some(user) = &options.user.user {
        let _awake = Awake::keep(&target, &mut vc).await?;
        let entrance = Entrance::open(cluster, &vc, 0).await?;
        options.user.issue(user, entrance.client().await?, &mut kubeconfig).await?;
    }
    destination.write(&kubeconfig)
}
