//! The compiler against the evaluator that judges the syncer, in clusters that change one object at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kata_routes_table::{Key, Protocol};
use policy_oracle::{Host, Network, Port};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::{Value, from_value, json};
use vc_tenancy::keys;

use super::{Cluster, Direction, Groups, Pod, Rights};

/// Each with its tenant.
const NAMESPACES: [(&str, Option<&str>); 4] =
    [("a", Some("red")), ("b", Some("red")), ("c", Some("blue")), ("d", None)];
const PODS: u8 = 6;
const RANGES: [&str; 9] = [
    "0.0.0.0/0",
    "::/0",
    "10.0.0.0/8",
    "10.0.0.0/30",
    "10.0.0.2/31",
    "10.0.0.5/32",
    "128.0.0.0/1",
    "fd00::/126",
    "fd00::1/128",
];
const OUTSIDE: [&str; 4] = ["0.0.0.0", "10.0.0.6", "255.255.255.255", "2001:db8::1"];
const PORTS: [(Protocol, &str, u16); 5] = [
    (Protocol::Tcp, "TCP", 80),
    (Protocol::Tcp, "TCP", 81),
    (Protocol::Udp, "UDP", 80),
    (Protocol::Sctp, "SCTP", 81),
    (Protocol::Tcp, "TCP", 65_535),
];

#[derive(Clone, Debug)]
enum Event {
    Namespace(usize, Value),
    /// Its labels, and the number of the TCP port that it calls `http`.
    Pod(u8, Option<(Value, u16)>),
    Policy(usize, u8, Option<Value>),
}

fn labels() -> impl Strategy<Value = Value> {
    btree_map(select(&["app", "tier"]), select(&["x", "y"]), 0..3).prop_map(|labels| json!(labels))
}

fn selector() -> impl Strategy<Value = Value> {
    let operator = select(&["In", "NotIn", "Exists", "DoesNotExist"]);
    let expression = (select(&["app", "tier"]), operator, subsequence(&["x", "y"], 1..=2))
        .prop_map(|(key, operator, values)| json!({"key": key, "operator": operator, "values": values}));
    prop_oneof![
        Just(json!({})),
        labels().prop_map(|labels| json!({"matchLabels": labels})),
        vec(expression, 1..3).prop_map(|all| json!({"matchExpressions": all})),
    ]
}

fn rules(peers: &'static str) -> impl Strategy<Value = Value> {
    let peer = prop_oneof![
        selector().prop_map(|pods| json!({"podSelector": pods})),
        (selector(), proptest::option::of(selector()))
            .prop_map(|it| json!({"namespaceSelector": it.0, "podSelector": it.1})),
        (select(&RANGES), subsequence(&RANGES[2..], 0..4))
            .prop_map(|it| json!({"ipBlock": {"cidr": it.0, "except": it.1}})),
    ];
    let ports = vec![
        json!({"port": 80}),
        json!({"port": "http"}),
        json!({"port": "http", "protocol": "UDP"}),
        json!({"protocol": "UDP"}),
        json!({"port": 81, "endPort": 65_535}),
        json!({"protocol": "SCTP", "port": 80, "endPort": 81}),
    ];
    let rule = (vec(peer, 0..4), subsequence(ports, 0..3)).prop_map(move |it| json!({peers: it.0, "ports": it.1}));
    vec(rule, 0..3).prop_map(Value::from)
}

fn event() -> impl Strategy<Value = Event> {
    let spec = (selector(), subsequence(&["Ingress", "Egress"], 1..=2), rules("from"), rules("to"))
        .prop_map(|it| json!({"podSelector": it.0, "policyTypes": it.1, "ingress": it.2, "egress": it.3}));
    prop_oneof![
        1 => (0..NAMESPACES.len(), labels()).prop_map(|(index, labels)| Event::Namespace(index, labels)),
        3 => (0..PODS, proptest::option::weighted(0.9, (labels(), 80..82_u16))).prop_map(|it| Event::Pod(it.0, it.1)),
        2 => (0..3_usize, 0..2_u8, proptest::option::weighted(0.9, spec)).prop_map(|it| Event::Policy(it.0, it.1, it.2)),
    ]
}

