//! Nodes and pods, and the knowledge that a change has been applied.

use std::net::{SocketAddr, UdpSocket};
use std::ops::Deref;
use std::time::Duration;

use kata_routes_integration::{Host, NetworkNamespace, Node, Pod, Site, Tenant, Wiring, outside_host};
use serde_json::{Value, json};
use vc_harness::eventually;

use crate::probe::{Probe, check, check_eventually, probes};
use crate::station::Station;

pub const WIRINGS: [Wiring; 3] = [Wiring::Routed, Wiring::Tcfilter, Wiring::Macvlan];

/// A pod that answers probes.
pub struct Peer {
    station: Station,
    pub pod: Pod,
}

impl From<Pod> for Peer {
    fn from(pod: Pod) -> Self {
        Self { station: Station::on(&pod, format!("{} ({:?})", pod.name, pod.wiring)), pod }
    }
}

impl Deref for Peer {
    type Target = Station;

    fn deref(&self) -> &Station {
        &self.station
    }
}

/// A host that is no pod.
pub struct Outsider {
    station: Station,
    pub host: Host,
}

impl Outsider {
    pub fn create() -> Self {
        let host = outside_host();
        Self { station: Station::on(&host, "the outside host".into()), host }
    }
}

impl Deref for Outsider {
    type Target = Station;

    fn deref(&self) -> &Station {
        &self.station
    }
}

/// One whose gates wait for no policy.
pub fn tenant() -> Tenant {
    let tenant = Tenant::create();
    tenant.waive_boundary();
    tenant
}

pub fn role(name: &str) -> Value {
    json!({ "role": name })
}

pub fn having(labels: Value) -> Value {
    json!({ "matchLabels": labels })
}

pub fn deny_all() -> Value {
    json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]})
}

/// On every port.
pub fn ingress(to: &str, from: &str) -> Value {
    let rule = json!({"from": [{"podSelector": having(role(from))}]});
    json!({"podSelector": having(role(to)), "policyTypes": ["Ingress"], "ingress": [rule]})
}

pub fn egress(from: &str, to: &str) -> Value {
    egress_by(from, json!([{"to": [{"podSelector": having(role(to))}]}]))
}

pub fn egress_by(from: &str, rules: Value) -> Value {
    json!({"podSelector": having(role(from)), "policyTypes": ["Egress"], "egress": rules})
}

/// A node whose firewall runs, with two pods of a tenant of their own that show how far it has got.
pub struct Scene {
    markers: [Pod; 2],
    markers_tenant: Tenant,
    pub node: Node,
}

impl Scene {
    pub fn new(mode: &str) -> Self {
        let (mut node, markers_tenant) = (Node::with_network(), Tenant::create());
        // The markers' gates wait for it, so no mark can pass for want of any policy.
        markers_tenant.policy("vc-boundary", json!({"podSelector": {}, "policyTypes": ["Ingress"]}));
        node.start_firewall(mode);
        let markers = [(); 2].map(|()| Pod::start(&node, Wiring::Routed, &markers_tenant, json!({})));
        Self { markers, markers_tenant, node }
    }

    pub fn start(&self, wiring: Wiring, tenant: &Tenant, labels: Value) -> Peer {
        Pod::start(&self.node, wiring, tenant, labels).into()
    }

    /// A pod of no tenant, which has no gate.
    pub fn start_plain(&self, wiring: Wiring, nobody: &Tenant) -> Peer {
        let mut pod = Pod::wire(&self.node, wiring);
        pod.schedule(nobody, json!({}));
        pod.into()
    }

    /// Waits until an enforcing firewall has applied every earlier change. The first marker proves that it has seen
    /// them, and the second that the pass which applied the first is over.
    pub fn settle(&self) {
        self.mark();
        self.mark();
    }

