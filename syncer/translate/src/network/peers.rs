//! The peers, ports and directions that policies are made of.

use serde_json::{Value, json};
use vc_tenancy::control_plane::API_SERVER;
use vc_tenancy::keys;

use crate::Profile;
use crate::json::Json;
use crate::policy::ranges::Block;
use crate::policy::survey::Survey;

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

pub(super) fn in_namespace(namespace: &str, labels: Option<Value>) -> Value {
    let mut peer = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}});
    peer.set("podSelector", labels.map(|labels| json!({"matchLabels": labels})));
    peer
}

pub(super) fn api_server_labels() -> Value {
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
