//! Notices when others take or leave room on the nodes of a tenant's pool.
//!
//! It looks at intervals, so that the writes to a tenant don't grow with its neighbours' pods.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use syncer_cache::{Definition, Kind, lock};
use syncer_engine::{Context, Handler, Next};
use syncer_translate::Key;
use syncer_translate::json::fingerprint;

use crate::catalog::{NODE, OTHER_POD, POD, SHARE};

/// For a tenant that schedules by what it is shown. Others get it at the pace of the scan.
const WHILE_SCHEDULING: Duration = Duration::from_secs(1);

static NODE_ROOM: Kind = Kind(&Definition { part: "NodeRoom", ..Definition::of(NODE.0.resource) });

#[derive(Default)]
struct Shown {
    /// A fingerprint of the others' shares, for each node of the pool.
    nodes: Mutex<HashMap<Key, u64>>,
    has_scheduler: AtomicBool,
}

pub fn handler() -> Handler {
    Handler {
        sources: |tenant, _| Vec::from_iter((!tenant.profile.policy.node_pool.is_empty()).then(job)),
        ..Handler::of(NODE_ROOM, |tenant, _, _| Box::pin(async { Ok(look(tenant)) }))
    }
}

fn job() -> Key {
    Key::global("pool")
}

/// For when a pod shows that the tenant runs a scheduler.
pub fn note_scheduler(tenant: &Context) {
    if !tenant.state::<Shown>().has_scheduler.swap(true, Relaxed) {
        tenant.enqueue(NODE_ROOM, job());
    }
}

/// The shares of the pods on a node that are not the tenant's. When they change, the node's job is queued.
pub fn follow(tenant: &Context, node: &Key) -> Vec<String> {
    let shares = shares_of_others(tenant, &own_namespaces(tenant), node);
    lock(&tenant.state::<Shown>().nodes).insert(node.clone(), fingerprint(&shares));
    shares
}

pub fn forget(tenant: &Context, node: &Key) {
    lock(&tenant.state::<Shown>().nodes).remove(node);
}

fn own_namespaces(tenant: &Context) -> HashSet<String> {
    tenant.super_namespaces().into_iter().map(|(_, super_namespace)| super_namespace).collect()
}

fn shares_of_others(tenant: &Context, own_namespaces: &HashSet<String>, node: &Key) -> Vec<String> {
    let on_node = |kind| tenant.super_cluster.tags_starting_with(kind, &SHARE.key(Key::new(node.name(), "")));
    let copies = on_node(POD).into_iter().filter(|(_, pod)| !own_namespaces.contains(pod.namespace()));
    let tags: Vec<_> = copies.chain(on_node(OTHER_POD)).map(|(tag, _)| tag).collect();
    SHARE.keys(&tags).map(|share| share.name().to_owned()).collect()
}

fn look(tenant: &Context) -> Next {
    let (policy, shown, own) = (&tenant.profile.policy, tenant.state::<Shown>(), own_namespaces(tenant));
    if policy.node_pool.is_empty() {
        return Next::Rest;
    }
    let nodes = lock(&shown.nodes).clone();
    for (node, _) in
        nodes.into_iter().filter(|(node, last)| fingerprint(&shares_of_others(tenant, &own, node)) != *last)
    {
        tenant.enqueue(NODE, node);
    }
    let is_scheduling = policy.own_scheduler || shown.has_scheduler.load(Relaxed);
    Next::After(if is_scheduling { WHILE_SCHEDULING } else { tenant.platform.settings.scan_interval() })
}
