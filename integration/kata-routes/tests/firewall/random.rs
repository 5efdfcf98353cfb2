//! Seeded random policies and labels, with real packets between all pairs of hosts, against the oracle.

use std::net::IpAddr;
use std::ops::Range;

use ipnet::IpNet;
use kata_routes_integration::{Pod, Tenant, Wiring};
use policy_oracle::{Host, Network, Port};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::probe::{Probe, check, check_eventually, probes_via};
use crate::scene::{Outsider, Peer, Scene, tenant};
use crate::station::{PORTS, Protocol, Station};

const KEYS: [&str; 2] = ["app", "tier"];
const VALUES: [&str; 2] = ["a", "b"];
const PROTOCOLS: [(Protocol, &str); 3] = [(Protocol::Tcp, "TCP"), (Protocol::Udp, "UDP"), (Protocol::Sctp, "SCTP")];
const PORT_NAMES: [&str; 3] = ["web", "dns", "signals"];

#[test]
fn random_policies_let_through_what_the_oracle_does() {
    compare_with_oracle(0..8);
}

#[test]
#[ignore = "slow: a hundred policy sets, with 1,300 flows each"]
fn many_more_random_policies_let_through_what_the_oracle_does() {
    compare_with_oracle(100..200);
}

struct Member {
    peer: Peer,
    /// An index into the namespaces.
    home: usize,
    /// The protocol and number of each of [`PORT_NAMES`].
    ports: [(&'static str, u16); 3],
}

fn compare_with_oracle(seeds: Range<u64>) {
    let (scenes, outsider, first) = ([Scene::new("enforce"), Scene::new("enforce")], Outsider::create(), tenant());
    let second_namespace = first.with_namespace("back");
    second_namespace.waive_boundary();
    let namespaces = [first, second_namespace, tenant(), Tenant::nobody()];
    let places = [
        (0, 0, Wiring::Routed),
        (0, 0, Wiring::Tcfilter),
        (1, 0, Wiring::Macvlan),
        (1, 1, Wiring::Routed),
        (1, 1, Wiring::Tcfilter),
        (0, 2, Wiring::Routed),
        (1, 2, Wiring::Tcfilter),
        (0, 3, Wiring::Routed),
    ];
    let start = |(index, (node, home, wiring)): (usize, (usize, usize, Wiring))| {
        start_member(&scenes[node], wiring, &namespaces, home, index)
    };
    let members: Vec<_> = places.into_iter().enumerate().map(start).collect();
    let stations: Vec<&Station> = members.iter().map(|member| &*member.peer).chain([&*outsider]).collect();
    let addresses: Vec<_> = stations.iter().flat_map(|station| station.addresses).collect();
    let mut all = Vec::new();
    for (from, to) in (0..stations.len()).flat_map(|from| (0..stations.len()).map(move |to| (from, to))) {
        let each_port = PORTS.map(|port| probes_via(stations[from], stations[to], &stations[to].addresses, port));
        all.extend(each_port.into_iter().flatten().filter(|_| from != to).map(|probe| (from, to, probe)));
    }
    check_eventually("the rig's network", &Vec::from_iter(all.iter().map(|(.., probe)| *probe)), &[]);

    let mut refusals = 0;
    for seed in seeds.clone() {
        let mut dice = Dice::new(seed, addresses.clone());
        let labels = Vec::from_iter(members.iter().map(|member| dice.relabel(&member.peer.pod)));
        let mut network = dice.rewrite(&namespaces);
        scenes.iter().for_each(Scene::settle);

        let (mut allowed, mut refused) = (Vec::new(), Vec::new());
        for (from, to, probe) in &all {
            let home = |index: usize| members.get(index).map(|member| &namespaces[member.home]);
            let host = |index: usize| Host {
                address: stations[index].address_like(probe.address.ip()),
                pod: home(index).map(|home| (home.namespace.clone(), labels[index].clone())),
            };
            network.blocks_match_pods = home(*from).map(|it| &it.name) == home(*to).map(|it| &it.name);
            let is_allowed = network.allows(&host(*from), &host(*to), port(probe, members.get(*to)));
            if is_allowed { &mut allowed } else { &mut refused }.push(*probe);
        }
        refusals += refused.len();
        let pods = members.iter().zip(&labels).map(|(Member { peer, ports, .. }, labels)| {
            json!([peer.name, peer.pod.namespace, peer.addresses, labels, ports])
        });
        let world =
            json!({"namespaces": network.namespaces, "pods": Value::from_iter(pods), "policies": network.policies});
        check(&format!("seed {seed}, {world}"), &allowed, &refused);
    }
    let total = all.len() * seeds.count();
    assert!((total / 10..total * 9 / 10).contains(&refusals), "{refusals} refusals of {total} are too one-sided");
}

/// A name stands for another number or protocol in each pod.
fn start_member(scene: &Scene, wiring: Wiring, namespaces: &[Tenant], home: usize, index: usize) -> Member {
    let ports = [0, 1, 2].map(|name| (PROTOCOLS[(name + index / 5) % 3].1, PORTS[(name + index) % 3]));
    let declare = |(name, (protocol, number))| json!({"name": name, "protocol": protocol, "containerPort": number});
    let mut pod = Pod::wire(&scene.node, wiring);
    pod.create(&namespaces[home], json!({}), PORT_NAMES.into_iter().zip(ports).map(declare).collect());
    pod.report_addresses();
    if !namespaces[home].name.is_empty() {
        pod.pass_gate(pod.gate());
    }
    Member { peer: pod.into(), home, ports }
}

fn port(probe: &Probe, receiver: Option<&Member>) -> Port {
    let protocol = PROTOCOLS.into_iter().find(|(it, _)| *it == probe.protocol).unwrap().1;
    let number = probe.address.port();
    let name = receiver.and_then(|member| member.ports.iter().position(|it| *it == (protocol, number)));
    Port { protocol, number, name: name.map_or("", |index| PORT_NAMES[index]) }
}

struct Dice {
    runner: TestRunner,
    addresses: Vec<IpAddr>,
}

impl Dice {
    fn new(seed: u64, addresses: Vec<IpAddr>) -> Self {
        Self { runner: TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() }), addresses }
    }

