//! `kubectl vc snapshots`

use anyhow::Context;
use clap::{Args, ValueEnum};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use vc_snapshot::names::own_backup;
use vc_snapshot::store::Listed;

use crate::output::{bytes, columns, print};
use crate::storage;
use crate::super_cluster::{Installation, SuperCluster};

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME. The tenant need not exist any more
    name: String,
    /// Another format than the table
    #[arg(short, long, value_enum)]
    output: Option<Format>,
    #[command(flatten)]
    installation: Installation,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Only the URLs
    Name,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let target = cluster.target(&options.name)?;
    let settings =
        storage::settings(cluster, &options.installation).await?.context("the chart's backup.url is not set")?;
    let folder = settings.folder(&target.namespace, &target.name);
    let store = storage::open(cluster, &options.installation, &folder).await?;
    let mut files = store.list(&folder).await.with_context(|| format!("can't list {folder}"))?;
    if files.is_empty() {
        eprintln!("No snapshots found in {folder}.");
        return Ok(());
    }
    files.sort_by_key(|file| file.written_at);
    if options.output.is_some() {
        return print(&files.iter().map(|file| format!("{}\n", file.location)).collect::<String>());
    }
    let uid = target.find().await?.and_then(|vc| vc.uid()).unwrap_or_default();
    let row = |file: &Listed| {
        let written = Timestamp::from_second(file.written_at).unwrap_or_default();
        let kept = if own_backup(file.location.file_name(), &uid).is_some() {
            "by spec.backup"
        } else {
            "until you delete it"
        };
        [written.to_string(), bytes(file.bytes as f64), kept.into(), file.location.to_string()]
    };
    print(&columns([["WRITTEN", "SIZE", "KEPT", "URL"].map(String::from)].into_iter().chain(files.iter().map(row))))
}