fn home_of(pod: u8) -> (&'static str, Option<&'static str>) {
    NAMESPACES[usize::from(pod) % NAMESPACES.len()]
}

fn addresses_of(pod: u8) -> [IpAddr; 2] {
    [[10, 0, 0, pod].into(), [0xfd00, 0, 0, 0, 0, 0, 0, pod.into()].into()]
}

fn set_namespace(cluster: &mut Cluster, (name, tenant): (&str, Option<&str>), labels: &Value) {
    let annotations = tenant.map(|uid| json!({keys::VC_UID: uid}));
    let metadata: ObjectMeta = from_value(json!({"labels": labels, "annotations": annotations})).unwrap();
    cluster.set_namespace(name.into(), Some(metadata.into()));
}

fn set_policy(cluster: &mut Cluster, key: Key, spec: Option<&Value>) {
    let object = spec.map(|spec| json!({"metadata": {"namespace": *key.namespace}, "spec": spec}));
    cluster.set_policy(key, object.map(|object| from_value::<NetworkPolicy>(object).unwrap().into()));
}

fn pod(addresses: &[IpAddr], metadata: Value, spec: Value) -> Pod {
    let status = json!({"podIPs": Vec::from_iter(addresses.iter().map(|ip| json!({"ip": ip})))});
    Pod::read(from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap(), "")
}

/// The same objects, as the compiler has them and as the evaluator does.
#[derive(Default)]
struct World {
    cluster: Cluster,
    namespaces: BTreeMap<String, Value>,
    pods: BTreeMap<u8, (Value, u16)>,
    policies: BTreeMap<Key, Value>,
}

impl World {
    fn new() -> Self {
        let mut world = Self::default();
        (0..NAMESPACES.len()).for_each(|index| world.apply(Event::Namespace(index, json!({}))));
        world
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Namespace(index, labels) => {
                set_namespace(&mut self.cluster, NAMESPACES[index], &labels);
                self.namespaces.insert(NAMESPACES[index].0.to_owned(), labels);
            }
            Event::Pod(number, details) => {
                let read = details.as_ref().map(|(labels, http)| {
                    let spec = json!({"containers": [{"ports": [{"name": "http", "containerPort": http}]}]});
                    pod(&addresses_of(number), json!({"labels": labels}), spec)
                });
                self.cluster.set_pod(Key::new(home_of(number).0, &number.to_string()), read);
                self.pods.remove(&number);
                self.pods.extend(details.map(|details| (number, details)));
            }
            Event::Policy(index, number, spec) => {
                let key = Key::new(NAMESPACES[index].0, &number.to_string());
                set_policy(&mut self.cluster, key.clone(), spec.as_ref());
                self.policies.remove(&key);
                self.policies.extend(spec.map(|spec| (key, spec)));
            }
        }
    }

    /// Each with its tenant, and its port `http`.
    fn hosts(&self) -> Vec<(Host, Option<&'static str>, Option<u16>)> {
        let outside = OUTSIDE.map(|address| (Host { address: address.parse().unwrap(), pod: None }, None, None));
        let pods = self.pods.iter().flat_map(|(number, (labels, http))| {
            let (namespace, tenant) = home_of(*number);
            let host = |address| Host { address, pod: Some((namespace.to_owned(), labels.clone())) };
            addresses_of(*number).map(|address| (host(address), tenant, Some(*http)))
        });
        pods.chain(outside).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn connections_are_judged_as_the_evaluator_does(events in vec(event(), 8..24)) {
        let mut world = World::new();
        events.into_iter().for_each(|event| world.apply(event));
        let policies = world.policies.iter().map(|(key, spec)| (key.namespace.to_string(), spec.clone())).collect();
        let mut network = Network { namespaces: world.namespaces.clone(), policies, blocks_match_pods: false };
        let hosts = world.hosts();
        for (from, from_tenant, _) in &hosts {
            let others = hosts.iter().filter(|(to, ..)| to.address != from.address);
            for (to, to_tenant, http) in others.filter(|(to, ..)| to.address.is_ipv4() == from.address.is_ipv4()) {
                network.blocks_match_pods = from_tenant == to_tenant;
                for (protocol, word, number) in PORTS {
                    let name = if *http == Some(number) && protocol == Protocol::Tcp { "http" } else { "" };
                    let judged = world.cluster.judge(from.address, SocketAddr::new(to.address, number), protocol);
                    let expected = network.allows(from, to, Port { protocol: word, number, name });
                    prop_assert_eq!(judged.is_ok(), expected, "{:?} to {:?} {}/{}", from, to, number, word);
                }
            }
        }
    }

    #[test]
    fn a_groups_deltas_add_up_to_its_members(events in vec(event(), 8..40)) {
        let (mut world, mut groups, mut held) = (World::new(), Groups::default(), BTreeMap::new());
        for event in events {
            world.apply(event);
            let (changes, cluster) = (mem::take(&mut world.cluster.changes), &world.cluster);
            for (name, delta) in groups.update(cluster, &changes.addresses) {
                let (_, members): &mut (_, BTreeSet<_>) = held.get_mut(&name).unwrap();
                prop_assert!(delta.left.iter().all(|it| members.remove(it)) && delta.joined.iter().all(|it| members.insert(*it)));
            }
            for rights in cluster.local_pods().filter_map(|(key, pod)| Rights::of(cluster, key, pod)) {
                for group in Direction::BOTH.into_iter().flat_map(|direction| rights.groups(direction)) {
                    groups.follow(cluster, group);
                    held.entry(group.name.clone()).or_insert_with(|| (group.clone(), groups.members(group).collect()));
                }
            }
            for (group, members) in held.values() {
                prop_assert_eq!(members, &cluster.addresses().flat_map(|it| group.members_at(cluster, it)).collect());
            }
        }
    }
}

