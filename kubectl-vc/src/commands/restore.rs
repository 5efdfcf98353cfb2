//! `kubectl vc restore`

use std::fs::File;
use std::io::Seek;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;
use vc_tenancy::control_plane::SIGNING_KEYS;
use vc_tenancy::{Release, VirtualCluster, reasons};

use crate::api::Explain;
use crate::output::print;
use crate::snapshot::archive::{Header, KeyPair, Reader};
use crate::snapshot::etcd::Etcd;
use crate::snapshot::identity::is_kube_system;
use crate::super_cluster::SuperCluster;
use crate::wait::WaitOptions;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// A file that `kubectl vc snapshot` wrote
    #[arg(short, long, value_name = "FILE")]
    filename: PathBuf,
    /// Accept the snapshot of a tenant of another name
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    wait: WaitOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let unusable = || format!("can't use {}", options.filename.display());
    let mut file = File::open(&options.filename).with_context(unusable)?;
    let header = verify(&mut file).with_context(unusable)?;

    let target = cluster.target(&options.name)?;
    let vc = target.get_hosted("keeps its etcd elsewhere").await?;
    let root = vc.cluster_key().filter(|_| vc.has_run()).with_context(|| format!("{target} has not started yet"))?;
    ensure!(!vc.spec.paused, "{target} is paused; resume it first");
    let is_own = header.tenant == format!("{}/{}", target.namespace, target.name);
    ensure!(
        is_own || options.force,
        "this is a snapshot of {}; give --force to restore it into {target}",
        header.tenant
    );
    check_version(&header, &vc).with_context(unusable)?;

    // The manager does nothing for a tenant that has lost a key.
    let secrets = Api::<Secret>::namespaced(cluster.client.clone(), root);
    for pair in &header.keys {
        if secrets.get_opt(&pair.secret).await.explain("can't read the tenant's keys")?.is_none() {
            store(&secrets, pair).await?;
        }
    }
    options.wait.until_stopped(&target, "restoring", reasons::READY_FOR_RESTORE).await?;
    let load = async {
        let (mut reader, _) = Reader::new(&file)?;
        let entries = std::iter::from_fn(|| reader.entry().transpose());
        Etcd::connect(cluster, root).await?.replace_all(entries).await?;
        for pair in &header.keys {
            store(&secrets, pair).await?;
        }
        target.patch(json!({"spec": {"restoring": null}})).await
    };
    load.await.with_context(|| format!("{target} stays stopped until you repeat this command"))?;
    options.wait.until_ready(&target).await?;
    print(&format!(
        "{target} is as it was at {}; `kubectl vc prune` lists the volume claims that it no longer has",
        header.taken_at
    ))
}

/// Reads the whole file, and leaves it at its start.
fn verify(file: &mut File) -> anyhow::Result<Header> {
    let (mut reader, header) = Reader::new(&*file)?;
    let mut has_kube_system = false;
    while let Some(entry) = reader.entry()? {
        has_kube_system |= is_kube_system(&entry);
    }
    ensure!(has_kube_system, "it holds no Kubernetes cluster");
    ensure!(header.keys.iter().map(|pair| &pair.secret).eq(SIGNING_KEYS), "it does not hold the tenant's keys");
    file.rewind().context("it has to be a regular file, since it is checked before it is loaded")?;
    Ok(header)
}

fn check_version(header: &Header, vc: &VirtualCluster) -> anyhow::Result<()> {
    let running = vc.status.as_ref().and_then(|status| Release::parse(status.kubernetes_version.as_ref()?));
    let releases = Release::parse(&header.kubernetes_version).zip(running);
    let (saved, running) = releases.context("its Kubernetes version, or the tenant's, is unknown")?;
    saved.check_step_to(running).map_err(|why| anyhow!(why))
}

async fn store(secrets: &Api<Secret>, pair: &KeyPair) -> anyhow::Result<()> {
    let mut secret = secrets.get_opt(&pair.secret).await.explain("can't read the tenant's keys")?.unwrap_or_default();
    let files = [("tls.crt", &pair.certificate), ("tls.key", &pair.key)];
    secret.data = Some(files.map(|(name, content)| (name.into(), ByteString(content.clone()))).into());
    secret.type_ = Some("kubernetes.io/tls".into());
    let stored = match secret.metadata.name.replace(pair.secret.clone()) {
        Some(name) => secrets.replace(&name, &PostParams::default(), &secret).await,
        None => secrets.create(&PostParams::default(), &secret).await,
    };
    stored.map(drop).explain("can't write the tenant's keys")
}
