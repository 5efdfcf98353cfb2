//! A virtual node for each real node that runs the tenant's pods or is in its pool.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use serde_json::Value;
use syncer_cache::clock::{self, timestamp};
use syncer_cache::{Change, Kind, Side, lock};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Platform, Problem, mirror, mirrored_metadata};
use syncer_translate::Key;
use syncer_translate::json::Json;
use syncer_translate::node::{keep_added_resources, room, translate, update};
use tokio::time::Instant;

use crate::catalog::{NODE, ON_NODE, POD, node_of};
use crate::node_room;

/// A node outlives its last pod by this long, so that it does not come and go with every Job.
const LINGER: Duration = Duration::from_secs(10);

/// Since when each virtual node has had no pod.
#[derive(Default)]
struct IdleNodes(Mutex<HashMap<Key, Instant>>);

pub fn handler() -> Handler {
    Handler {
        interests: [Side::Tenant, Side::Super].map(|side| Interest::InTenant(side, POD, on_pod)).into(),
        sources,
        audience,
        ..Handler::up(NODE, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

/// A controller-manager remembers nodes that were deleted. To it, one that comes back with the heartbeat it left with
/// has been silent all the while, and it marks the pods there unready before the first Lease is written.
fn stamp_heartbeat(node: &mut Value) {
    for condition in node.at("status").each("conditions") {
        condition.set("lastHeartbeatTime", timestamp(clock::now()));
    }
}

fn on_pod(tenant: &Context, _: &Key, change: &Change) {
    if let Some(node) = change.departed().and_then(|pod| node_of(pod)) {
        tenant.enqueue(NODE, Key::global(node));
    }
}

/// Those with a pod on the node, or with the node in their pool.
fn audience(platform: &Platform, change: &Change) -> Option<Vec<String>> {
    let name = change.states().next()?.key.name();
    let pods = platform.super_cluster.tags_starting_with(POD, &ON_NODE.key(Key::new(name, "")));
    let users = pods.iter().filter_map(|(_, pod)| Some(platform.tenant_of(pod.namespace())?.0));
    let labels: Vec<Value> = change.states().map(|node| node.value().at("metadata").unset("labels")).collect();
    let pooling =
        platform.tenants().into_iter().filter(|it| labels.iter().any(|labels| it.profile.policy.pools(labels)));
    let uids: BTreeSet<String> = users.chain(pooling).map(|tenant| tenant.profile.uid.clone()).collect();
    Some(uids.into_iter().collect())
}

fn sources(tenant: &Context, _: Kind) -> Vec<Key> {
    let pods = tenant.super_namespaces().into_iter().flat_map(|(_, it)| tenant.super_cluster.in_namespace(POD, &it));
    let mut nodes: BTreeSet<Key> = pods.filter_map(|pod| node_of(&pod).map(Key::global)).collect();
    if !tenant.profile.policy.node_pool.is_empty() {
        let all = tenant.super_cluster.all(NODE).into_iter().map(|node| node.key.clone());
        nodes.extend(all.filter(|node| is_in_pool(tenant, node.name())));
    }
    nodes.into_iter().collect()
}

pub fn is_in_pool(tenant: &Context, name: &str) -> bool {
    let (policy, node) = (&tenant.profile.policy, || tenant.super_cluster.cached(NODE, &Key::global(name)));
    !policy.node_pool.is_empty() && node().is_some_and(|node| policy.pools(&node.value()["metadata"]["labels"]))
}

/// By the super cluster's word: a tenant could write any node's name into a pod.
fn is_needed(tenant: &Context, name: &str) -> bool {
    tenant.super_cluster.has(POD, &ON_NODE.key(Key::new(name, &tenant.profile.cluster_key))) || is_in_pool(tenant, name)
}

/// Makes sure that the tenant has this node, before a pod is bound to it.
pub async fn ensure(tenant: &Context, name: &str) -> Result<(), Problem> {
    let key = Key::global(name);
    if tenant.cluster.cached(NODE, &key).is_none() {
        reconcile(tenant, &key).await?;
    }
    Ok(())
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let (real, shown) = (tenant.super_cluster.cached(NODE, key), tenant.cluster.cached(NODE, key));
    let is_shown = shown.is_some();
    let taken_by_others = if is_in_pool(tenant, key.name()) {
        node_room::follow(tenant, key)
    } else {
        node_room::forget(tenant, key);
        Vec::new()
    };
    let is_used =
        is_needed(tenant, key.name()) || (is_shown && tenant.cluster.has(POD, &ON_NODE.key(Key::new(key.name(), ""))));
    let lingers = {
        let state = tenant.state::<IdleNodes>();
        let mut idle_nodes = lock(&state.0);
        if is_used || !is_shown {
            idle_nodes.remove(key);
            None
        } else {
            LINGER
                .checked_sub(idle_nodes.entry(key.clone()).or_insert_with(Instant::now).elapsed())
                .filter(|left| !left.is_zero())
        }
    };
    if !is_used && !is_shown {
        return Ok(Next::Rest);
    }

    let (policy, shown_labels) = (&tenant.profile.policy, &tenant.platform.settings.node_labels);
    let mut desired = real
        .filter(|_| is_used || lingers.is_some())
        .map(|real| translate(real.value(), mirrored_metadata(&real), policy, shown_labels));
    if let Some(desired) = &mut desired {
        room::deduct(desired.at("status"), &taken_by_others);
        shown.iter().for_each(|image| keep_added_resources(desired, &image.value()));
    }
    let status = desired.as_ref().map(|node| node["status"].clone());
    desired.iter_mut().filter(|_| !is_shown).for_each(stamp_heartbeat);
    let image = mirror(tenant, NODE, key, desired.as_ref(), update).await?;
    if let (Some(image), Some(status)) = (image, status) {
        tenant.cluster.set_stamped_status(NODE, &image, &image.value(), status, stamp_heartbeat).await?;
    }
    Ok(lingers.map_or(Next::Rest, Next::After))
}
