//! The little that routing needs of each Kubernetes object.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1 as discovery;
pub use kata_routes_table::Key;
use kata_routes_table::Protocol;
use vc_tenancy::{VirtualCluster, keys};

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// Kubernetes' default for `timeoutSeconds`.
const AFFINITY_SECONDS: u32 = 10_800;

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: Box<str>,
    pub protocol: Protocol,
    pub number: u16,
}

impl Port {
    fn read(name: Option<String>, protocol: Option<String>, number: i32) -> Option<Self> {
        let protocol = protocol.map_or(Some(Protocol::Tcp), |name| Protocol::from_name(&name))?;
        Some(Self { name: name.unwrap_or_default().into(), protocol, number: number.try_into().ok()? })
    }
}

#[derive(Debug, PartialEq)]
pub struct Service {
    /// Empty for a headless or an ExternalName Service.
    pub cluster_ips: Box<[IpAddr]>,
    /// External and load-balancer addresses.
    pub external_ips: Box<[IpAddr]>,
    pub ports: Box<[Port]>,
    pub affinity_seconds: Option<u32>,
    /// `internalTrafficPolicy: Local`.
    pub local: bool,
    pub external_name: Option<Box<str>>,
}

impl Service {
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.cluster_ips.contains(&address) || self.external_ips.contains(&address)
    }
}

impl From<core::Service> for Service {
    fn from(service: core::Service) -> Self {
        let spec = service.spec.unwrap_or_default();
        let stands_for = service.metadata.annotations.and_then(|mut it| it.remove(keys::EXTERNAL_NAME));
        // A load balancer that admits only some sources has to see the packet, and so has one that is a proxy.
        let open = spec.load_balancer_source_ranges.is_none_or(|ranges| ranges.is_empty());
        let ingress = service.status.and_then(|status| status.load_balancer?.ingress).into_iter().flatten();
        let balanced = ingress.filter(|it| open && it.ip_mode.as_deref() != Some("Proxy")).filter_map(|it| it.ip);
        let timeout = spec.session_affinity_config.and_then(|config| config.client_ip?.timeout_seconds);
        Self {
            cluster_ips: spec.cluster_ips.iter().flatten().filter_map(|ip| ip.parse().ok()).collect(),
            external_ips: balanced
                .chain(spec.external_ips.unwrap_or_default())
                .filter_map(|ip| ip.parse().ok())
                .collect(),
            ports: spec
                .ports
                .into_iter()
                .flatten()
                .filter_map(|it| Port::read(it.name, it.protocol, it.port))
                .collect(),
            affinity_seconds: (spec.session_affinity.as_deref() == Some("ClientIP"))
                .then(|| timeout.map_or(AFFINITY_SECONDS, i32::unsigned_abs)),
            local: spec.internal_traffic_policy.as_deref() == Some("Local"),
            external_name: spec.external_name.or(stands_for).map(Into::into),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Slice {
    pub service: Arc<str>,
    pub ports: Box<[Port]>,
    pub endpoints: Box<[Endpoint]>,
}

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    pub address: IpAddr,
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
    /// Whether it runs on this node.
    pub local: bool,
    /// Whether its node hints name this node, if it has any.
    pub for_this_node: Option<bool>,
    pub for_zones: Box<[String]>,
}

impl Slice {
    /// As `node` sees it. `None` if it belongs to no Service or lists host names.
    pub fn read(slice: discovery::EndpointSlice, node: &str) -> Option<Self> {
        let service = slice.metadata.labels.as_ref()?.get(SERVICE_NAME)?.as_str().into();
        let ports = slice.ports.into_iter().flatten().filter_map(|it| Port::read(it.name, it.protocol, it.port?));
        let endpoints = slice.endpoints.into_iter().filter_map(|endpoint| Endpoint::read(endpoint, node));
        let endpoints = endpoints.filter(|it| it.address.is_ipv4() == (slice.address_type == "IPv4"));
        (slice.address_type != "FQDN").then(|| Self { service, ports: ports.collect(), endpoints: endpoints.collect() })
    }
}

impl Endpoint {
    fn read(endpoint: discovery::Endpoint, node: &str) -> Option<Self> {
        let (conditions, hints) = (endpoint.conditions.unwrap_or_default(), endpoint.hints.unwrap_or_default());
        let for_nodes = hints.for_nodes.filter(|nodes| !nodes.is_empty());
        Some(Self {
            address: endpoint.addresses.first()?.parse().ok()?,
            ready: conditions.ready.unwrap_or(true),
            serving: conditions.serving.unwrap_or(true),
            terminating: conditions.terminating.unwrap_or(false),
            local: endpoint.node_name.as_deref() == Some(node),
            for_this_node: for_nodes.map(|nodes| nodes.iter().any(|hint| hint.name == node)),
            for_zones: hints.for_zones.into_iter().flatten().map(|hint| hint.name).collect(),
        })
    }
}

/// Whose a namespace is.
#[derive(Clone, Debug, PartialEq)]
pub enum Tenancy {
    Super,
    /// `namespace` is the tenant's name for it. A root namespace has none.
    Tenant {
        uid: Arc<str>,
        namespace: Option<String>,
    },
}

impl Tenancy {
    /// The UID alone decides, so that a tenant's namespace with damaged annotations never passes for the super cluster's.
    pub fn read(annotations: &BTreeMap<String, String>) -> Self {
        let Some(uid) = annotations.get(keys::VC_UID) else { return Self::Super };
        let owner = vc_tenancy::Owner::from_annotations(annotations);
        Self::Tenant { uid: uid.as_str().into(), namespace: owner.and_then(|it| it.tenant_namespace().map(Into::into)) }
    }
}

#[derive(Debug, PartialEq)]
pub struct Tenant {
    pub uid: Arc<str>,
    /// What the tenant knows as `default/kubernetes`.
    pub api_server: Option<Key>,
}

impl Tenant {
    pub fn read(vc: VirtualCluster) -> Option<Self> {
        let address = vc.status.as_ref().and_then(|status| status.api_server.as_ref());
        let api_server = vc.cluster_key().zip(address).map(|(root, address)| Key::new(root, &address.service));
        Some(Self { uid: vc.metadata.uid?.into(), api_server })
    }
}
