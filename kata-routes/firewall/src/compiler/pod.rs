//! The little that the firewall needs of a pod.

use std::net::IpAddr;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kata_routes_table::Protocol;
use serde::Deserialize;
use serde::de::IgnoredAny;
use vc_tenancy::gate;

use super::selector::Labels;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: Box<str>,
    pub(crate) labels: Labels,
    /// Empty before it has a sandbox, and once it has finished.
    pub addresses: Box<[IpAddr]>,
    pub(crate) named_ports: Box<[NamedPort]>,
    pub host_network: bool,
    /// Its name under a headless Service, if that is not its own.
    pub hostname: Option<Box<str>>,
    /// When its sandbox was made, in seconds. Of two pods with one address, the later has it.
    pub(crate) networked_at: i64,
    /// Only for a pod of this node that has not finished.
    pub(crate) local: Option<Box<Local>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NamedPort {
    pub name: Box<str>,
    pub protocol: Protocol,
    pub number: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Local {
    pub runtime_class: Option<String>,
    pub waits_at_gate: bool,
    /// Whether its status would not show that it has come to the gate again, in a new sandbox.
    pub may_wait_unseen: bool,
    /// One of a container's that reaches past rules in its own network namespace.
    pub strong_capability: Option<&'static str>,
}

impl Pod {
    /// As `node` sees it.
    pub fn read(object: PodObject, node: &str) -> Self {
        let PodObject { metadata, spec, status } = object;
        let has_finished = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let containers = || spec.init_containers.iter().chain(&spec.containers).chain(&spec.ephemeral_containers);
        let has_passed =
            status.init_container_statuses.iter().any(|it| it.name == gate::CONTAINER && it.state.terminated.is_some());
        let local = (spec.node_name == node && !has_finished).then(|| Local {
            runtime_class: spec.runtime_class_name.clone(),
            waits_at_gate: spec.init_containers.iter().any(|it| it.name == gate::CONTAINER) && !has_passed,
            // A kubelet publishes no status in which such a pod's finished container runs again.
            may_wait_unseen: has_passed && spec.restart_policy == "OnFailure",
            strong_capability: ["NET_ADMIN", "NET_RAW"]
                .into_iter()
                .find(|name| containers().any(|it| it.security_context.has(name))),
        });
        let networked = status.conditions.iter().find(|it| it.r#type == "PodReadyToStartContainers");
        let since = networked.and_then(|it| it.last_transition_time.as_ref()).or(metadata.creation_timestamp.as_ref());
        // The time is then that of its sandbox's end.
        let since = since.filter(|_| networked.is_none_or(|it| it.status != "False"));
        Self {
            addresses: status.pod_ips.iter().filter(|_| !has_finished).filter_map(|it| it.ip.parse().ok()).collect(),
            named_ports: containers().flat_map(|it| &it.ports).filter_map(NamedPort::read).collect(),
            host_network: spec.host_network,
            hostname: spec.hostname.filter(|it| Some(it) != metadata.name.as_ref()).map(Into::into),
            networked_at: since.map_or(0, |time| time.0.as_second()),
            local: local.map(Box::new),
            uid: metadata.uid.unwrap_or_default().into(),
            labels: metadata.labels.into(),
        }
    }

    pub fn is_local(&self) -> bool {
        self.local.is_some()
    }

    pub(crate) fn ports_named(&self, name: &str, protocol: Protocol) -> impl Iterator<Item = u16> {
        self.named_ports.iter().filter(move |it| *it.name == *name && it.protocol == protocol).map(|it| it.number)
    }
}

impl NamedPort {
    fn read(port: &core::ContainerPort) -> Option<Self> {
        let protocol = port.protocol.as_deref().map_or(Some(Protocol::Tcp), Protocol::from_name)?;
        Some(Self { name: port.name.as_deref()?.into(), protocol, number: port.container_port.try_into().ok()? })
    }
}

/// A pod as the apiserver sends it. Every node reads every pod, so the other fields are skipped unparsed.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = core::Pod)]
pub struct PodObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    host_network: bool,
    restart_policy: String,
    hostname: Option<String>,
    runtime_class_name: Option<String>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    ports: Vec<core::ContainerPort>,
    security_context: SecurityContext,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SecurityContext {
    privileged: bool,
    capabilities: core::Capabilities,
}

impl SecurityContext {
    fn has(&self, capability: &str) -> bool {
        let lists = |names: &Option<Vec<String>>| {
            names
                .iter()
                .flatten()
                .map(|name| name.to_ascii_uppercase())
                .any(|name| name.ends_with(capability) || name == "ALL")
        };
        let is_usual = capability == "NET_RAW";
        self.privileged || lists(&self.capabilities.add) || (is_usual && !lists(&self.capabilities.drop))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<core::PodIP>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    terminated: Option<IgnoredAny>,
}
