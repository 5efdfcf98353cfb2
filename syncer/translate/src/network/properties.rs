//! What the translated policies allow, judged by the evaluator in a super cluster with two tenants.

use std::collections::BTreeMap;

use policy_oracle::{Host, Network, Port};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};
use vc_tenancy::keys;

use super::openings::{Listener, NODE_DNS};
use super::peers::Bounds;
use super::{boundary, openings, rules};
use crate::Key;
use crate::Profile;
use crate::json::Json;
use crate::policy::survey::Survey;
use crate::testing::{node, profile_of, seeded};
use crate::{namespace, pod};

const NAMESPACES: [&str; 2] = ["a", "b"];
/// Plain, blocked and opaque keys, and those by which the boundary tells pods and tenants apart.
const KEYS: [&str; 7] = [
    "app",
    "node.kubernetes.io/role",
    "secret.tier",
    keys::COMPONENT,
    "kubernetes.io/metadata.name",
    "tenancy.x-k8s.io/tenant",
    "tenancy.x-k8s.io/isolated-egress",
];
const VALUES: [&str; 5] = ["a", "apiserver", "blue-uid", "red-uid", "vc-system"];
const RANGES: [&str; 12] = [
    "0.0.0.0/0",
    "0.0.0.0/1",
    "10.0.0.0/8",
    "10.244.0.0/16",
    "10.244.0.1/32",
    "10.244.0.2/31",
    "10.50.0.0/15",
    "169.254.0.0/16",
    "192.0.2.0/24",
    "::/0",
    "fd00::/8",
    "::ffff:10.0.0.0/104",
];
const PORTS: [Port; 6] = [
    Port { protocol: "TCP", number: 80, name: "http" },
    Port { protocol: "TCP", number: 53, name: "" },
    Port { protocol: "UDP", number: 53, name: "" },
    Port { protocol: "TCP", number: 2379, name: "" },
    Port { protocol: "TCP", number: 6443, name: "" },
    Port { protocol: "TCP", number: 10550, name: "" },
];
const NONE: [u16; 0] = [];
const OUTSIDE: [&str; 4] = ["192.0.2.7", "8.8.8.8", "2001:db8::1", "10.50.0.1"];
const RESOLVER: &str = "10.0.0.2";
/// A node, which also runs the super apiserver; a cloud's metadata; a private IPv6 host; and a node, a bridge in its pod
/// range and a ClusterIP that `clusterRanges` misses.
const INSIDE: [&str; 6] = ["10.99.0.1", "169.254.169.254", "fd00::1", "2001:db8:1::1", "2001:db8:2::1", "34.118.224.1"];

