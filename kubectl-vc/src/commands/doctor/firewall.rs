//! What the super cluster knows of the firewall: its mode, the nodes that lack it, and the pods that it fails.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use vc_tenancy::pod::is_ready;
use vc_tenancy::{gate, keys};

use super::report::Finding;
use crate::api::Explain;

const ADMIN_PORT: u16 = 10561;
const FAILING: &str = r#"kata_routes_firewall_pods{state="failing"}"#;
/// How many of the newest events are followed up.
const MAX_EVENTS: usize = 50;

pub async fn check(client: &Client, system: &str) -> anyhow::Result<Finding> {
    let mode = mode(client, system).await?;
    let not_enforced = format!(
        "firewall.mode is {mode}, so only the CNI can keep tenants apart; `kubectl vc doctor NAME NAME` tests that"
    );
    if mode == "off" {
        return Ok(Finding::Doubtful(not_enforced));
    }
    let daemons = ready_daemons(client, system).await?;
    let nodes = Api::<Node>::all(client.clone()).list_metadata(&ListParams::default()).await;
    let nodes = nodes.explain("can't list nodes")?;
    let bare: Vec<String> = nodes.iter().map(ResourceExt::name_any).filter(|it| !daemons.contains_key(it)).collect();
    for node in &bare {
        let running = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
        let of_tenants = ListParams::default().labels(keys::CLUSTER).fields(&running).limit(1);
        let pods = Api::<Pod>::all(client.clone()).list_metadata(&of_tenants).await.explain("can't list pods")?;
        ensure!(pods.items.is_empty(), "kata-routes is not ready on {}, and {node} has tenants' pods", bare.join(", "));
    }
    failures(client, system, &daemons).await?;
    Ok(if mode != "enforce" {
        Finding::Doubtful(not_enforced)
    } else if bare.is_empty() {
        Finding::Sound(format!("firewall.mode is enforce, on every node ({})", daemons.len()))
    } else {
        Finding::Doubtful(format!("firewall.mode is enforce, but no tenant's pod can start on {}", bare.join(", ")))
    })
}

async fn mode(client: &Client, system: &str) -> anyhow::Result<String> {
    let set = Api::<DaemonSet>::namespaced(client.clone(), system).get_opt("kata-routes").await;
    let set = set.explain("can't read the DaemonSet")?.context("kata-routes is not installed")?;
    let containers = set.spec.and_then(|spec| spec.template.spec).into_iter().flat_map(|spec| spec.containers);
    let arguments = containers.flat_map(|container| container.args.unwrap_or_default());
    Ok(arguments.rev().find_map(|it| it.strip_prefix("--firewall=").map(str::to_owned)).unwrap_or("off".into()))
}

/// The name of the ready kata-routes pod on each node that has one.
pub async fn ready_daemons(client: &Client, system: &str) -> anyhow::Result<BTreeMap<String, String>> {
    let params = ListParams::default().labels("app.kubernetes.io/name=kata-routes");
    let pods = Api::<Pod>::namespaced(client.clone(), system).list(&params).await.explain("can't list its pods")?;
    Ok(pods.iter().filter(|pod| is_ready(pod)).map(|pod| (node_of(pod), pod.name_any())).collect())
}

pub fn node_of(pod: &Pod) -> String {
    pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default()
}

pub fn waits_at_gate(pod: &Pod) -> bool {
    let mut statuses = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    statuses.any(|it| it.name == gate::CONTAINER && it.state.as_ref().is_some_and(|state| state.running.is_some()))
}

/// The super cluster's events with this reason, the newest first.
pub async fn events(client: &Client, reason: &str) -> anyhow::Result<Vec<Event>> {
    let params = ListParams::default().fields(&format!("reason={reason}"));
    let mut events = Api::<Event>::all(client.clone()).list(&params).await.explain("can't list events")?.items;
    events.sort_by(|a, b| b.metadata.creation_timestamp.cmp(&a.metadata.creation_timestamp));
    Ok(events)
}

/// An event outlasts its cause, so it counts only while its pod waits, or its node's daemon has pods that fail.
async fn failures(client: &Client, system: &str, daemons: &BTreeMap<String, String>) -> anyhow::Result<()> {
    let (mut events, mut seen) = (events(client, gate::FIREWALL_FAILURE).await?, BTreeSet::new());
    events.retain(|event| seen.insert(event.involved_object.uid.clone()));
    for Event { involved_object: subject, message, .. } in events.into_iter().take(MAX_EVENTS) {
        let (Some(namespace), Some(name)) = (subject.namespace, subject.name) else { continue };
        let pod = Api::<Pod>::namespaced(client.clone(), &namespace).get_opt(&name).await;
        let Some(pod) = pod.explain("can't read a pod")?.filter(|pod| pod.metadata.uid == subject.uid) else {
            continue;
        };
        let node = node_of(&pod);
        if waits_at_gate(&pod) || !guards_all(client, system, daemons.get(&node)).await {
            bail!("pod {namespace}/{name} on {node}: {}", message.unwrap_or_default());
        }
    }
    Ok(())
}

async fn guards_all(client: &Client, system: &str, daemon: Option<&String>) -> bool {
    let Some(daemon) = daemon else { return false };
    let path = format!("/api/v1/namespaces/{system}/pods/{daemon}:{ADMIN_PORT}/proxy/metrics");
    let Ok(request) = http::Request::get(path).body(Vec::new()) else { return false };
    let metrics = client.request_text(request).await;
    metrics.is_ok_and(|text| text.lines().filter_map(|line| line.strip_prefix(FAILING)).all(|it| it.trim() == "0"))
}
