//! `kubectl vc snapshot`

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use vc_snapshot::encryption::Recipient;

use crate::output::print;
use crate::private_file::PrivateFile;
use crate::sleep::Awake;
use crate::snapshot::{save, source};
use crate::storage::{self, Place};
use crate::super_cluster::{Installation, SuperCluster};

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// Where to write it: a file, or s3://BUCKET/PATH. It holds all of the tenant's Secrets, and its private keys
    #[arg(short, long, value_name = "FILE|URL")]
    output: PathBuf,
    /// Encrypt it to this age public key; can be repeated [default: for S3, the chart's backup.recipients]
    #[arg(long, value_name = "KEY")]
    recipient: Vec<Recipient>,
    #[command(flatten)]
    installation: Installation,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let (target, mut recipients) = (cluster.target(&options.name)?, options.recipient);
    let awake = async || {
        let mut vc = target.get_hosted("keeps its etcd elsewhere").await?;
        anyhow::Ok((Awake::keep(&target, &mut vc).await?, vc))
    };
    let objects = match Place::new(options.output.clone())? {
        Place::File(path) => {
            let file = PrivateFile::new(path)?;
            let (_awake, vc) = awake().await?;
            save(cluster, &vc, &recipients, &file).await?
        }
        Place::S3(location) => {
            if recipients.is_empty() {
                recipients.extend(
                    storage::settings(cluster, &options.installation).await?.into_iter().flat_map(|it| it.recipients),
                );
            }
            ensure!(!recipients.is_empty(), "a snapshot goes to S3 only encrypted; give --recipient");
            let store = storage::open(cluster, &options.installation, &location).await?;
            let (_awake, vc) = awake().await?;
            let uploaded = store.upload(source(cluster, &vc).await?, &recipients, &location).await;
            uploaded.with_context(|| format!("nothing was written to {location}"))?
        }
    };
    print(&format!("saved {objects} objects of {target} in {}", options.output.display()))
}
