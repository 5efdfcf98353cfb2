//! Checks what the chart installs, and what it needs of the super cluster.

use anyhow::{Context, ensure};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ListParams;
use kube::{Api, Client, CustomResourceExt, ResourceExt};
use serde_json::{Value, json};
use vc_tenancy::{ClusterVersion, GATEWAY, TenantGrant, VirtualCluster};

use super::report::Report;
use super::{classes, firewall, needs};
use crate::api::Explain;
use crate::output::print;
use crate::super_cluster::SuperCluster;

pub async fn check(cluster: &SuperCluster, system: &str, report: &mut Report) -> anyhow::Result<()> {
    let client = &cluster.client;
    print(&format!("Installation in {system}"))?;
    let version =
        client.apiserver_version().await.explain("can't reach it").map(|it| format!("Kubernetes {}", it.git_version));
    if !report.add("super cluster", version, "check --kubeconfig and --context")? {
        return Ok(());
    }
    let fix = "helm show crds CHART | kubectl apply --server-side --force-conflicts -f -";
    report.add("CRDs", crds(client).await, fix)?;
    let inspect = |name| {
        format!(
            "see why with `kubectl -n {system} describe pods -l app.kubernetes.io/name={name}`, or install the chart"
        )
    };
    for name in ["vc-manager", "vc-syncer"] {
        report.add(name, deployment(client, system, name).await, &inspect(name))?;
    }
    if Api::<Deployment>::namespaced(client.clone(), system).get_opt(GATEWAY).await.is_ok_and(|it| it.is_some()) {
        report.add(GATEWAY, deployment(client, system, GATEWAY).await, &inspect(GATEWAY))?;
    }
    for name in ["vn-agent", "kata-routes"] {
        report.add(name, daemon_set(client, system, name).await, &inspect(name))?;
    }
    let fix = "mend what the message names. The chart's firewall.nodeSelector and tolerations place kata-routes, and \
               kataRoutes.criSocket must be the nodes' runtime's";
    report.weigh("firewall", firewall::check(client, system).await, fix)?;
    report.weigh("RuntimeClasses", classes::check(client, system).await, classes::FIX)?;
    let fix = "install the chart with clusterVersion.enabled, or apply a ClusterVersion";
    report.add("ClusterVersions", cluster_versions(client).await, fix)?;
    let fix = "make a StorageClass the default, or name one in the chart's clusterVersion.etcd.storage.className";
    report.add("storage for etcd", storage(client).await, fix).map(drop)
}

async fn crds(client: &Client) -> anyhow::Result<String> {
    let fields = |crd: &CustomResourceDefinition| {
        let fields = json!(crd.spec.versions).pointer("/0/schema/openAPIV3Schema/properties/spec/properties").cloned();
        fields
            .as_ref()
            .and_then(Value::as_object)
            .map(|fields| fields.keys().cloned().collect::<Vec<_>>())
            .unwrap_or_default()
    };
    for wanted in [VirtualCluster::crd(), ClusterVersion::crd(), TenantGrant::crd()] {
        let name = wanted.name_any();
        let found = Api::all(client.clone()).get_opt(&name).await.explain("can't read them")?;
        let known = fields(&found.with_context(|| format!("{name} is not installed"))?);
        if let Some(field) = fields(&wanted).into_iter().find(|field| !known.contains(field)) {
            anyhow::bail!("{name} is out of date: it lacks spec.{field}");
        }
    }
    Ok("installed".into())
}

async fn deployment(client: &Client, system: &str, name: &str) -> anyhow::Result<String> {
    let found = Api::<Deployment>::namespaced(client.clone(), system).get_opt(name).await.explain("can't read it")?;
    let found = found.context("it is not installed")?;
    let wanted = found.spec.and_then(|spec| spec.replicas).unwrap_or(1);
    ensure!(wanted > 0, "it is scaled to zero");
    all_ready(found.status.and_then(|status| status.ready_replicas).unwrap_or(0), wanted)
}

async fn daemon_set(client: &Client, system: &str, name: &str) -> anyhow::Result<String> {
    let found = Api::<DaemonSet>::namespaced(client.clone(), system).get_opt(name).await.explain("can't read it")?;
    let status = found.context("it is not installed")?.status.unwrap_or_default();
    ensure!(status.desired_number_scheduled > 0, "its nodeSelector and tolerations fit no node");
    ensure!(status.current_number_scheduled > 0, "it has no pods; `kubectl -n {system} describe ds {name}` tells why");
    all_ready(status.number_ready, status.desired_number_scheduled)
}

fn all_ready(ready: i32, wanted: i32) -> anyhow::Result<String> {
    ensure!(ready >= wanted, "only {ready} of {wanted} pods are ready");
    Ok(format!("{ready} of {wanted} pods are ready"))
}

async fn cluster_versions(client: &Client) -> anyhow::Result<String> {
    let versions = Api::<ClusterVersion>::all(client.clone()).list_metadata(&ListParams::default()).await;
    let names: Vec<_> = versions.explain("can't list them")?.iter().map(ResourceExt::name_any).collect();
    ensure!(!names.is_empty(), "there is none");
    Ok(names.join(", "))
}

async fn storage(client: &Client) -> anyhow::Result<String> {
    let version =
        Api::<ClusterVersion>::all(client.clone()).get_opt("default").await.explain("can't read the templates")?;
    let named =
        json!(version).pointer("/spec/etcd/statefulset/spec/volumeClaimTemplates/0/spec/storageClassName").cloned();
    let classes = Api::<StorageClass>::all(client.clone()).list(&ListParams::default()).await;
    let fits = |class: &StorageClass| match &named {
        Some(name) => *name == class.name_any(),
        None => needs::is_default(class),
    };
    let class = classes.explain("can't list StorageClasses")?.into_iter().find(fits);
    let class =
        class.with_context(|| format!("there is no StorageClass {}", named.unwrap_or("that is the default".into())))?;
    Ok(format!("StorageClass {}", class.name_any()))
}
