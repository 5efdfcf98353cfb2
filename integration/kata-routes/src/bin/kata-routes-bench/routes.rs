//! kata-routes beside the real kube-proxy, on the same Services. Only one of the two runs at a time.

use std::thread::sleep;
use std::time::{Duration, Instant};

use kata_routes_integration::{Guest, Host, Node, Service, Site, Tenant, endpoints, resident_mebibytes};
use serde_json::json;
use vc_harness::bench::{Figure, Target, median};
use vc_harness::{Background, eventually_eq};

use crate::timing::{CHANGES, one_change, one_change_to_all, until_reached};

pub const FEW: u16 = 100;
const MANY: u16 = 10_000;
const SCANNED_GUESTS: usize = 30;
pub const GUESTS: usize = 100;
/// A scan must not fall into another measurement.
const NO_SCANS: &str = "24h";

pub fn run() -> Vec<Figure> {
    let (small, mut node) = (Tenant::create(), Node::create());
    let few = services(&small, FEW);
    let proxy_few = kube_proxy(&few);

    node.start(NO_SCANS);
    let mut guests: Vec<_> = (0..SCANNED_GUESTS).map(|_| boot(&node, &small, &few)).collect();
    let setup = median(milliseconds(&node, "setupSeconds"));
    let scan = scan_rounds(&mut node);
    eprintln!("  new guest: {setup:.1} ms, scan: {scan:.1} ms");
    node.daemon = None;
    let ours_few = kata_routes(&small, &few);

    let large = Tenant::create();
    let many = services(&large, MANY);
    let ours_many = kata_routes(&large, &many);

    eprintln!("starting {GUESTS} guests");
    node.start(NO_SCANS);
    guests.extend((SCANNED_GUESTS..GUESTS).map(|_| boot(&node, &small, &few)));
    let large_guest = boot(&node, &large, &many);
    let (hosts, service) = (Vec::from_iter(guests.iter().map(|guest| &**guest)), fan_out_service(&small));
    let fan_out = median((0..CHANGES).map(|_| one_change_to_all(&hosts, &service)));
    let node_memory = node.daemon.as_ref().map_or(f64::NAN, resident_mebibytes);
    let guest_memory = guests.iter().flat_map(|guest| &guest.daemon).map(resident_mebibytes).fold(f64::NAN, f64::max);
    eprintln!("  one change: {fan_out:.1} ms, node: {node_memory:.1} MiB, guest: {guest_memory:.1} MiB");
    drop((node, guests, large_guest));
    let proxy_many = kube_proxy(&many);

    let (time, memory) = (|name, value| Figure::new(name, value, "ms"), |name, value| Figure::new(name, value, "MiB"));
    vec![
        time("100 Services into a new guest, to acknowledgement", setup).target(Target::AtMost(30.0)),
        time("100 Services, cold", ours_few.cold).baseline("kube-proxy", proxy_few.cold),
        time("10,000 Services, cold", ours_many.cold)
            .baseline("kube-proxy", proxy_many.cold)
            .target(Target::AtMostTimes(0.2)),
        time("One endpoint change at 100 Services", ours_few.change).baseline("kube-proxy", proxy_few.change),
        time("One endpoint change at 10,000", ours_many.change)
            .baseline("kube-proxy", proxy_many.change)
            .target(Target::AtMostTimes(0.5)),
        time("One endpoint change at 10,000", ours_many.change)
            .baseline("at 100", ours_few.change)
            .target(Target::AtMostTimes(2.0)),
        time("One change to 100 guests", fan_out).target(Target::AtMost(250.0)),
        time("A drift scan of 30 guests", scan).target(Target::AtMost(30.0)),
        memory("Guest daemon at 100 Services", guest_memory)
            .baseline("kube-proxy", proxy_few.memory)
            .target(Target::AtMost(8.0)),
        memory("Node daemon at 10,000 Services, 100 guests", node_memory)
            .baseline("kube-proxy", proxy_many.memory)
            .target(Target::AtMost(100.0)),
    ]
}

/// Each has one port and five endpoints of its own. Returns the last, which is the one that traffic is sent to.
pub fn services(tenant: &Tenant, count: u16) -> Service {
    eprintln!("creating {count} Services");
    let spec = json!({"ports": [{"port": 80}]});
    let each = |index| (format!("s{index:05}"), spec.clone(), endpoints(5 * index + 1..=5 * index + 5));
    tenant.services((0..count).map(each)).pop().expect("a Service")
}

pub fn fan_out_service(tenant: &Tenant) -> Service {
    tenant.service("fan-out", json!({"ports": [{"port": 80}]}), endpoints([1]))
}

/// The daemon is listening before the node looks for it, as it is in a guest that has booted.
fn boot(node: &Node, tenant: &Tenant, service: &Service) -> Guest {
    let guest = ready_guest(node, tenant);
    until_reached(&guest, service, Instant::now(), None);
    guest
}

fn ready_guest(node: &Node, tenant: &Tenant) -> Guest {
    let mut guest = Guest::sandbox(node);
    guest.start_daemon("ca.crt");
    while !guest.sandbox.folder.join(stand_in_shim::GUEST_SOCKET).exists() {
        sleep(Duration::from_millis(5));
    }
    guest.schedule(node, tenant, "kata");
    guest
}

/// One of the times that the daemon reports, for each of the first guests.
fn milliseconds(node: &Node, field: &str) -> Vec<f64> {
    let read = || node.status().iter().filter_map(|guest| Some(guest[field].as_f64()? * 1000.0)).collect::<Vec<_>>();
    eventually_eq("every guest's time", SCANNED_GUESTS, || read().len());
    read()
}

/// All guests' scans are due at the same moment, so a round lasts until the slowest has answered.
fn scan_rounds(node: &mut Node) -> f64 {
    node.start("500ms");
    median((0..9).map(|_| {
        sleep(Duration::from_millis(700));
        milliseconds(node, "scanSeconds").into_iter().fold(f64::NAN, f64::max)
    }))
}

pub struct Outcome {
    /// From the start of the process to the first connection.
    cold: f64,
    pub change: f64,
    memory: f64,
}

fn measure(host: &Host, service: &Service, start: impl FnOnce() -> Background) -> Outcome {
    let started = Instant::now();
    let process = start();
    let cold = until_reached(host, service, started, None);
    eprintln!("  cold: {cold:.0} ms");
    let change = one_change(host, service);
    eprintln!("  one change: {change:.1} ms");
    Outcome { cold, change, memory: resident_mebibytes(&process) }
}

fn kata_routes(tenant: &Tenant, service: &Service) -> Outcome {
    eprintln!("measuring kata-routes");
    let mut node = Node::create();
    let guest = ready_guest(&node, tenant);
    measure(&guest, service, || {
        node.start(NO_SCANS);
        node.daemon.take().expect("it has started")
    })
}

pub fn kube_proxy(service: &Service) -> Outcome {
    eprintln!("measuring kube-proxy");
    let (node, host) = (Node::create(), Host::create());
    host.network.shell("ip route add default via 10.201.0.1");
    let status = json!({"status": {"addresses": [{"type": "InternalIP", "address": host.address}]}});
    Site::get().request("PATCH", &format!("/api/v1/nodes/{}/status", node.name), status);
    measure(&host, service, || node.kube_proxy(&host.network))
}