/// A tenant's namespaces, pods and policies, as it sees them.
#[derive(Clone, Debug)]
struct Cluster {
    namespace_labels: [Value; 2],
    pods: Vec<(&'static str, Value)>,
    policies: Vec<(&'static str, Value)>,
    /// Each of type NodePort: its namespace, its selector and its one target port.
    services: Vec<(&'static str, Value, Value)>,
    /// Whether the pods ask their nodes' resolvers.
    uses_node_dns: bool,
}

fn labels() -> impl Strategy<Value = Value> {
    prop::collection::btree_map(select(&KEYS), select(&VALUES), 0..5).prop_map(|labels| json!(labels))
}

fn selector() -> impl Strategy<Value = Value> {
    let expression = (select(&KEYS), select(&["In", "NotIn", "Exists", "DoesNotExist"]), subsequence(&VALUES, 1..4));
    prop_oneof![
        2 => Just(json!({})),
        1 => (select(&KEYS), select(&VALUES)).prop_map(|(key, value)| json!({"matchLabels": {key: value}})),
        3 => expression.prop_map(|(key, operator, values)| {
            json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
        }),
    ]
}

fn peer() -> impl Strategy<Value = Value> {
    prop_oneof![
        selector().prop_map(|pods| json!({"podSelector": pods})),
        selector().prop_map(|namespaces| json!({"namespaceSelector": namespaces})),
        (selector(), selector()).prop_map(|(pods, spaces)| json!({"podSelector": pods, "namespaceSelector": spaces})),
        (select(&RANGES), subsequence(&RANGES[1..11], 0..3))
            .prop_map(|(cidr, except)| json!({"ipBlock": {"cidr": cidr, "except": except}})),
    ]
}

fn policy() -> impl Strategy<Value = Value> {
    let ports = vec![
        json!({"port": 80}),
        json!({"port": "http"}),
        json!({"protocol": "UDP"}),
        json!({"protocol": "TCP", "port": 50, "endPort": 3000}),
    ];
    let rules = |field: &'static str| {
        let rule = (prop::collection::vec(peer(), 0..3), subsequence(ports.clone(), 0..3));
        prop::collection::vec(rule.prop_map(move |(peers, ports)| json!({field: peers, "ports": ports})), 0..3)
    };
    (selector(), subsequence(&["Ingress", "Egress"], 1..=2), rules("from"), rules("to")).prop_map(
        |(pods, types, ingress, egress)| json!({"podSelector": pods, "policyTypes": types, "ingress": ingress, "egress": egress}),
    )
}

fn cluster() -> impl Strategy<Value = Cluster> {
    let pods = prop::collection::vec((select(&NAMESPACES), labels()), 3);
    ([labels(), labels()], pods, prop::collection::vec((select(&NAMESPACES), policy()), 0..4))
        .prop_map(|(namespace_labels, pods, policies)| Cluster { namespace_labels, pods, policies, ..plain() })
}

/// A pod in each namespace, and nothing else.
fn plain() -> Cluster {
    Cluster {
        namespace_labels: [json!({}), json!({})],
        pods: NAMESPACES.map(|namespace| (namespace, json!({}))).to_vec(),
        policies: Vec::new(),
        services: Vec::new(),
        uses_node_dns: false,
    }
}

/// With every sort of opening. A Service selects the first pod, and those that share one of its labels.
fn opened_cluster() -> impl Strategy<Value = Cluster> {
    let ports = vec![json!({"port": 80}), json!({"port": "http"}), json!({"protocol": "UDP", "port": 53})];
    (cluster(), select(&KEYS), select(&VALUES), select(ports)).prop_map(|(mut cluster, key, value, port)| {
        cluster.pods[0].1.set(key, value);
        Cluster { services: vec![(cluster.pods[0].0, json!({key: value}), port)], uses_node_dns: true, ..cluster }
    })
}

fn survey() -> Survey {
    let nodes = [node(INSIDE[0], &["10.244.0.0/24"]), node(INSIDE[3], &["2001:db8:2::/64"])];
    Survey::new(nodes, &["10.96.0.0/16", "34.118.224.0/20"].map(|range| range.parse().unwrap()), false)
}

fn host(address: &str) -> Host {
    Host { address: address.parse().unwrap(), pod: None }
}

fn tenant(name: &str) -> Profile {
    let network = json!({
        "allowedRanges": ["10.50.0.0/16"],
        "resolvers": [format!("{RESOLVER}/32")],
        "ingressNamespaces": ["gateway"],
        "controlPlaneRanges": ["8.8.8.8/32"],
    });
    profile_of(name, name, json!({"network": network}))
}

/// The super cluster.
struct Shared {
    network: Network,
    survey: Survey,
    pods: u8,
}

/// A tenant's pods in the super cluster.
struct Placed {
    pods: Vec<Host>,
    api_server: Host,
    etcd: Host,
}

impl Shared {
    fn new(blocks_match_pods: bool) -> Self {
        Self {
            network: Network { namespaces: BTreeMap::new(), policies: Vec::new(), blocks_match_pods },
            survey: survey(),
            pods: 0,
        }
    }

    fn pod(&mut self, namespace: &str, labels: Value) -> Host {
        let namespace_labels = self.network.namespaces.entry(namespace.into()).or_default();
        namespace_labels.set("kubernetes.io/metadata.name", namespace);
        self.pods += 1;
        Host { address: [10, 244, 0, self.pods].into(), pod: Some((namespace.into(), labels)) }
    }

    /// Does with the real translators what the syncer does.
    fn place(&mut self, profile: &Profile, cluster: &Cluster) -> Placed {
        let survey = self.survey.clone();
        let (bounds, policies) = (Bounds::new(profile, &survey), &mut self.network.policies);
        for (name, labels) in NAMESPACES.iter().zip(&cluster.namespace_labels) {
            let (target, original) =
                (profile.super_namespace(name), json!({"metadata": {"name": name, "labels": labels}}));
            let copy = namespace::translate(profile, &Key::global(&target), &original);
            self.network.namespaces.insert(target.clone(), copy["metadata"]["labels"].clone());
            policies.extend(boundary::around_pods(&bounds).map(|spec| (target.clone(), spec)));
        }
        let root = &profile.cluster_key;
        policies.extend(boundary::around_control_plane(&bounds, "vc-system").map(|spec| (root.clone(), spec)));

        let pods = cluster.pods.iter().map(|(namespace, labels)| {
            let own = cluster.policies.iter().filter(|(home, _)| home == namespace);
            let mut isolation =
                rules::isolation_labels(&Vec::from_iter(own.map(|(_, spec)| spec.clone())), &labels.strings());
            isolation.extend(cluster.uses_node_dns.then_some(NODE_DNS));
            let target = Key::new(&profile.super_namespace(namespace), "p");
            let copy = pod::metadata(profile, &target, &json!({"metadata": {"labels": labels}}), &isolation);
            self.pod(target.namespace(), copy["labels"].clone())
        });
        let pods: Vec<Host> = pods.collect();
        let [api_server, etcd] =
            ["apiserver", "etcd"].map(|name| self.pod(root, json!({keys::COMPONENT: name, keys::CLUSTER: root})));
        let own: Vec<_> = pods.iter().chain([&api_server]).map(|pod| pod.address).collect();
        for (home, spec) in &cluster.policies {
            self.network.policies.push((profile.super_namespace(home), rules::translate(&bounds, spec, &own)));
        }
        for namespace in NAMESPACES {
            let specs = cluster.openings(&bounds, namespace, &pods).into_values();
            self.network.policies.extend(specs.map(|spec| (profile.super_namespace(namespace), spec)));
        }
        Placed { pods, api_server, etcd }
    }

    /// The ports, by number, on which `from` reaches `to`.
    fn open(&self, from: &Host, to: &Host) -> Vec<u16> {
        open(&self.network, from, to)
    }
}

fn open(network: &Network, from: &Host, to: &Host) -> Vec<u16> {
    PORTS.into_iter().filter(|port| network.allows(from, to, *port)).map(|port| port.number).collect()
}

impl Cluster {
    fn openings(&self, bounds: &Bounds<'_>, namespace: &str, copies: &[Host]) -> BTreeMap<String, Value> {
        let mut wanted = Vec::from_iter(openings::to_resolvers(bounds).filter(|_| self.uses_node_dns));
        for (_, selector, port) in self.services.iter().filter(|(home, ..)| *home == namespace) {
            let selector = bounds.profile.filter.pod_selector(&json!({"matchLabels": selector})).unset("matchLabels");
            let ports = json!([{"protocol": port["protocol"], "port": 1, "targetPort": port["port"]}]);
            let service = json!({"spec": {"type": "NodePort", "selector": selector, "ports": ports}});
            wanted.extend(openings::to_service(bounds, &service, &BTreeMap::new()));
        }
        let policies = self.policies.iter().enumerate().filter(|(_, (home, _))| *home == namespace);
        let policies: Vec<_> = policies.map(|(index, (_, spec))| (index.to_string(), spec.clone())).collect();
        let target = bounds.profile.super_namespace(namespace);
        let spec = json!({"containers": [{"ports": [{"name": "http", "containerPort": 80}]}]});
        let pods = copies.iter().filter_map(|copy| copy.pod.as_ref()).filter(|(home, _)| *home == target);
        let listeners = pods.map(|(_, labels)| Listener::of(&json!({"metadata": {"labels": labels}, "spec": spec})));
        let plan = openings::plan(bounds.profile, &wanted, &policies, || listeners.collect());
        assert!(plan.is_complete);
        plan.specs
    }

    /// The same on a cluster of its own, with the addresses of the first tenant that is placed. An `ipBlock` that leaves
    /// out no pod's address matches pods whatever the network plugin does.
    fn alone(&self, blocks_match_pods: bool) -> (Network, Vec<Host>) {
        let mut policies: Vec<_> = self.policies.iter().map(|(home, spec)| (home.to_string(), spec.clone())).collect();
        for (_, spec) in &mut policies {
            for (rules, peers) in [("ingress", "from"), ("egress", "to")] {
                for peers in spec.each(rules).map(|rule| rule.list(peers)) {
                    let is_everything = |block: &Value| {
                        block["cidr"].text().ends_with("/0")
                            && block["except"].items().iter().all(|it| it == "169.254.0.0/16")
                    };
                    if peers.iter().any(|peer| is_everything(&peer["ipBlock"])) {
                        peers.push(json!({"namespaceSelector": {}}));
                    }
                }
            }
        }
        let namespaces = NAMESPACES.map(String::from).into_iter().zip(self.namespace_labels.clone()).collect();
        let pod = |((namespace, labels), number): (&(&str, Value), u8)| Host {
            pod: Some((namespace.to_string(), labels.clone())),
            address: [10, 244, 0, number].into(),
        };
        (Network { namespaces, policies, blocks_match_pods }, self.pods.iter().zip(1..).map(pod).collect())
    }
}

#[test]
fn a_tenants_policies_keep_their_meaning_within_the_boundary() {
    let red = tenant("red");
    proptest!(seeded(), |(cluster in cluster(), blocks_match_pods in any::<bool>())| {
        let (mut shared, (alone, originals)) = (Shared::new(blocks_match_pods), cluster.alone(blocks_match_pods));
        let placed = shared.place(&red, &cluster);
        let outside = OUTSIDE.map(host);
        let pairs: Vec<(&Host, &Host)> = originals.iter().zip(&placed.pods).chain(outside.iter().zip(&outside)).collect();
        for (from, from_copy) in &pairs {
            for (to, to_copy) in &pairs {
                prop_assert_eq!(shared.open(from_copy, to_copy), open(&alone, from, to), "{:?} to {:?}", from, to);
            }
        }
        for (original, copy) in originals.iter().zip(&placed.pods) {
            let dns: Vec<u16> = open(&alone, original, &host(RESOLVER)).into_iter().filter(|port| *port == 53).collect();
            prop_assert_eq!(shared.open(copy, &host(RESOLVER)), dns);
        }
    });
}

#[test]
fn no_policy_or_label_widens_the_boundary() {
    let (red, blue) = (tenant("red"), tenant("blue"));
    proptest!(seeded(), |(one in cluster(), other in cluster(), blocks_match_pods in any::<bool>())| {
        let mut shared = Shared::new(blocks_match_pods);
        let (own, foreign) = (shared.place(&red, &one), shared.place(&blue, &other));
        let system = ["vc-system", "kube-system"].map(|namespace| shared.pod(namespace, json!({"app": "a"})));
        let gateway = shared.pod("gateway", json!({}));
        let (inside, resolver) = (INSIDE.map(host), host(RESOLVER));
        let foreign_control_plane = [&foreign.api_server, &foreign.etcd];
        for pod in &own.pods {
            for other in foreign.pods.iter().chain(foreign_control_plane).chain(&system).chain(&inside).chain([&own.etcd]) {
                prop_assert_eq!([shared.open(pod, other), shared.open(other, pod)].concat(), NONE, "{:?}", other);
            }
            prop_assert_eq!(shared.open(pod, &gateway), NONE);
            prop_assert!(shared.open(pod, &own.api_server).iter().all(|port| *port == 6443));
            prop_assert!(shared.open(pod, &resolver).iter().all(|port| *port == 53));
        }
        for other in foreign.pods.iter().chain(foreign_control_plane) {
            prop_assert_eq!(shared.open(&own.api_server, other), NONE, "{:?}", other);
        }
    });
}

#[test]
fn without_policies_a_tenant_reaches_what_it_needs_and_its_apiserver_no_more() {
    let mut shared = Shared::new(true);
    let Placed { pods, api_server, etcd } = shared.place(&tenant("red"), &plain());
    let syncer = shared.pod("vc-system", json!({"app.kubernetes.io/name": "vc-syncer"}));
    let (dns, gateway) = (shared.pod("kube-system", json!({"k8s-app": "kube-dns"})), shared.pod("gateway", json!({})));
    let (all, [node, metadata, ..]) = (PORTS.map(|port| port.number), INSIDE.map(host));
    for (from, to, ports) in [
        (&pods[0], &pods[1], &all[..]),
        (&pods[0], &host("192.0.2.7"), &all),
        (&pods[0], &api_server, &[6443]),
        (&pods[0], &host(RESOLVER), &[53, 53]),
        (&gateway, &pods[0], &all),
        (&api_server, &pods[0], &all),
        (&api_server, &etcd, &all),
        (&api_server, &syncer, &all),
        (&api_server, &host("8.8.8.8"), &all),
        (&api_server, &dns, &[53, 53, 10550]),
        (&api_server, &node, &[53, 53, 10550]),
        (&api_server, &metadata, &[53, 53, 10550]),
        (&api_server, &host("192.0.2.7"), &[53, 53, 10550]),
        (&host("192.0.2.7"), &api_server, &[6443]),
        (&node, &etcd, &[]),
    ] {
        assert_eq!(shared.open(from, to), ports, "{from:?} to {to:?}");
    }
}

#[test]
fn published_ports_are_open_to_every_address_as_far_as_the_tenants_policies_allow() {
    let red = tenant("red");
    proptest!(seeded(), |(cluster in opened_cluster(), blocks_match_pods in any::<bool>())| {
        let (mut shared, (alone, originals)) = (Shared::new(blocks_match_pods), cluster.alone(blocks_match_pods));
        let (placed, (home, selector, port)) = (shared.place(&red, &cluster), &cluster.services[0]);
        let published = if port["protocol"] == "UDP" { PORTS[2] } else { PORTS[0] };
        for ((original, copy), (namespace, labels)) in originals.iter().zip(&placed.pods).zip(&cluster.pods) {
            let is_selected = namespace == home && selector.strings().iter().all(|(key, value)| labels[key] == **value);
            for client in INSIDE.map(host) {
                let is_open = is_selected && alone.allows(&client, original, published);
                prop_assert_eq!(shared.open(&client, copy), Vec::from_iter(is_open.then_some(published.number)));
                prop_assert_eq!(shared.open(copy, &client), NONE);
            }
        }
    });
}

#[test]
fn pods_that_ask_their_nodes_resolver_reach_it_as_far_as_the_tenants_policies_allow() {
    let red = profile_of("red", "red", json!({}));
    proptest!(seeded(), |(cluster in cluster(), uses_node_dns in any::<bool>())| {
        let (mut shared, (alone, originals)) = (Shared::new(true), cluster.alone(true));
        let placed = shared.place(&red, &Cluster { uses_node_dns, ..cluster });
        let super_dns = [shared.pod("kube-system", json!({"k8s-app": "kube-dns"})), host("10.96.0.10"), host(INSIDE[0])];
        for (original, copy) in originals.iter().zip(&placed.pods) {
            for resolver in [RESOLVER, INSIDE[1], INSIDE[2]].map(host) {
                let mut dns = open(&alone, original, &resolver);
                dns.retain(|port| *port == 53 && uses_node_dns);
                prop_assert_eq!(shared.open(copy, &resolver), dns);
            }
            prop_assert!(super_dns.iter().all(|server| shared.open(copy, server).is_empty()));
        }
    });
}

#[test]
fn no_opening_lets_a_neighbour_in() {
    let [red, blue] = ["red", "blue"].map(|name| profile_of(name, name, json!({})));
    proptest!(seeded(), |(one in opened_cluster(), other in opened_cluster(), blocks_match_pods in any::<bool>())| {
        let mut shared = Shared::new(blocks_match_pods);
        let (own, foreign) = (shared.place(&red, &one), shared.place(&blue, &other));
        for pod in &own.pods {
            for other in &foreign.pods {
                prop_assert_eq!([shared.open(pod, other), shared.open(other, pod)].concat(), NONE, "{:?}", other);
            }
            // Its own egress lets an apiserver at port 53 of any address, and only our firewall tells it from a node.
            let from_api_server = shared.open(&foreign.api_server, pod);
            prop_assert!(from_api_server.iter().all(|port| *port == 53 && blocks_match_pods));
        }
    });
}

#[test]
fn an_ingress_controller_in_a_pod_reaches_the_published_port_alone() {
    let web = json!({"app": "web"});
    let services = vec![("a", web.clone(), json!({"port": "http"}))];
    let cluster = Cluster { pods: vec![("a", web), ("a", json!({}))], services, ..plain() };
    let mut shared = Shared::new(false);
    let Placed { pods, .. } = shared.place(&tenant("red"), &cluster);
    let controller = shared.pod("traefik", json!({}));
    assert_eq!([shared.open(&controller, &pods[0]), shared.open(&controller, &pods[1])], [vec![80], vec![]]);
}

#[test]
fn a_cluster_without_ipv6_gets_no_ipv6_range() {
    let red = profile_of("red", "red", json!({"network": {"allowedRanges": ["fd00::/64"]}}));
    proptest!(seeded(), |(cluster in opened_cluster())| {
        let mut shared = Shared { survey: Survey::new([node(INSIDE[0], &[])], &[], false), ..Shared::new(true) };
        shared.place(&red, &cluster);
        prop_assert!(shared.network.policies.iter().all(|(_, spec)| !spec.to_string().contains("::")));
    });
}

#[test]
fn an_imported_apiserver_is_reached_on_its_port_alone() {
    for (address, ports) in [(INSIDE[0], &[6443][..]), (INSIDE[1], &[])] {
        let mut red = tenant("red");
        (red.api_server.host, red.api_server.port, red.api_server.is_service) = (address.into(), 6443, false);
        let mut shared = Shared::new(true);
        let Placed { pods, .. } = shared.place(&red, &plain());
        assert_eq!(shared.open(&pods[0], &host(address)), ports);
        assert_eq!(shared.open(&host(address), &pods[0]), NONE);
    }
}
