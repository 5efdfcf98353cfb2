//! A virtual node for each real node that runs the tenant's pods or is in its pool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use vc_tenancy::SYNCER;
use vc_tenancy::{VN_AGENT_PORT, keys};

use super::{Handler, Kind};
use crate::api::{Fields, Key, Resource};
use crate::cache::{Change, Entry, Keep, Side, Tag, field};
use crate::clock::{micro_time, timestamp};
use crate::engine::{Next, Outcome, Problem, mirror, mirrored_metadata};
use crate::json::Json;
use crate::lock;
use crate::policy::ranges::Block;
use crate::policy::{Policy, survey};
use crate::tenant::Tenant;

/// A node outlives its last pod by this long, so that it does not come and go with every Job.
const LINGER: Duration = Duration::from_secs(10);
/// As a kubelet's.
const LEASE_INTERVAL: Duration = Duration::from_secs(10);
const LEASE_SECONDS: u32 = 40;
/// Keeps DaemonSets off the nodes that are visible only because a pod happens to run there.
const OUTSIDE_POOL: &str = "tenancy.x-k8s.io/outside-pool";
/// Annotation: the keys of the taints that the syncer has set.
const TAINTS: &str = "tenancy.x-k8s.io/taints";

pub static HANDLER: Handler = Handler {
    keep: Keep::Trimmed(trim),
    tags,
    wake,
    sources,
    ..Handler::up(Resource::new("v1", "Node", "nodes"), |tenant, key| Box::pin(reconcile(tenant, key)))
};

/// Images and volumes are other tenants' too. Heartbeats would make every node a reason to write.
fn trim(node: &mut Value) {
    let status = node.at("status");
    status.copy_from(&Value::Null, &["images", "volumesInUse", "volumesAttached"]);
    for condition in status.each("conditions") {
        condition.set("lastHeartbeatTime", condition["lastTransitionTime"].clone());
    }
}

/// A controller-manager remembers nodes that were deleted. To it, one that comes back with the heartbeat it left with
/// has been silent all the while, and it marks the pods there unready before the first Lease is written.
fn stamp_heartbeat(node: &mut Value) {
    for condition in node.at("status").each("conditions") {
        condition.set("lastHeartbeatTime", timestamp(Timestamp::now()));
    }
}

fn tags(side: Side, _: &str, fields: &Fields<'_>) -> Vec<Tag> {
    let part = |name| field::<Value>(fields, name).filter(|_| side == Side::Super).unwrap_or_default();
    let (spec, status) = (part("spec"), part("status"));
    let ranges = survey::pod_ranges(&spec).map(|range| Tag::Block(Block::from(&range).into()));
    survey::node_addresses(&status).map(|(_, address)| Tag::Address(address)).chain(ranges).collect()
}

fn wake(tenant: &Tenant, _: &Key, change: &Change) {
    let has_budgets = || !tenant.cluster.all(Kind::DisruptionBudget).is_empty();
    if change.side == Side::Super
        && has_budgets()
        && change.states().any(|node| node.value()["spec"]["unschedulable"] == true)
    {
        tenant.enqueue_all(Kind::DisruptionBudget);
    }
}

fn sources(tenant: &Tenant) -> Vec<Key> {
    let nodes = tenant.shared.cluster.all(Kind::Node).into_iter().map(|node| node.key.clone());
    nodes.filter(|node| is_needed(tenant, node.name())).collect()
}

pub fn is_in_pool(tenant: &Tenant, name: &str) -> bool {
    let (policy, node) = (&tenant.profile.policy, || tenant.shared.cluster.cached(Kind::Node, &Key::global(name)));
    !policy.node_pool.is_empty() && node().is_some_and(|node| policy.pools(&node.value()["metadata"]["labels"]))
}

/// By the super cluster's word: a tenant could write any node's name into a pod.
fn is_needed(tenant: &Tenant, name: &str) -> bool {
    tenant.shared.cluster.has(Kind::Pod, &Tag::OnNode(Key::new(&tenant.profile.cluster_key, name)))
        || is_in_pool(tenant, name)
}

