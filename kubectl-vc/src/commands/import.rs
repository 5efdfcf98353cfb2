//! `kubectl vc import`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::config::Kubeconfig;
use serde_json::json;
use vc_tenancy::names;

use crate::manager_access::Companions;
use crate::output::{print, yaml};
use crate::super_cluster::{Installation, SuperCluster};
use crate::wait::WaitOptions;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME. Repeat the command to replace the credentials
    name: String,
    /// An admin's kubeconfig of the control plane, with inline credentials. Only its current context is uploaded
    #[arg(long, value_name = "FILE")]
    tenant_kubeconfig: PathBuf,
    /// What that apiserver has as --kubelet-client-certificate
    #[arg(long, value_name = "FILE")]
    kubelet_client_certificate: PathBuf,
    /// What that apiserver has as --kubelet-client-key
    #[arg(long, value_name = "FILE")]
    kubelet_client_key: PathBuf,
    #[command(flatten)]
    installation: Installation,
    #[command(flatten)]
    wait: WaitOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let read = |path: &Path| fs::read_to_string(path).with_context(|| format!("can't read {}", path.display()));
    let path = &options.tenant_kubeconfig;
    let files = json!({
        "kubeconfig": current_context(path).with_context(|| format!("can't use {}", path.display()))?,
        "tls.crt": read(&options.kubelet_client_certificate)?,
        "tls.key": read(&options.kubelet_client_key)?,
    });
    let target = cluster.target(&options.name)?;
    let before = target.find().await?;
    ensure!(before.as_ref().is_none_or(|vc| vc.spec.imported.is_some()), "{target} exists, and is not an import");

    // New credentials get a new name. So the spec changes, and the status tells which ones it is about.
    let name = format!("import-{}", names::short_hash(&format!("{} {files}", target.name), 16));
    let spec = json!({"imported": {"secretName": name}});
    let vc = if before.is_some() { target.patch(json!({"spec": spec})).await? } else { target.create(spec).await? };
    let grant = Companions { cluster, vc: &vc, name: &name };
    grant.apply::<Secret>(json!({"stringData": files})).await?;
    grant.let_manager_read(&[&name], &options.installation).await?;

    if let Some(old) = before.and_then(|vc| vc.spec.imported).filter(|old| old.secret_name != name) {
        let old = Companions { name: &old.secret_name, ..grant };
        tokio::try_join!(old.remove::<Secret>(), old.remove::<Role>(), old.remove::<RoleBinding>())?;
    }
    options.wait.until_ready(&target).await?;
    print(&format!("{target} is ready"))
}

/// The other contexts are credentials for other clusters.
fn current_context(path: &Path) -> anyhow::Result<String> {
    let mut config = Kubeconfig::read_from(path).map_err(|error| anyhow!("{error}"))?;
    config.contexts.retain(|named| Some(&named.name) == config.current_context.as_ref());
    let context =
        config.contexts.first().and_then(|named| named.context.clone()).context("it has no current context")?;
    config.clusters.retain(|named| named.name == context.cluster);
    config.auth_infos.retain(|named| Some(&named.name) == context.user.as_ref());
    yaml(&config)
}
