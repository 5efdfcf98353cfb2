//! `kubectl vc create`

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{ArgGroup, Args};
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use serde_json::{Value, json};
use vc_tenancy::{ClusterVersion, VirtualCluster};

use crate::kubeconfig::{self, Destination, ServerOptions};
use crate::manifest::Manifest;
use crate::super_cluster::{Explain, SuperCluster, Target, check_name};
use crate::wait::WaitOptions;

/// The ClusterVersion that the chart installs.
const DEFAULT_VERSION: &str = "default";

#[derive(Args)]
#[command(group(ArgGroup::new("source").args(["name", "filename"]).required(true)))]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: Option<String>,
    /// A YAML or JSON file with one VirtualCluster and any ClusterVersions; - for standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// The ClusterVersion to make the control plane from [default: default]
    #[arg(long, value_name = "NAME", conflicts_with = "filename")]
    cluster_version: Option<String>,
    /// Where to write the tenant's admin kubeconfig; - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    wait: WaitOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let destination = options.output.map(Destination::new).transpose()?;
    let target = match &options.filename {
        Some(path) => from_file(cluster, path).await?,
        None => by_name(cluster, &options.name.unwrap_or_default(), options.cluster_version).await?,
    };
    let vc = options.wait.until_ready(&target).await?;
    let Some(destination) = destination else { return Ok(crate::print(&format!("{target} is ready"))?) };
    destination.write(&kubeconfig::fetch(cluster, &vc, &options.server).await?)?;
    if let Destination::File(path) = destination {
        crate::print(&format!("{target} is ready; its kubeconfig is in {}", path.display()))?;
    }
    Ok(())
}

async fn by_name(cluster: &SuperCluster, reference: &str, version: Option<String>) -> anyhow::Result<Target> {
    let target = cluster.target(reference)?;
    let exists = exists(&target).await?;
    let spec = json!({"clusterVersionName": version.as_deref().unwrap_or(DEFAULT_VERSION)});
    if !exists {
        let (api_version, kind) = (VirtualCluster::api_version(&()), VirtualCluster::kind(&()));
        apply(
            &target,
            &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": target.name}, "spec": spec}),
        )
        .await?;
    } else if version.is_some() {
        // Applying would drop the fields that an earlier `create -f` set.
        let patched =
            target.api.patch(&target.name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await;
        patched.explain(format_args!("can't change {target}"))?;
    }
    Ok(target)
}

async fn from_file(cluster: &SuperCluster, path: &Path) -> anyhow::Result<Target> {
    let read = || if path == "-" { Manifest::read(io::stdin()) } else { Manifest::read(File::open(path)?) };
    let Manifest { virtual_cluster, cluster_versions } =
        read().with_context(|| format!("can't use {}", path.display()))?;
    let target = cluster.target_in(virtual_cluster.namespace.as_deref(), &virtual_cluster.name)?;
    exists(&target).await?;
    let versions = Api::<ClusterVersion>::all(cluster.client.clone());
    for version in cluster_versions {
        check_name(&version.name)?;
        let applied = versions.patch(&version.name, &applying(), &Patch::Apply(&version.json)).await;
        applied.explain(format_args!("can't create clusterversion/{}", version.name))?;
    }
    apply(&target, &virtual_cluster.json).await?;
    Ok(target)
}

async fn exists(target: &Target) -> anyhow::Result<bool> {
    let Some(vc) = target.find().await? else { return Ok(false) };
    ensure!(vc.metadata.deletion_timestamp.is_none(), "{target} is being deleted; try again once it has gone");
    Ok(true)
}

async fn apply(target: &Target, object: &Value) -> anyhow::Result<()> {
    let applied = target.api.patch(&target.name, &applying(), &Patch::Apply(object)).await;
    applied.map(drop).explain(format_args!("can't create {target}"))
}

fn applying() -> PatchParams {
    PatchParams::apply("kubectl-vc").force().validation_strict()
}
