//! `kubectl vc restore`

mod file;
mod keys;

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use serde_json::json;
use vc_snapshot::archive::Header;
use vc_tenancy::{Release, VirtualCluster, reasons};

use self::file::SnapshotFile;
use self::keys::Keys;
use crate::output::print;
use crate::recovery::{self, Heritage};
use crate::snapshot;
use crate::super_cluster::{Installation, SuperCluster};
use crate::wait::WaitOptions;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// A snapshot: a file, or s3://BUCKET/PATH
    #[arg(short, long, value_name = "FILE|URL")]
    filename: PathBuf,
    /// The file with the age private key that opens it
    #[arg(short, long, value_name = "FILE", env = "VC_IDENTITY")]
    identity: Option<PathBuf>,
    /// Accept the snapshot of a tenant of another name
    #[arg(long)]
    force: bool,
    /// Let claims have the retained volumes and the VolumeSnapshots of this tenant too
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    volumes_of: Option<String>,
    #[command(flatten)]
    installation: Installation,
    #[command(flatten)]
    wait: WaitOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let unusable = || format!("can't use {}", options.filename.display());
    let file =
        SnapshotFile::open(cluster, &options.installation, options.filename.clone(), options.identity.as_deref()).await;
    let file = file.with_context(unusable)?;
    let header = file.verify().with_context(unusable)?;

    let target = cluster.target(&options.name)?;
    let vc = target.get_hosted("keeps its etcd elsewhere").await?;
    let root = vc.cluster_key().filter(|_| vc.has_run()).with_context(|| format!("{target} has not started yet"))?;
    ensure!(!vc.spec.paused, "{target} is paused; resume it first");
    ensure!(
        header.tenant == target.reference() || options.force,
        "this is a snapshot of {}; give --force to restore it into {target}",
        header.tenant
    );
    check_version(&header, &vc).with_context(unusable)?;
    let keys = Keys::new(cluster, &vc, root, &header)?;
    let other = options.volumes_of.map(|it| if it.contains('/') { it } else { format!("{}/{it}", target.namespace) });
    let heritage = Heritage { owners: [target.reference()].into_iter().chain(other).collect(), header: &header };

    // The manager does nothing for a tenant that has lost a key.
    keys.store_missing().await?;
    options.wait.until_stopped(&target, "restoring", reasons::READY_FOR_RESTORE).await?;
    let load = async {
        let (mut reader, _) = file.read()?;
        snapshot::connect(cluster, root).await?.replace_all(std::iter::from_fn(|| reader.entry().transpose())).await?;
        keys.store().await?;
        target.patch(json!({"spec": {"restoring": null, "recovering": true}})).await?;
        recovery::run(cluster, &target, &options.wait, &heritage).await?;
        target.patch(json!({"spec": {"recovering": null}})).await
    };
    if let Err(error) = load.await {
        // If this fails too, the cause is most likely the same.
        let _ = target.patch(json!({"spec": {"restoring": true}})).await;
        return Err(error.context(format!("{target} stays stopped until you repeat this command")));
    }
    options.wait.until_ready(&target).await?;
    print(&format!(
        "{target} is as it was at {}; `kubectl vc prune` lists the volume claims that it no longer has",
        header.taken_at
    ))
}

fn check_version(header: &Header, vc: &VirtualCluster) -> anyhow::Result<()> {
    let running = vc.status.as_ref().and_then(|status| Release::parse(status.kubernetes_version.as_ref()?));
    let releases = Release::parse(&header.kubernetes_version).zip(running);
    let (saved, running) = releases.context("its Kubernetes version, or the tenant's, is unknown")?;
    saved.check_step_to(running).map_err(|why| anyhow!(why))
}