/// A server that lets in its own namespace.
fn server_in_a() -> (Cluster, SocketAddr) {
    let mut cluster = World::new().cluster;
    let spec = json!({"policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": {}}]}]});
    set_policy(&mut cluster, Key::new("a", "own"), Some(&spec));
    cluster.set_pod(Key::new("a", "server"), Some(pod(&addresses_of(1), json!({}), json!({}))));
    (cluster, SocketAddr::new(addresses_of(1)[0], 80))
}

#[test]
fn an_address_that_two_pods_show_has_the_later_ones_rights() {
    let ((mut cluster, server), addresses) = (server_in_a(), addresses_of(2));
    let mut is_allowed_with = |namespace: &str, second: u8| {
        let made = json!({"creationTimestamp": format!("2026-01-01T00:00:0{second}Z")});
        cluster.set_pod(Key::new(namespace, "client"), Some(pod(&addresses, made, json!({}))));
        cluster.judge(addresses[0], server, Protocol::Tcp).is_ok()
    };
    let verdicts =
        [("a", 1), ("c", 2), ("a", 2), ("a", 3)].map(|(namespace, second)| is_allowed_with(namespace, second));
    assert_eq!(verdicts, [true, false, false, true]);
}

#[test]
fn rules_past_the_limit_allow_nothing_and_are_reported() {
    let (mut cluster, server) = server_in_a();
    let rules = Vec::from_iter((1..=1100).map(|port| json!({"ports": [{"port": port}]})));
    set_policy(&mut cluster, Key::new("a", "own"), Some(&json!({"policyTypes": ["Ingress"], "ingress": rules})));
    let is_open = |port| cluster.judge([8, 8, 8, 8].into(), SocketAddr::new(server.ip(), port), Protocol::Tcp).is_ok();
    assert_eq!([1000, 1001].map(is_open), [true, false]);
    let (key, pod) = cluster.pod_at(server.ip()).unwrap();
    let complaint = Rights::of(&cluster, key, pod).unwrap().fit(&cluster, &mut Groups::default());
    assert!(complaint.unwrap().contains("more than 1000 rules"));
}
