//! Whom a tenant's pods and its control plane may talk to.

use serde_json::{Value, json};
use vc_tenancy::control_plane::{API_PORT, API_SERVER};
use vc_tenancy::{VN_AGENT_PORT, keys};

use crate::json::Json;
use crate::policy::ranges::Block;
use crate::tenant::Profile;

pub const PREFIX: &str = "vc-boundary";
/// What may come in, what may go out, and that nothing else may.
pub const NAMES: [&str; 3] = ["vc-boundary-ingress", "vc-boundary-egress", PREFIX];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

    /// Its name in `policyTypes`, the field that holds its rules, and the field of a rule that holds the peers.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Ingress => ("Ingress", "ingress", "from"),
            Self::Egress => ("Egress", "egress", "to"),
        }
    }

    /// On the pods for which a tenant's own policies decide.
    pub fn label(self) -> &'static str {
        match self {
            Self::Ingress => "tenancy.x-k8s.io/isolated-ingress",
            Self::Egress => "tenancy.x-k8s.io/isolated-egress",
        }
    }
}

pub fn own_pods(profile: &Profile) -> Value {
    json!({"namespaceSelector": {"matchLabels": {keys::TENANT: profile.uid}}})
}

fn in_namespace(namespace: &str, labels: Option<Value>) -> Value {
    let mut peer = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}});
    peer.set("podSelector", labels.map(|labels| json!({"matchLabels": labels})));
    peer
}

fn api_server_labels() -> Value {
    json!({keys::COMPONENT: API_SERVER})
}

pub fn ip_peer(block: impl Into<Block>) -> Value {
    json!({"ipBlock": block.into()})
}

/// The pods that a tenant's pods may talk to, apart from each other.
pub fn neighbours(profile: &Profile, direction: Direction) -> Vec<Value> {
    let ingress = profile.policy.network.ingress_namespaces.iter().filter(|_| direction == Direction::Ingress);
    [api_server(profile)].into_iter().chain(ingress.map(|namespace| in_namespace(namespace, None))).collect()
}

pub fn api_server(profile: &Profile) -> Value {
    in_namespace(&profile.cluster_key, Some(api_server_labels()))
}

pub fn ports(port: u16, protocols: &[&str]) -> Value {
    protocols.iter().map(|protocol| json!({"protocol": protocol, "port": port})).collect()
}

fn policy(pods: Value, direction: Direction, rules: Vec<Value>) -> Value {
    let (name, field, _) = direction.names();
    json!({"podSelector": pods, "policyTypes": [name], field: rules})
}

fn deny_all() -> Value {
    json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]})
}

/// The specs for [`NAMES`] in each of a tenant's super namespaces.
pub fn around_pods(profile: &Profile) -> [Value; 3] {
    let [ingress, egress] = Direction::BOTH.map(|direction| {
        let undecided = json!({"matchExpressions": [{"key": direction.label(), "operator": "DoesNotExist"}]});
        policy(undecided, direction, super::rules::within_boundary(profile, direction, &json!({})))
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
    let dns = in_namespace("kube-system", Some(json!({"k8s-app": "kube-dns"})));
    let mut rules = vec![
        json!({"to": peers}),
        json!({"to": [dns], "ports": ports(53, &["UDP", "TCP"])}),
        json!({"ports": ports(VN_AGENT_PORT, &["TCP"])}),
    ];
    let resolvers: Vec<Value> = profile.policy.network.resolvers.iter().map(ip_peer).collect();
    rules.extend((!resolvers.is_empty()).then(|| json!({"to": resolvers, "ports": ports(53, &["UDP", "TCP"])})));
    let mut closed = deny_all();
    closed.set("ingress", json!([{"from": [each_other, in_namespace(own_namespace, None)]}]));
    [ingress, policy(json!({}), Direction::Egress, rules), closed]
}
