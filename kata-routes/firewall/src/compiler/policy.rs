//! A NetworkPolicy, read once.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kata_routes_table::Protocol;
use serde::{Deserialize, Serialize};

use super::ranges::Ranges;
use super::selector::Selector;

/// As the pod sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

    pub fn opposite(self) -> Self {
        match self {
            Self::Ingress => Self::Egress,
            Self::Egress => Self::Ingress,
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Ingress { "ingress" } else { "egress" })
    }
}

#[derive(Debug, PartialEq)]
pub struct Policy {
    pub(crate) pods: Selector,
    /// By [`Direction`]. `None` where the policy says nothing.
    pub(crate) rules: [Option<Vec<Rule>>; 2],
}

#[derive(Debug, PartialEq)]
pub(crate) struct Rule {
    /// `None` is anyone.
    pub peers: Option<Arc<Peers>>,
    /// `None` is any protocol and port.
    pub ports: Option<Vec<Port>>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Peers {
    pub selectors: Vec<PodSelector>,
    pub ranges: Ranges,
    /// Of the other two.
    pub digest: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct PodSelector {
    pub namespaces: Namespaces,
    pub pods: Selector,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Namespaces {
    Named(Arc<str>),
    Selected(Selector),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Port {
    Numbered(PortRange),
    Named(Protocol, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PortRange {
    pub protocol: Protocol,
    pub first: u16,
    pub last: u16,
}

impl From<NetworkPolicy> for Policy {
    fn from(policy: NetworkPolicy) -> Self {
        let (home, spec) = (policy.metadata.namespace.unwrap_or_default().into(), policy.spec.unwrap_or_default());
        let has_type = |name: &str| spec.policy_types.iter().flatten().any(|listed| listed == name);
        let ingress = spec.ingress.into_iter().flatten().map(|rule| Rule::read(&home, rule.from, rule.ports));
        let egress = spec.egress.into_iter().flatten().map(|rule| Rule::read(&home, rule.to, rule.ports));
        Self {
            rules: [has_type("Ingress").then(|| ingress.collect()), has_type("Egress").then(|| egress.collect())],
            pods: spec.pod_selector.unwrap_or_default().into(),
        }
    }
}

impl Rule {
    /// A peer or a port that can't be read allows nothing.
    fn read(home: &Arc<str>, peers: Option<Vec<NetworkPolicyPeer>>, ports: Option<Vec<NetworkPolicyPort>>) -> Self {
        let peers = peers.filter(|peers| !peers.is_empty()).map(|peers| {
            let ranges = Ranges::of(peers.iter().filter_map(|peer| peer.ip_block.as_ref()));
            let selectors = peers.into_iter().filter_map(|peer| PodSelector::read(home, peer)).collect();
            let digest = kata_routes_table::hash(&[format!("{selectors:?}{ranges:?}").as_bytes()]);
            Arc::new(Peers { selectors, ranges, digest })
        });
        let ports = ports.filter(|ports| !ports.is_empty());
        Self { peers, ports: ports.map(|ports| ports.into_iter().filter_map(Port::read).collect()) }
    }
}

impl PodSelector {
    fn read(home: &Arc<str>, peer: NetworkPolicyPeer) -> Option<Self> {
        let namespaces = match peer.namespace_selector {
            Some(selector) => Namespaces::Selected(selector.into()),
            None => peer.pod_selector.is_some().then(|| Namespaces::Named(home.clone()))?,
        };
        Some(Self { namespaces, pods: peer.pod_selector.unwrap_or_default().into() })
    }
}

impl Port {
    fn read(port: NetworkPolicyPort) -> Option<Self> {
        let protocol = port.protocol.as_deref().map_or(Some(Protocol::Tcp), Protocol::from_name)?;
        let (first, last) = match port.port {
            Some(IntOrString::String(name)) => return Some(Self::Named(protocol, name)),
            Some(IntOrString::Int(first)) => (first.try_into().ok()?, port.end_port.unwrap_or(first).try_into().ok()?),
            None => (0, u16::MAX),
        };
        Some(Self::Numbered(PortRange { protocol, first, last }))
    }
}

impl PortRange {
    pub fn contains(self, protocol: Protocol, port: u16) -> bool {
        self.protocol == protocol && (self.first..=self.last).contains(&port)
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.first, self.last, self.protocol.name()) {
            (0, u16::MAX, protocol) => f.write_str(protocol),
            (first, last, protocol) if first == last => write!(f, "{first}/{protocol}"),
            (first, last, protocol) => write!(f, "{first}-{last}/{protocol}"),
        }
    }
}
