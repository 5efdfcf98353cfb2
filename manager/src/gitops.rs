//! A tenant's admin credentials, where Flux, Cluster API's tools and Argo CD look for them.
//!
//! The manager can't read these Secrets, and an admission policy keeps it from writing one that it has not made.
//! It may not patch them either, since the errors of a patch can tell what a Secret holds.

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use vc_tenancy::{VirtualCluster, keys};

use crate::halt::{Cause, During};
use crate::manager::{Manager, NAME};
use crate::root::Root;

/// `None` if no Secret is wanted.
pub async fn publish(
    manager: &Manager,
    vc: &VirtualCluster,
    root: &Root,
    kubeconfig: &str,
) -> Option<Result<(), Cause>> {
    let (policy, mut outcome) = (&manager.policy, None);
    if policy.kubeconfig_secrets {
        outcome = Some(write(manager, &vc.namespace().unwrap_or_default(), cluster_api_secret(vc, kubeconfig)).await);
    }
    if let Some(namespace) = &policy.argo_cd_namespace {
        let name = format!("vc-{}", vc.cluster_key().unwrap_or_default());
        let argo_cd = match vc.spec.argo_cd {
            true => async { write(manager, namespace, argo_cd_secret(&name, vc, root, kubeconfig)?).await }.await,
            false => remove(manager, namespace, &name).await,
        };
        outcome = Some(outcome.unwrap_or(Ok(())).and(argo_cd));
    }
    outcome.map(|outcome| outcome.map_err(|error| Cause::new("NotPublished", format!("{error:#}"))))
}

async fn write(manager: &Manager, namespace: &str, mut secret: Value) -> anyhow::Result<()> {
    (secret["apiVersion"], secret["kind"]) = ("v1".into(), "Secret".into());
    secret["metadata"]["labels"][keys::MANAGED_BY] = NAME.into();
    let secret: Secret = serde_json::from_value(secret)?;
    let (secrets, name) = (Api::namespaced(manager.client.clone(), namespace), secret.name_any());
    let written = match secrets.replace(&name, &PostParams::default(), &secret).await {
        Err(kube::Error::Api(status)) if status.code == 404 => secrets.create(&PostParams::default(), &secret).await,
        replaced => replaced,
    };
    Ok(written.map(drop).during(&format!("write the Secret {namespace}/{name}, which may be someone else's"))?)
}

async fn remove(manager: &Manager, namespace: &str, name: &str) -> anyhow::Result<()> {
    let deleted =
        Api::<Secret>::namespaced(manager.client.clone(), namespace).delete_opt(name, &DeleteParams::default()).await;
    Ok(deleted.map(drop).during(&format!("delete the Secret {namespace}/{name}"))?)
}

fn cluster_api_secret(vc: &VirtualCluster, kubeconfig: &str) -> Value {
    json!({
        "metadata": {
            "name": format!("{}-kubeconfig", vc.name_any()),
            "labels": {"cluster.x-k8s.io/cluster-name": vc.name_any()},
            "ownerReferences": [vc.owner_ref(&())],
        },
        "type": "cluster.x-k8s.io/secret",
        "data": {"value": STANDARD.encode(kubeconfig)},
    })
}

fn argo_cd_secret(name: &str, vc: &VirtualCluster, root: &Root, kubeconfig: &str) -> anyhow::Result<Value> {
    let kubeconfig: Value = serde_saphyr::from_str(kubeconfig).ok().context("the admin's kubeconfig is damaged")?;
    let (cluster, user) = (&kubeconfig["clusters"][0]["cluster"], &kubeconfig["users"][0]["user"]);
    let tls = json!({
        "caData": cluster["certificate-authority-data"],
        "certData": user["client-certificate-data"],
        "keyData": user["client-key-data"],
    });
    let config = json!({"tlsClientConfig": tls}).to_string();
    // The VirtualCluster's own labels stay behind: its author could choose which ApplicationSets it gets.
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster", keys::VC_NAME: vc.name_any(), keys::VC_NAMESPACE: vc.namespace()});
    let display_name = format!("{}.{}", vc.name_any(), vc.namespace().unwrap_or_default());
    let [display_name, server, config] =
        [&display_name, cluster["server"].as_str().unwrap_or_default(), &config].map(|text| STANDARD.encode(text));
    Ok(json!({
        "metadata": {"name": name, "labels": labels, "ownerReferences": [root.owner_reference]},
        "type": "Opaque",
        "data": {"name": display_name, "server": server, "config": config},
    }))
}
