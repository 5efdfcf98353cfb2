//! `kubectl vc import`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{DeleteParams, DynamicObject, Patch};
use kube::config::Kubeconfig;
use kube::core::ApiResource;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use vc_tenancy::{VirtualCluster, names};

use crate::api::{Explain, applying};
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
    let grant = Grant { cluster, vc: &vc, name: &name };
    grant.apply::<Secret>(json!({"stringData": files})).await?;
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": [name], "verbs": ["get"]});
    grant.apply::<Role>(json!({"rules": [rule]})).await?;
    let manager =
        json!({"kind": "ServiceAccount", "name": "vc-manager", "namespace": options.installation.system_namespace});
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name});
    grant.apply::<RoleBinding>(json!({"roleRef": role, "subjects": [manager]})).await?;

    if let Some(old) = before.and_then(|vc| vc.spec.imported).filter(|old| old.secret_name != name) {
        let old = Grant { name: &old.secret_name, ..grant };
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

/// The Secret, and the Role and RoleBinding that let the manager read it. They go with their VirtualCluster.
struct Grant<'a> {
    cluster: &'a SuperCluster,
    vc: &'a VirtualCluster,
    name: &'a str,
}

impl Grant<'_> {
    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<DynamicObject> {
        let namespace = self.vc.namespace().unwrap_or_default();
        Api::namespaced_with(self.cluster.client.clone(), &namespace, &ApiResource::erase::<K>(&()))
    }

    async fn apply<K>(&self, mut object: Value) -> anyhow::Result<()>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        (object["apiVersion"], object["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
        object["metadata"] = json!({"name": self.name, "ownerReferences": [self.vc.owner_ref(&())]});
        let applied = self.api::<K>().patch(self.name, &applying(), &Patch::Apply(object)).await;
        applied.map(drop).explain(format_args!("can't create the {} for the credentials", K::kind(&())))
    }

    async fn remove<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> anyhow::Result<()> {
        let (api, what) = (self.api::<K>(), "can't remove the previous credentials");
        let found = api.get_opt(self.name).await.explain(what)?;
        if found.is_some_and(|it| {
            it.owner_references().iter().any(|owner| Some(&owner.uid) == self.vc.metadata.uid.as_ref())
        }) {
            api.delete_opt(self.name, &DeleteParams::default()).await.explain(what)?;
        }
        Ok(())
    }
}