    /// Opens a new port, by a change to a policy, a pod and a namespace. Each watch keeps its order.
    fn mark(&self) {
        let ([sender, receiver], port) = (&self.markers, 1000 + Site::get().number());
        let mark = json!({"mark": port.to_string()});
        let peer = json!({"podSelector": having(mark.clone()), "namespaceSelector": having(mark.clone())});
        let rule = json!({"from": [peer], "ports": [{"protocol": "UDP", "port": port}]});
        self.markers_tenant.policy("marker", json!({"podSelector": {}, "ingress": [rule]}));
        self.markers_tenant.relabel(mark.clone());
        sender.relabel(mark);
        let address = SocketAddr::from((receiver.address, port));
        let ear = receiver.network.enter(|| UdpSocket::bind(address)).unwrap();
        let mouth = sender.network.enter(|| UdpSocket::bind((sender.address, 0))).unwrap();
        ear.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
        let knock = |_| mouth.send_to(b"?", address).and_then(|_| ear.recv(&mut [0])).ok();
        eventually("the firewall to catch up", || (0..20).find_map(knock).ok_or("the marker's port is shut"));
    }
}

pub struct Pair {
    pub client: Peer,
    pub server: Peer,
}

/// A client and a server in each wiring. Clients may reach servers, and everything else is denied.
pub struct Shop {
    pub pairs: Vec<Pair>,
    pub outsider: Outsider,
    pub tenant: Tenant,
    pub scene: Scene,
}

impl Shop {
    /// Before it writes the policies, it makes sure that nothing else stops the probes that they refuse.
    pub fn new(mode: &str, wirings: &[Wiring]) -> Self {
        let (scene, tenant) = (Scene::new(mode), tenant());
        let start = |wiring: &Wiring, name| scene.start(*wiring, &tenant, role(name));
        let pairs =
            wirings.iter().map(|it| Pair { client: start(it, "client"), server: start(it, "server") }).collect();
        let shop = Self { pairs, outsider: Outsider::create(), tenant, scene };
        check_eventually("the rig's network", &shop.all(), &[]);
        shop.tenant.policy("from-clients", ingress("server", "client"));
        shop.tenant.policy("to-servers", egress("client", "server"));
        shop.tenant.policy("deny-all", deny_all());
        shop
    }

    pub fn enforced(wirings: &[Wiring]) -> Self {
        let shop = Self::new("enforce", wirings);
        shop.scene.settle();
        shop.check("with the policies");
        shop
    }

    pub fn allowed(&self) -> Vec<Probe<'_>> {
        self.pairs.iter().flat_map(|pair| probes(&pair.client, &pair.server)).collect()
    }

    pub fn refused(&self) -> Vec<Probe<'_>> {
        refused(&self.pairs, &self.outsider)
    }

    pub fn all(&self) -> Vec<Probe<'_>> {
        [self.allowed(), self.refused()].concat()
    }

    #[track_caller]
    pub fn check(&self, when: &str) {
        check(when, &self.allowed(), &self.refused());
    }

    /// The namespace and the name of a pod's table.
    pub fn table_of<'a>(&'a self, pod: &'a Pod) -> (&'a NetworkNamespace, String) {
        let (network, link) = match pod.wiring {
            Wiring::Routed => (self.scene.node.network(), format!("pod{}", pod.number)),
            _ => (pod.sandbox_network(), "eth0".to_owned()),
        };
        let listed = network.shell(&format!("ip -oneline link show {link}"));
        (network, format!("netdev kata-routes-pod-{}", listed.split(':').next().unwrap()))
    }
}

/// Only one pod's rules stand in the way of each, so that no other's can hide their failure.
pub fn refused<'a>(pairs: &'a [Pair], outsider: &'a Outsider) -> Vec<Probe<'a>> {
    let pods = pairs.iter().flat_map(|pair| [&pair.client, &pair.server]);
    pods.flat_map(|pod| [probes(pod, outsider), probes(outsider, pod)]).flatten().collect()
}
