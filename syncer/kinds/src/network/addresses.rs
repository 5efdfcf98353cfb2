//! Who has which address, and what has to be looked at again when that changes.

use std::net::IpAddr;

use serde_json::Value;
use vc_tenancy::control_plane::API_SERVER;

use crate::api::{Fields, Resource};
use crate::cache::{Change, Entry, Keep, Tag, field};
use crate::json::Json;
use crate::kinds::{Handler, Kind};
use crate::shared::Shared;
use crate::tenant::Tenant;

/// The pods that are no copies: the super cluster's own, and control planes. Only their addresses are kept.
pub static OTHER_PODS: Handler = Handler {
    keep: Keep::Trimmed(|pod| *pod = Value::Null),
    tags: |_, _, fields| address_tags(fields),
    ..Handler::watched(Resource::new("v1", "Pod", "pods"), "labelSelector=%21tenancy.x-k8s.io/vcname")
};

fn address_tags(pod: &Fields<'_>) -> Vec<Tag> {
    let status: Value = field(pod, "status").unwrap_or_default();
    let addresses =
        status["podIPs"].items().iter().filter(|_| !matches!(status["phase"].text(), "Succeeded" | "Failed"));
    addresses.filter_map(|address| Tag::address(&address["ip"])).collect()
}

fn address_in(tag: &Tag) -> Option<IpAddr> {
    if let Tag::Address(address) = tag { Some(*address) } else { None }
}

fn is_api_server(tenant: &Tenant, pod: &Entry) -> bool {
    pod.key.namespace() == tenant.profile.cluster_key && pod.key.name().starts_with(API_SERVER)
}

fn is_named_by(policy: &Entry, address: IpAddr) -> bool {
    policy.tags.iter().any(|tag| matches!(tag, Tag::Block(block) if block.contains(address)))
}

/// The addresses of the tenant's pods and apiservers that lie in an `ipBlock` of this policy.
pub fn own_within(tenant: &Tenant, policy: &Entry) -> Vec<IpAddr> {
    if policy.tags.is_empty() {
        return Vec::new();
    }
    let cluster = &tenant.shared.cluster;
    let mut pods = cluster.in_namespace(Kind::OtherPod, &tenant.profile.cluster_key);
    pods.retain(|pod| is_api_server(tenant, pod));
    for (_, namespace) in tenant.super_namespaces() {
        pods.extend(cluster.in_namespace(Kind::Pod, namespace.key.name()));
    }
    let addresses = pods.iter().flat_map(|pod| pod.tags.iter().filter_map(address_in));
    // A pod on its node's network has the node's address.
    addresses.filter(|it| is_named_by(policy, *it) && !cluster.has(Kind::Node, &Tag::Address(*it))).collect()
}

/// For a change of a pod or node in the super cluster, whoever's it is.
pub fn wake(shared: &Shared, entry: &Entry, change: &Change) {
    if change.kind == Kind::Node && change.changed_tags().next().is_some() {
        shared.surveyor.note_node_change();
    }
    for address in change.changed_tags().filter_map(address_in) {
        if address.is_ipv6() && change.kind != Kind::Node {
            shared.surveyor.note_ipv6_pod();
        }
        let owner = shared.tenant_of(entry.key.namespace()).map(|(owner, _)| owner.lane);
        for tenant in shared.tenants() {
            if tenant.cluster.has(Kind::EndpointSlice, &Tag::Address(address)) {
                tenant.enqueue_all(Kind::EndpointSlice);
            }
            if owner == Some(tenant.lane) || is_api_server(&tenant, entry) {
                for policy in tenant.cluster.all(Kind::NetworkPolicy).iter().filter(|it| is_named_by(it, address)) {
                    tenant.enqueue(Kind::NetworkPolicy, policy.key.clone());
                }
            }
        }
    }
}
