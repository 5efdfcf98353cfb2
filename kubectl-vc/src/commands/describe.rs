//! `kubectl vc describe`

use std::collections::{BTreeMap, BTreeSet};

use clap::{Args, ValueEnum};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use vc_tenancy::VirtualCluster;
use vc_tenancy::pod::is_ready;

use crate::api::Explain;
use crate::output::{columns, print, yaml};
use crate::settings::Settings;
use crate::super_cluster::{Installation, SuperCluster};

const ITEMS_IN_A_LINE: usize = 5;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// Print the VirtualCluster itself
    #[arg(short, long, value_enum)]
    output: Option<Format>,
    #[command(flatten)]
    installation: Installation,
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
    // A tenant's owner need not have access to the installation's namespace either.
    let settings = Settings::read(&cluster.client, &options.installation.system_namespace).await;
    sections.extend(usage(&vc, settings.as_ref().ok().and_then(|it| it.report(&vc)?.quota.as_ref())));
    match settings {
        Ok(settings) => sections.extend([grants(&settings, &vc), policy(&settings, &vc)]),
        Err(error) => sections.push(format!("The policy is not shown: {error}")),
    }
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
    let backup = status.backup.unwrap_or_default();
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
        ("Gateway names:", status.gateway.map(|gateway| gateway.names.join(", "))),
        ("Allowed from:", Some(exposure.allowed_source_ranges.join(", ")).filter(|ranges| !ranges.is_empty())),
        ("Sleeps after:", vc.spec.sleeps_after().map(Into::into)),
        ("Last kept awake:", vc.sleep_status().and_then(|sleep| sleep.obstacle.clone())),
        ("Wakes at:", vc.sleep_status().and_then(|sleep| Some(sleep.wake_at.as_ref()?.0.to_string()))),
        ("Cluster domain:", Some(vc.spec.domain().into())),
        ("Token issuer:", status.issuer.map(|issuer| issuer.url)),
        (
            "OIDC providers:",
            status.oidc.into_iter().map(|it| it.issuer_url).reduce(|all, next| format!("{all}, {next}")),
        ),
        ("Key rotation:", status.rotation.map(|it| format!("{:?} since {}", it.stage, it.since.0))),
        (
            "Last backup:",
            backup.last_success.zip(backup.last_snapshot).map(|(time, url)| format!("{}, in {url}", time.0)),
        ),
        ("Backup due:", backup.due_at.map(|time| time.0.to_string())),
        ("Backup fails:", backup.error),
        ("Restores:", (status.restore_count > 0).then(|| status.restore_count.to_string())),
    ];
    columns(rows.into_iter().filter_map(|(label, value)| Some([label.into(), value?])))
}

fn conditions(vc: &VirtualCluster) -> String {
    let rows = vc.status.iter().flat_map(|status| status.conditions.clone());
    let rows = rows.map(|it| [it.type_, it.status, it.last_transition_time.0.to_string(), it.reason, it.message]);
    columns([["CONDITION", "STATUS", "SINCE", "REASON", "MESSAGE"].map(String::from)].into_iter().chain(rows))
}

/// `quota` is the one that holds, if that is known.
fn usage(vc: &VirtualCluster, quota: Option<&Value>) -> Option<String> {
    let used = amounts(&json!(vc.status.as_ref()?.usage.as_ref()?));
    let limits = amounts(quota.unwrap_or(&json!(vc.spec.quota)));
    let otherwise = if quota.is_some() { "none" } else { "the operator's" };
    let names: BTreeSet<&String> = used.keys().chain(limits.keys()).collect();
    let rows = names.into_iter().map(|name| {
        [name.as_str(), used.get(name).map_or("0", String::as_str), limits.get(name).map_or(otherwise, String::as_str)]
    });
    Some(columns([["RESOURCE", "USED", "QUOTA"]].into_iter().chain(rows)))
}

fn amounts(amounts: &Value) -> BTreeMap<String, String> {
    let members = [amounts, &amounts["extended"]].into_iter().filter_map(Value::as_object).flatten();
    members.filter_map(|(name, amount)| Some((name.clone(), amount.as_str()?.to_owned()))).collect()
}

fn grants(settings: &Settings, vc: &VirtualCluster) -> String {
    let Some(report) = settings.report(vc) else {
        return "Grants are left out below, as the tenant is not being synced.".into();
    };
    let rows = report.grants.grants.iter().map(|(name, outcome)| {
        let problems = outcome.problems.iter().map(|(entry, cause)| format!("{entry}: {cause}"));
        let notes: Vec<_> = problems.chain(outcome.pending.iter().map(|entry| format!("{entry}: waiting"))).collect();
        [name.clone(), if notes.is_empty() { "applied".into() } else { notes.join("; ") }]
    });
    columns([["GRANT", "STATE"].map(String::from)].into_iter().chain(rows))
}

/// Without the quota, which stands beside the usage.
fn policy(settings: &Settings, vc: &VirtualCluster) -> String {
    let (policy, mut rows) = (settings.policy_of(vc), vec![["POLICY", "VALUE"].map(String::from)]);
    for (key, value) in policy.as_object().into_iter().flatten().filter(|(key, _)| *key != "quota") {
        match value.as_object().filter(|_| key == "network" || key == "metadata") {
            Some(parts) => rows.extend(parts.iter().map(|(part, value)| [format!("{key}.{part}"), setting(value)])),
            None if key == "ingressDomains" => {
                let domains = setting(value).replace("$(NAMESPACE)", &vc.namespace().unwrap_or_default());
                rows.push([key.clone(), domains.replace("$(NAME)", &vc.name_any())]);
            }
            None => rows.push([key.clone(), setting(value)]),
        }
    }
    columns(rows)
}

fn setting(value: &Value) -> String {
    let parts: Vec<String> = match value {
        Value::Array(items) => items.iter().map(setting).collect(),
        Value::Object(members) => members.iter().map(|(key, value)| format!("{key}={}", setting(value))).collect(),
        Value::String(text) => Vec::from_iter((!text.is_empty()).then(|| text.clone())),
        other => vec![other.to_string()],
    };
    if parts.is_empty() {
        "none".into()
    } else {
        parts.chunks(ITEMS_IN_A_LINE).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\n")
    }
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
