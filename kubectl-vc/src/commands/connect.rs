//! `kubectl vc connect`

use std::path::PathBuf;

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use crate::access::Entrance;
use crate::private_file::Destination;
use crate::sleep::Awake;
use crate::super_cluster::SuperCluster;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// Where to write the kubeconfig; - for standard output [default: NAME.kubeconfig]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The port to listen on, at 127.0.0.1 [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let target = cluster.target(&options.name)?;
    let path = options.output.unwrap_or_else(|| format!("{}.kubeconfig", target.name).into());
    let destination = Destination::new(path.clone())?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut vc = target.get_hosted("is reached at its own address").await?;
    let _awake = Awake::keep(&target, &mut vc).await?;
    let entrance = Entrance::open(cluster, &vc, options.port).await?;
    destination.write(&entrance.kubeconfig)?;
    if let Destination::File(_) = destination {
        eprintln!("Forwarding to {target} until Ctrl-C. In another shell: export KUBECONFIG={}", path.display());
    }
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
