//! `kubectl vc create`

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{ArgGroup, Args};
use kube::Api;
use kube::api::Patch;
use serde_json::json;
use vc_tenancy::{BootstrapKind, ClusterVersion};

use crate::access::ServerOptions;
use crate::api::{Explain, applying};
use crate::manager_access::Companions;
use crate::manifest::Manifest;
use crate::output::print;
use crate::private_file::Destination;
use crate::sleep::Awake;
use crate::super_cluster::{Installation, SuperCluster, Target, check_name};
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
    /// The type of the apiserver's Service, or Gateway [default: the ClusterVersion's]
    #[arg(long, value_name = "TYPE", conflicts_with = "filename")]
    #[arg(value_parser = ["ClusterIP", "NodePort", "LoadBalancer", "Gateway"])]
    expose: Option<String>,
    /// The load balancer's port [default: the first of the chart's manager.loadBalancerPorts]
    #[arg(long, conflicts_with = "filename")]
    port: Option<u16>,
    /// One more DNS name or IP address for the apiserver's certificate; can be repeated
    #[arg(long, value_name = "HOST", conflicts_with = "filename")]
    extra_name: Vec<String>,
    /// Where to write the tenant's admin kubeconfig; - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    installation: Installation,
    #[command(flatten)]
    wait: WaitOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let destination = options.output.clone().map(Destination::new).transpose()?;
    let target = match &options.filename {
        Some(path) => from_file(cluster, path, &options.installation).await?,
        None => by_name(cluster, &options).await?,
    };
    let _awake = Awake::keep(&target, &mut target.get().await?).await?;
    let vc = options.wait.until_ready(&target).await?;
    if let Some(destination) = destination {
        destination.write(&options.server.kubeconfig(cluster, &vc).await?)?;
    }
    match options.output {
        None => print(&format!("{target} is ready")),
        Some(path) if path == Path::new("-") => Ok(()),
        Some(path) => print(&format!("{target} is ready; its kubeconfig is in {}", path.display())),
    }
}

async fn by_name(cluster: &SuperCluster, options: &Options) -> anyhow::Result<Target> {
    let target = cluster.target(options.name.as_deref().unwrap_or_default())?;
    let exists = exists(&target).await?;
    let mut spec = json!({});
    if let Some(version) = options.cluster_version.as_deref().or((!exists).then_some(DEFAULT_VERSION)) {
        spec["clusterVersionName"] = version.into();
    }
    if let Some(type_) = &options.expose {
        spec["exposure"]["type"] = json!(type_);
    }
    if let Some(port) = options.port {
        spec["exposure"]["port"] = port.into();
    }
    if !options.extra_name.is_empty() {
        spec["exposure"]["extraNames"] = json!(options.extra_name);
    }
    if !exists {
        target.create(spec).await?;
    } else if spec != json!({}) {
        target.patch(json!({"spec": spec})).await?;
    }
    Ok(target)
}

async fn from_file(cluster: &SuperCluster, path: &Path, installation: &Installation) -> anyhow::Result<Target> {
    ensure!(!path.to_string_lossy().contains("://"), "-f takes no URL; use `curl URL | kubectl vc create -f -`");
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
    let vc = target.apply(&virtual_cluster.json).await?;
    let secrets = vc.spec.bootstrap.iter().filter(|source| source.kind == BootstrapKind::Secret);
    let secrets: Vec<&str> = secrets.map(|source| source.name.as_str()).collect();
    if !secrets.is_empty() {
        let role = Companions { cluster, vc: &vc, name: &format!("{}-bootstrap", target.name) };
        role.let_manager_read(&secrets, installation).await?;
    }
    Ok(target)
}

async fn exists(target: &Target) -> anyhow::Result<bool> {
    let Some(vc) = target.find().await? else { return Ok(false) };
    ensure!(vc.metadata.deletion_timestamp.is_none(), "{target} is being deleted; try again once it has gone");
    Ok(true)
}
