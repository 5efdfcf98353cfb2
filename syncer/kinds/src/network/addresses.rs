//! The addresses of a tenant's own pods, which its policies' `ipBlock`s stand for.

use std::net::IpAddr;

use syncer_cache::{Change, Entry};
use syncer_engine::{Context, Platform};
use syncer_translate::network::rules;
use vc_tenancy::control_plane::API_SERVER;

use crate::catalog::{ADDRESS, NETWORK_POLICY, NODE, OTHER_POD, POD, RANGE};

/// The addresses of the tenant's pods and apiservers that lie in an `ipBlock` of this policy.
pub fn own_within(tenant: &Context, policy: &Entry) -> Vec<IpAddr> {
    if policy.tags.is_empty() {
        return Vec::new();
    }
    let (cluster, blocks) = (&tenant.super_cluster, rules::blocks_for_pods(&policy.value()["spec"]));
    let mut pods = cluster.in_namespace(OTHER_POD, &tenant.profile.cluster_key);
    pods.retain(|pod| pod.key.name().starts_with(API_SERVER));
    for (_, namespace) in tenant.super_namespaces() {
        pods.extend(cluster.in_namespace(POD, &namespace));
    }
    let addresses = pods.iter().flat_map(|pod| ADDRESS.addresses(&pod.tags));
    let named = addresses.filter(|address| blocks.iter().any(|block| block.contains(*address)));
    // A pod on its node's network has the node's address.
    named.filter(|address| !cluster.has(NODE, &ADDRESS.address(*address))).collect()
}

/// Queues the policies that may name an address which a pod of their tenant has gained or lost.
pub fn on_pod(platform: &Platform, change: &Change) {
    let Some(namespace) = change.states().next().map(|pod| pod.key.namespace()) else { return };
    for address in ADDRESS.addresses(change.changed_tags()) {
        let owner = platform.tenant_of(namespace).map(|(tenant, _)| tenant);
        let Some(tenant) = owner.or_else(|| platform.tenant_rooted_in(namespace)) else { return };
        for policy in tenant.cluster.all(NETWORK_POLICY) {
            if RANGE.ranges(&policy.tags).any(|range| range.contains(&address)) {
                tenant.enqueue(NETWORK_POLICY, policy.key.clone());
            }
        }
    }
}