/// Makes sure that the tenant has this node, before a pod is bound to it.
pub async fn ensure(tenant: &Tenant, name: &str) -> Result<(), Problem> {
    let key = Key::global(name);
    if tenant.cluster.cached(Kind::Node, &key).is_none() {
        reconcile(tenant, &key).await?;
    }
    Ok(())
}

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let (real, is_shown) =
        (tenant.shared.cluster.cached(Kind::Node, key), tenant.cluster.cached(Kind::Node, key).is_some());
    let is_used =
        is_needed(tenant, key.name()) || (is_shown && tenant.cluster.has(Kind::Pod, &Tag::OnNode(key.clone())));
    let lingers = {
        let mut idle_nodes = lock(&tenant.notes.idle_nodes);
        if is_used || !is_shown {
            idle_nodes.remove(key);
            None
        } else {
            LINGER.checked_sub(idle_nodes.entry(key.clone()).or_insert_with(Instant::now).elapsed())
        }
    };
    if !is_used && !is_shown {
        return Ok(Next::Rest);
    }

    let (policy, shown_labels) = (&tenant.profile.policy, &tenant.shared.settings.node_labels);
    let mut desired = real.filter(|_| is_used || lingers.is_some()).map(|real| translate(&real, policy, shown_labels));
    let edit = |image: &mut Value, desired: &Value| {
        drop_outdated_labels(image, desired, policy, shown_labels);
        update_spec(image, desired);
    };
    let status = desired.as_ref().map(|node| node["status"].clone());
    desired.iter_mut().filter(|_| !is_shown).for_each(stamp_heartbeat);
    let image = mirror(tenant, Kind::Node, key, desired.as_ref(), edit).await?;
    if let (Some(image), Some(status)) = (image, status) {
        tenant.cluster.set_stamped_status(Kind::Node, &image, &image.value(), status, stamp_heartbeat).await?;
    }
    Ok(lingers.map_or(Next::Rest, Next::After))
}

fn shows_label(key: &str, policy: &Policy, shown_labels: &[String]) -> bool {
    policy.node_pool.contains_key(key)
        || policy.node_selector.contains_key(key)
        || shown_labels.iter().any(|prefix| key.starts_with(prefix))
}

fn drop_outdated_labels(image: &mut Value, desired: &Value, policy: &Policy, shown_labels: &[String]) {
    // The tenant's controller-manager would put these back at once.
    let is_derived = |key: &str| matches!(key, "beta.kubernetes.io/os" | "beta.kubernetes.io/arch");
    if let Some(labels) = image.at("metadata").at("labels").as_object_mut() {
        labels.retain(|key, _| {
            !shows_label(key, policy, shown_labels) || is_derived(key) || !desired["metadata"]["labels"][key].is_null()
        });
    }
}

fn translate(real: &Entry, policy: &Policy, shown_labels: &[String]) -> Value {
    let mut node = real.value();
    let mut metadata = mirrored_metadata(real);
    for (key, value) in node["metadata"]["labels"].strings() {
        if shows_label(&key, policy, shown_labels) {
            metadata.at("labels").set(&key, value);
        }
    }
    metadata.at("labels").set(keys::VIRTUAL_NODE, "true");

    let taints = taints(&node, policy);
    metadata
        .at("annotations")
        .set(TAINTS, taints.iter().map(|taint| taint["key"].text()).collect::<Vec<_>>().join(","));
    let mut spec = json!({});
    spec.set_or_omit("taints", taints);
    spec.copy_from(&node["spec"], &["unschedulable"]);

    let mut status = node.unset("status");
    // An apiserver would prefer a host name, which only the super cluster can resolve.
    status.list("addresses").retain(|address| address["type"] == "InternalIP");
    status.set("daemonEndpoints", json!({"kubeletEndpoint": {"Port": VN_AGENT_PORT}}));
    json!({"metadata": metadata, "spec": spec, "status": status})
}

/// Taints only steer the tenant's DaemonSets. None evicts, which is for the super cluster to do.
fn taints(node: &Value, policy: &Policy) -> Vec<Value> {
    if policy.node_pool.is_empty() {
        return Vec::new();
    }
    if !policy.pools(&node["metadata"]["labels"]) {
        return vec![json!({"key": OUTSIDE_POOL, "effect": "NoSchedule"})];
    }
    // The tenant's controller-manager derives its own from the conditions.
    let is_copied =
        |taint: &&Value| !taint["key"].text().starts_with("node.kubernetes.io/") && taint["effect"] != "NoExecute";
    node["spec"]["taints"].items().iter().filter(is_copied).cloned().collect()
}

