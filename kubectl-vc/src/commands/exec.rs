//! `kubectl vc exec`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use crate::access::ServerOptions;
use crate::shell;
use crate::sleep::Awake;
use crate::super_cluster::SuperCluster;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// The command to run on this machine [default: $SHELL]
    #[arg(last = true)]
    command: Vec<OsString>,
    /// Where the kubeconfig is kept while the command runs [default: the folder for temporary files]
    #[arg(long, value_name = "FOLDER")]
    kubeconfig_file_dir: Option<PathBuf>,
    #[command(flatten)]
    server: ServerOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<ExitCode> {
    let target = cluster.target(&options.name)?;
    let mut vc = target.get().await?;
    let _awake = Awake::keep(&target, &mut vc).await?;
    let entrance = options.server.enter(cluster, &vc).await?;
    let folder = options.kubeconfig_file_dir.unwrap_or_else(std::env::temp_dir);
    shell::run(&target, &entrance.kubeconfig, &folder, &options.command).await
}
