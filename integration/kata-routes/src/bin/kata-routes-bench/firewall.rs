//! What the firewall costs in a large cluster, on a runc pod's veth and on Kata's `tcfilter`.

use std::thread::sleep;
use std::time::Instant;

use kata_routes_integration::{Host, Node, Pod, Service, Site, Tenant, Wiring, resident_mebibytes};
use serde_json::json;
use vc_harness::bench::{Figure, Target, median};

use crate::routes::{FEW, GUESTS, fan_out_service, kube_proxy, services};
use crate::timing::{CHANGES, REST, in_turns, one_change_to_all, until_reached};
use crate::{crowd, traffic};

const WIRINGS: [(Wiring, &str); 2] = [(Wiring::Routed, "runc"), (Wiring::Tcfilter, "Kata")];
const NAMESPACES_OF_A_TENANT: u16 = 10;
const ROUNDS: usize = 9;
/// Each is a revocation and a grant.
const TOGGLES: usize = 6;

pub fn run() -> Vec<Figure> {
    let tenant = Tenant::create();
    let service = services(&tenant, FEW);
    let proxy = kube_proxy(&service).change;

    let (mut on, size) = (Node::with_network(), crowd::size());
    fill(0, &tenant);
    on.start_firewall("enforce");
    let pairs = WIRINGS.map(|(wiring, _)| Pair::start(&on, wiring, &tenant));
    let small = pairs.each_ref().map(Pair::changes);
    grow(&tenant);
    let large = pairs.each_ref().map(Pair::changes);

    let mut figures = Vec::from_iter(WIRINGS.iter().zip(&pairs).flat_map(|((_, name), pair)| traffic(name, pair)));
    for (((_, runtime), small), large) in WIRINGS.iter().zip(small).zip(large) {
        for ((kind, small), large) in ["label", "policy"].iter().zip(small).zip(large) {
            let figure = Figure::new(&format!("A {kind} change at {size}, {runtime}"), large, "ms");
            figures.push(figure.clone().baseline("at 100 pods", small).target(Target::AtMostTimes(2.0)));
            figures.push(figure.baseline("kube-proxy at 100 Services", proxy).target(Target::AtMostTimes(0.5)));
        }
    }
    for mut pod in pairs.into_iter().flat_map(|pair| [pair.client, pair.server]) {
        pod.remove_sandbox();
        pod.delete();
    }
    figures.extend(many_guests(&on, &tenant, &service));
    figures
}

fn fill(index: u16, namespace: &Tenant) {
    namespace.relabel(json!({"team": namespace.name}));
    crowd::fill(&Site::get().api, index, &namespace.namespace, &namespace.name);
}

/// The first tenant, whose pods are measured, grows as large as the others.
fn grow(first: &Tenant) {
    let mut latest = None;
    for index in 1..crowd::namespaces() {
        if index.is_multiple_of(NAMESPACES_OF_A_TENANT) {
            fill(index, latest.insert(Tenant::create()));
        } else {
            fill(index, &latest.as_ref().unwrap_or(first).with_namespace(&format!("n{index}")));
        }
    }
}

/// The server admits the client by a policy of its own, and is under an app's policy too.
struct Pair<'a> {
    client: Pod,
    server: Pod,
    tenant: &'a Tenant,
}

impl<'a> Pair<'a> {
    fn start(node: &Node, wiring: Wiring, tenant: &'a Tenant) -> Self {
        let server = Pod::start(node, wiring, tenant, json!({"app": "app-0", "isolated": "true"}));
        let pair = Self { client: Pod::start(node, wiring, tenant, json!({"app": "app-3"})), server, tenant };
        pair.server.relabel(json!({"serves": pair.client.name}));
        traffic::until_enforced(&pair.client, &pair.server, true, || {
            pair.set_label(true);
            pair.set_policy(true);
        });
        pair
    }

    fn set_label(&self, is_granted: bool) {
        self.client.relabel(json!({"pass": is_granted.then_some(&self.server.name)}));
    }

    fn set_policy(&self, is_granted: bool) {
        let pass = if is_granted { &self.server.name } else { "none" };
        let rule = json!({"from": [{"podSelector": {"matchLabels": {"pass": pass}}}]});
        let spec = json!({"podSelector": {"matchLabels": {"serves": self.client.name}}, "ingress": [rule]});
        self.tenant.policy(&self.server.name, spec);
    }

    /// The times of a label's change and of a policy's.
    fn changes(&self) -> [f64; 2] {
        let times = [Self::set_label as fn(&Self, bool), Self::set_policy].map(|set| {
            median([false, true].repeat(TOGGLES).into_iter().map(|is_granted| {
                sleep(REST / 2);
                traffic::until_enforced(&self.client, &self.server, is_granted, || set(self, is_granted))
            }))
        });
        eprintln!("  {:?}: a label and a policy change: {times:.1?} ms", self.client.wiring);
        times
    }
}

/// The baseline is a like pair on another node, whose firewall is off.
fn traffic(runtime: &str, guarded: &Pair) -> [Figure; 2] {
    let mut off = Node::with_network();
    off.start_firewall("off");
    let bare = Pair::start(&off, guarded.client.wiring, guarded.tenant);
    let compare = |what: &str, unit: &str, measure: fn(&Host, &Host) -> f64| {
        let [with, without] = in_turns(ROUNDS, [guarded, &bare], |pair| measure(&pair.client, &pair.server));
        eprintln!("  {what}, {runtime}: {with:.0} {unit}, and {without:.0} with the firewall off");
        let figure = Figure::new(&format!("{what}, {runtime}"), with, unit);
        figure.baseline("firewall off", without).target(Target::AtLeastTimes(0.9))
    };
    [compare("Throughput", "MiB/s", traffic::throughput), compare("New connections", "a second", traffic::connections)]
}

/// The lone guest is of another tenant, with as many Services.
fn many_guests(node: &Node, tenant: &Tenant, service: &Service) -> [Figure; 2] {
    let other = Tenant::create();
    other.waive_boundary();
    let other_service = services(&other, FEW);
    eprintln!("starting {GUESTS} guests");
    let boot = |tenant, service, number: usize| {
        let guest = Pod::start(node, Wiring::Tcfilter, tenant, json!({"app": format!("app-{}", number % 7)}));
        until_reached(&guest, service, Instant::now(), None);
        guest
    };
    let (guests, lone) =
        (Vec::from_iter((0..GUESTS).map(|it| boot(tenant, service, it))), boot(&other, &other_service, 0));
    let all = (Vec::from_iter(guests.iter().map(|guest| &**guest)), fan_out_service(tenant));
    let one = (vec![&*lone], fan_out_service(&other));
    let [to_all, to_one] = in_turns(CHANGES, [all, one], |(guests, service)| one_change_to_all(guests, service));
    let memory = node.daemon.as_ref().map_or(f64::NAN, resident_mebibytes);
    [
        Figure::new(&format!("One endpoint change to {GUESTS} guests"), to_all, "ms")
            .baseline("to one", to_one)
            .target(Target::AtMostTimes(4.0)),
        Figure::new(&format!("Node daemon at {}, {GUESTS} guests", crowd::size()), memory, "MiB")
            .target(Target::AtMost(100.0)),
    ]
}