fn update_spec(image: &mut Value, desired: &Value) {
    let set_before = image["metadata"]["annotations"][TAINTS].text().to_owned();
    let wanted = desired["spec"]["taints"].items();
    let is_outdated = |taint: &Value| set_before.split(',').any(|key| taint["key"] == key) && !wanted.contains(taint);
    let mut taints: Vec<Value> =
        image["spec"]["taints"].items().iter().filter(|taint| !is_outdated(taint)).cloned().collect();
    taints.extend(wanted.iter().filter(|taint| !image["spec"]["taints"].items().contains(taint)).cloned());
    let spec = image.at("spec");
    spec.set_or_omit("taints", taints);
    spec.copy_from(&desired["spec"], &["unschedulable"]);
}

/// Renews the nodes' Leases, outside the queue: a backlog of pods must not make nodes look dead.
pub async fn keep_leases(tenant: Arc<Tenant>) {
    loop {
        let mut nodes = tenant.cluster.all(Kind::Node);
        nodes.retain(|node| tenant.shared.cluster.cached(Kind::Node, &node.key).is_some());
        let limit = tenant.profile.policy.requests_in_flight.get();
        let renewals =
            futures::stream::iter(nodes).for_each_concurrent(limit, |node| renew_lease(&tenant, node)).boxed();
        tokio::join!(renewals, tokio::time::sleep(LEASE_INTERVAL));
    }
}

async fn renew_lease(tenant: &Tenant, node: Arc<Entry>) {
    let name = node.key.name();
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "namespace": "kube-node-lease",
            "name": name,
            "labels": {keys::MANAGED_BY: SYNCER},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid}],
        },
        "spec": {"holderIdentity": name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": micro_time()},
    });
    if let Err(error) = tenant.cluster.api.apply(Kind::Lease.resource(), &lease).await {
        tracing::debug!(tenant = %tenant.profile, node = name, %error, "can't renew a node's Lease");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{entry, profile};

    fn virtual_node(pool: Value) -> Value {
        let node = json!({
            "metadata": {"name": "n", "labels": {"kubernetes.io/os": "linux", "billing": "x", "pool": "a"}},
            "spec": {"providerID": "x", "taints": [{"key": "gpu", "effect": "NoSchedule"}, {"key": "x", "effect": "NoExecute"}]},
            "status": {"images": ["x"], "addresses": [{"type": "Hostname", "address": "x"}, {"type": "InternalIP", "address": "10.0.0.1"}]},
        });
        translate(&entry(Kind::Node, &node), &profile(json!({"nodePool": pool})).policy, &["kubernetes.io/".into()])
    }

    #[test]
    fn it_points_at_vn_agent_and_shows_nothing_private() {
        let node = virtual_node(json!({}));
        assert!(!node.to_string().contains("\"x\""), "{node}");
        assert_eq!(node["status"]["addresses"][0]["address"], "10.0.0.1");
        assert_eq!(node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"], 10550);
    }

    #[test]
    fn joining_the_pool_swaps_our_taints_and_keeps_the_tenants() {
        let mut image = virtual_node(json!({"pool": "b"}));
        assert_eq!(image["spec"]["taints"][0]["key"], OUTSIDE_POOL);
        image.at("spec").list("taints").push(json!({"key": "own"}));
        update_spec(&mut image, &virtual_node(json!({"pool": "a"})));
        assert_eq!(image["spec"]["taints"], json!([{"key": "own"}, {"key": "gpu", "effect": "NoSchedule"}]));
    }

    #[test]
    fn a_label_goes_with_the_real_one_and_the_tenants_own_stays() {
        let mut image = json!({"metadata": {"labels": {"kubernetes.io/os": "linux", "kubernetes.io/old": "", "pool": "a", "own": ""}}});
        let (desired, profile) = (virtual_node(json!({})), profile(json!({"nodePool": {"pool": "a"}})));
        drop_outdated_labels(&mut image, &desired, &profile.policy, &["kubernetes.io/".into()]);
        assert_eq!(image["metadata"]["labels"], json!({"kubernetes.io/os": "linux", "own": ""}));
    }
}
