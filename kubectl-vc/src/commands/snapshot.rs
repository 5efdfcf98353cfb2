//! `kubectl vc snapshot`

use std::path::PathBuf;

use clap::Args;

use crate::output::print;
use crate::private_file::PrivateFile;
use crate::sleep::Awake;
use crate::snapshot::save::save;
use crate::super_cluster::SuperCluster;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// The file to write. It holds the tenant's Secrets and keys, unencrypted
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let file = PrivateFile::new(options.output)?;
    let target = cluster.target(&options.name)?;
    let mut vc = target.get_hosted("keeps its etcd elsewhere").await?;
    let _awake = Awake::keep(&target, &mut vc).await?;
    let objects = save(cluster, &target, &vc, &file).await?;
    print(&format!("saved {objects} objects of {target} in {file}"))
}
