//! Whom a tenant's pods and its control plane may talk to.

use serde_json::{Value, json};
use vc_tenancy::control_plane::API_PORT;
use vc_tenancy::{BOUNDARY, VN_AGENT_PORT};

use super::peers::{Bounds, DNS_PORT, Direction, api_server_labels, in_namespace, ip_peer, own_pods, policy, ports};
use super::rules::{Rule, within_boundary};
use crate::Profile;
use crate::json::Json;

/// What may come in, what may go out, and that nothing else may.
pub const NAMES: [&str; 3] = ["vc-boundary-ingress", "vc-boundary-egress", BOUNDARY];

fn deny_all() -> Value {
    json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]})
}

/// The specs for [`NAMES`] in each of a tenant's super namespaces.
pub fn around_pods(bounds: &Bounds<'_>) -> [Value; 3] {
    let [ingress, egress] = Direction::BOTH.map(|direction| {
        policy(direction.undecided(), direction, within_boundary(bounds, &Rule::new(direction, &Value::Null), &[]))
    });
    [ingress, egress, deny_all()]
}

/// The specs for [`NAMES`] in the root namespace. A tenant can make its apiserver call any address.
pub fn around_control_plane(profile: &Profile, own_namespace: &str) -> [Value; 3] {
    let each_other = json!({"podSelector": {}});
    let ingress = policy(
        json!({"matchLabels": api_server_labels()}),
        Direction::Ingress,
        vec![json!({"ports": ports(API_PORT, &["TCP"])})],
    );
    let mut peers = vec![
        each_other.clone(),
        own_pods(profile),
        in_namespace(own_namespace, Some(json!({"app.kubernetes.io/name": "vc-syncer"}))),
    ];
    peers.extend(profile.policy.network.control_plane_ranges.iter().map(ip_peer));
    let rules = vec![
        json!({"to": peers}),
        // The super cluster's DNS may be pods, a cache on each node or a cloud's, and no peer names them all.
        json!({"ports": ports(DNS_PORT, &["UDP", "TCP"])}),
        json!({"ports": ports(VN_AGENT_PORT, &["TCP"])}),
    ];
    let mut closed = deny_all();
    closed.set("ingress", json!([{"from": [each_other, in_namespace(own_namespace, None)]}]));
    [ingress, policy(json!({}), Direction::Egress, rules), closed]
}
