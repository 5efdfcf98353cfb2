//! Questions and answers. The answers are also what `-o json` prints.

use std::net::{IpAddr, SocketAddr};

use kata_routes_firewall::{Direction, Installed};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Question {
    Status(Place),
    Show(PodName),
    Diff(PodName),
    Trace(PodName, String),
    /// Of one pod, or of all that are there.
    Drops(Place, Option<String>),
}

/// With a tenant, the namespace is the tenant's name for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    pub tenant: Option<String>,
    pub namespace: Option<String>,
}

impl Place {
    /// Whether the tenant asked for, as NAME or NAMESPACE/NAME, is this VirtualCluster.
    pub fn names_tenant(&self, namespace: &str, name: &str) -> bool {
        self.tenant.as_ref().is_some_and(|it| it == name || it.split_once('/') == Some((namespace, name)))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PodName {
    pub place: Place,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub destination: String,
    pub service: Option<String>,
    pub action: String,
    pub endpoints: Vec<SocketAddr>,
    pub affinity_seconds: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Holdings {
    pub rules: Vec<Rule>,
    pub faults: Vec<String>,
    pub firewall: Option<Installed>,
}

#[derive(Serialize, Deserialize)]
pub struct Differences {
    pub differences: Vec<Difference>,
    pub faults: Vec<String>,
    pub firewall: Option<Installed>,
}

#[derive(Serialize, Deserialize)]
pub struct Difference {
    pub wanted: Option<Rule>,
    pub installed: Option<Rule>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    pub verdict: Verdict,
    pub explanation: String,
    pub service: Option<String>,
    pub destination: Option<String>,
    pub ip_route: Option<String>,
    /// The installed rule that the packet meets.
    pub rule: Option<Rule>,
    /// The destination first, then its endpoints.
    pub probes: Vec<Probe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Ok,
    NoSuchService,
    OtherTenant,
    WrongPort,
    NoReadyEndpoint,
    StaleRules,
    NoRoute,
    BackendUnreachable,
    EgressDenied,
    IngressDenied,
}

#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub address: SocketAddr,
    pub outcome: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefusedFlow {
    pub node: String,
    /// The VirtualCluster, as NAMESPACE/NAME.
    pub tenant: Option<String>,
    /// Of the pod whose firewall refused it, as its owner knows it.
    pub namespace: String,
    pub pod: String,
    pub direction: Direction,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: String,
    pub port: u16,
    pub age_seconds: u64,
}
