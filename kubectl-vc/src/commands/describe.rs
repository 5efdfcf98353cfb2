//! `kubectl vc describe`

use clap::{Args, ValueEnum};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use vc_tenancy::VirtualCluster;

use crate::api::{Explain, is_ready};
use crate::output::{columns, print, yaml};
use crate::super_cluster::SuperCluster;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// Print the VirtualCluster itself
    #[arg(short, long, value_enum)]
    output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
    Yaml,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let mut vc = cluster.target(&options.name)?.get().await?;
    vc.metadata.managed_fields = None;
    match options.output {
        Some(Format::Json) => return print(&serde_json::to_string_pretty(&vc)?),
        Some(Format::Yaml) => return print(&yaml(&vc)?),
        None => {}
    }
    let mut sections = vec![summary(&vc), conditions(&vc)];
    sections.extend(usage(&vc));
    if let Some(root) = vc.cluster_key().filter(|_| vc.spec.imported.is_none()) {
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), root).list(&ListParams::default()).await;
        // A tenant's owner need not have access to the root namespace.
        let pods = pods.explain("The control plane's pods are not shown");
        sections.push(pods.map_or_else(|error| error.to_string(), |pods| control_plane(&pods.items)));
    }
    print(&sections.join("\n\n"))
}

fn summary(vc: &VirtualCluster) -> String {
    let status = vc.status.clone().unwrap_or_default();
    let wanted = Some(vc.spec.cluster_version_name.clone()).filter(|name| !name.is_empty());
    let exposure = vc.spec.exposure.clone().unwrap_or_default();
    let rows = [
        ("Name:", Some(vc.name_any())),
        ("Namespace:", vc.namespace()),
        ("Created:", vc.creation_timestamp().map(|time| time.0.to_string())),
        ("Phase:", Some(format!("{:?}", status.phase))),
        ("Status:", status.message),
        ("Kubernetes:", status.kubernetes_version),
        ("ClusterVersion:", status.cluster_version_name.clone()),
        ("Wanted version:", wanted.filter(|name| Some(name) != status.cluster_version_name.as_ref())),
        ("Imported by:", vc.spec.imported.as_ref().map(|imported| format!("Secret {}", imported.secret_name))),
        ("Root namespace:", status.cluster_namespace),
        ("API server:", status.api_server.map(|it| format!("Service {}, at {}", it.service, it.cluster_ip))),
        ("Exposure:", exposure.service_type.map(|type_| format!("{type_:?}"))),
        ("Extra names:", Some(exposure.extra_names.join(", ")).filter(|names| !names.is_empty())),
        ("Cluster domain:", Some(vc.spec.domain().into())),
        ("Restores:", (status.restore_count > 0).then(|| status.restore_count.to_string())),
    ];
    columns(rows.into_iter().filter_map(|(label, value)| Some([label.into(), value?])))
}

fn conditions(vc: &VirtualCluster) -> String {
    let rows = vc.status.iter().flat_map(|status| status.conditions.clone());
    let rows = rows.map(|it| [it.type_, it.status, it.last_transition_time.0.to_string(), it.reason, it.message]);
    columns([["CONDITION", "STATUS", "SINCE", "REASON", "MESSAGE"].map(String::from)].into_iter().chain(rows))
}

fn usage(vc: &VirtualCluster) -> Option<String> {
    let (usage, quota) = (json!(vc.status.as_ref()?.usage.as_ref()?), json!(vc.spec.quota));
    let row = |name| [name, usage[name].as_str().unwrap_or_default(), quota[name].as_str().unwrap_or("the operator's")];
    let rows = usage.as_object()?.keys().map(|name| row(name.as_str()));
    Some(columns([["RESOURCE", "USED", "QUOTA"]].into_iter().chain(rows)))
}

fn control_plane(pods: &[Pod]) -> String {
    let rows = pods.iter().map(|pod| {
        let spec = pod.spec.clone().unwrap_or_default();
        let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        [
            pod.name_any(),
            is_ready(pod).to_string(),
            containers.map(|container| container.restart_count).sum::<i32>().to_string(),
            spec.node_name.unwrap_or_else(|| "<none>".into()),
            spec.containers.into_iter().next().and_then(|main| main.image).unwrap_or_default(),
        ]
    });
    columns([["POD", "READY", "RESTARTS", "NODE", "IMAGE"].map(String::from)].into_iter().chain(rows))
}
