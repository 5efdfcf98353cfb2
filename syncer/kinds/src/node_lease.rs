//! The Leases of virtual nodes. They are renewed only for a controller-manager that would miss them.

use std::time::Duration;

use serde_json::json;
use syncer_cache::api::Resource;
use syncer_cache::clock::micro_time;
use syncer_cache::{Change, Definition, Kind, Side};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Platform, Urgency};
use syncer_translate::Key;
use vc_tenancy::{SYNCER, keys};

use crate::catalog::{MONITORS_NODES, NODE, OTHER_POD};

/// As a kubelet's.
const INTERVAL: Duration = Duration::from_secs(10);
const SECONDS: u32 = 40;

static NODE_LEASE: Kind = Kind(&Definition {
    part: "NodeLease",
    ..Definition::of(Resource::new("coordination.k8s.io/v1", "Lease", "leases"))
});

pub fn handler() -> Handler {
    Handler {
        urgency: Urgency::Urgent,
        interests: vec![
            Interest::InTenant(Side::Tenant, NODE, on_node),
            Interest::InSuperCluster(OTHER_POD, on_control_plane),
        ],
        sources: |tenant, _| to_renew(tenant),
        ..Handler::of(NODE_LEASE, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

/// Nothing is known of an imported control plane's flags.
fn are_missed(tenant: &Context) -> bool {
    let root = Key::global(&tenant.profile.cluster_key);
    !tenant.profile.api_server.is_service || tenant.super_cluster.has(OTHER_POD, &MONITORS_NODES.key(root))
}

fn to_renew(tenant: &Context) -> Vec<Key> {
    if are_missed(tenant) { tenant.cluster.all(NODE).iter().map(|node| node.key.clone()).collect() } else { Vec::new() }
}

fn on_node(tenant: &Context, key: &Key, change: &Change) {
    if change.old.is_none() {
        tenant.enqueue(NODE_LEASE, key.clone());
    }
}

fn on_control_plane(platform: &Platform, change: &Change) {
    for tenant in MONITORS_NODES.keys(change.changed_tags()).filter_map(|root| platform.tenant_rooted_in(root.name())) {
        to_renew(&tenant).into_iter().for_each(|node| tenant.enqueue(NODE_LEASE, node));
    }
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let Some(node) = tenant.cluster.cached(NODE, key) else { return Ok(Next::Rest) };
    let name = key.name();
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "namespace": "kube-node-lease",
            "name": name,
            "labels": {keys::MANAGED_BY: SYNCER},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid}],
        },
        "spec": {"holderIdentity": name, "leaseDurationSeconds": SECONDS, "renewTime": micro_time()},
    });
    if let Err(error) = tenant.cluster.api.apply(NODE_LEASE.resource(), &lease).await {
        tracing::debug!(tenant = %tenant.profile, node = name, %error, "can't renew a node's Lease");
    }
    Ok(if are_missed(tenant) { Next::After(INTERVAL) } else { Next::Rest })
}