    fn below(&mut self, limit: usize) -> usize {
        (0..limit).new_tree(&mut self.runner).unwrap().current()
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn several(&mut self, counts: &[usize], mut make: impl FnMut(&mut Self) -> Value) -> Value {
        (0..self.pick(counts)).map(|_| make(self)).collect()
    }

    /// As a merge patch.
    fn labels(&mut self) -> Value {
        KEYS.into_iter().map(|key| (key, self.pick(&[Some(VALUES[0]), Some(VALUES[1]), None]))).collect()
    }

    fn relabel(&mut self, pod: &Pod) -> Value {
        let labels = self.labels();
        pod.relabel(labels.clone());
        labels
    }

    /// Gives each namespace new labels, and each tenant's new policies.
    fn rewrite(&mut self, namespaces: &[Tenant]) -> Network {
        let mut network = Network { namespaces: [].into(), policies: Vec::new(), blocks_match_pods: false };
        for home in namespaces {
            network.namespaces.insert(home.namespace.clone(), home.relabel(self.labels()));
            if home.name.is_empty() {
                continue;
            }
            // Otherwise all three are rewritten in place.
            let is_afresh = self.below(3) == 0;
            if is_afresh {
                home.delete_policies();
            }
            for index in 0..if is_afresh { self.below(3) } else { 3 } {
                network.policies.push((home.namespace.clone(), home.policy(&format!("p{index}"), self.policy())));
            }
        }
        network
    }

    fn policy(&mut self) -> Value {
        let types = self.pick(&[&["Ingress"][..], &["Egress"], &["Ingress", "Egress"]]);
        let [ingress, egress] = ["from", "to"].map(|peers| {
            self.several(&[0, 1, 2, 2, 3], |dice| {
                json!({peers: dice.several(&[0, 1, 2, 3], Self::peer), "ports": dice.several(&[0, 1, 2, 3], Self::ports)})
            })
        });
        json!({"podSelector": self.selector(), "policyTypes": types, "ingress": ingress, "egress": egress})
    }

    fn selector(&mut self) -> Value {
        let (key, value) = (self.pick(&KEYS), self.pick(&VALUES));
        match self.pick(&["all", "all", "label", "In", "NotIn", "Exists", "DoesNotExist"]) {
            "all" => json!({}),
            "label" => json!({"matchLabels": {key: value}}),
            operator if operator.ends_with("In") => {
                json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]})
            }
            operator => json!({"matchExpressions": [{"key": key, "operator": operator}]}),
        }
    }

    fn peer(&mut self) -> Value {
        match self.below(5) {
            0 => json!({"podSelector": self.selector()}),
            1 => json!({"namespaceSelector": self.selector()}),
            2 => json!({"namespaceSelector": self.selector(), "podSelector": self.selector()}),
            _ => self.block(),
        }
    }

    fn block(&mut self) -> Value {
        let addresses = self.addresses.clone();
        let address = self.pick(&addresses);
        let lengths = if address.is_ipv4() { [0, 8, 16, 32] } else { [0, 16, 64, 128] };
        let around = |address, size: usize| IpNet::new(address, lengths[size]).unwrap().trunc();
        let size = self.below(4);
        let cidr = around(address, size);
        let within = Vec::from_iter(addresses.into_iter().filter(|it| cidr.contains(it)));
        let except = self.several(if size == 3 { &[0] } else { &[0, 1, 2] }, |dice| {
            json!(around(dice.pick(&within), dice.pick(&[2, 3, 3]).max(size + 1)))
        });
        json!({"ipBlock": {"cidr": cidr, "except": except}})
    }

    fn ports(&mut self) -> Value {
        let protocol = self.pick(&PROTOCOLS).1;
        match self.below(5) {
            0 => json!({ "protocol": protocol }),
            1 => json!({"protocol": protocol, "port": self.pick(&PORTS)}),
            2 => {
                let (first, last) = self.pick(&[(1, 8080), (8080, 8081), (8081, 9089), (8082, 9090), (8081, 65535)]);
                json!({"protocol": protocol, "port": first, "endPort": last})
            }
            _ => json!({"protocol": protocol, "port": self.pick(&PORT_NAMES)}),
        }
    }
}
