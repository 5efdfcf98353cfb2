//! Whom a tenant's pods and its control plane may talk to.

use serde_json::{Value, json};
use vc_tenancy::control_plane::{API_PORT, API_SERVER};
use vc_tenancy::{BOUNDARY, VN_AGENT_PORT, keys};

use super::rules::{Rule, within_boundary};
use crate::json::Json;
use crate::policy::ranges::Block;
use crate::policy::survey::Survey;
use crate::tenant::Profile;

/// What may come in, what may go out, and that nothing else may.
pub const NAMES: [&str; 3] = ["vc-boundary-ingress", "vc-boundary-egress", BOUNDARY];
pub const DNS_PORT: u16 = 53;

/// A tenant's policy, applied to the super cluster as it is now.
pub struct Bounds<'a> {
    pub profile: &'a Profile,
    pub survey: &'a Survey,
    pub outside: Vec<Block>,
}

impl<'a> Bounds<'a> {
    pub fn new(profile: &'a Profile, survey: &'a Survey) -> Self {
        Self { profile, survey, outside: survey.outside(&profile.policy.network) }
    }
}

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

    /// Selects all other pods.
    pub fn undecided(self) -> Value {
        lacking(self.label())
    }
}

pub fn lacking(label: &str) -> Value {
    json!({"matchExpressions": [{"key": label, "operator": "DoesNotExist"}]})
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

pub fn policy(pods: Value, direction: Direction, rules: Vec<Value>) -> Value {
    let (name, field, _) = direction.names();
    json!({"podSelector": pods, "policyTypes": [name], field: rules})
}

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
