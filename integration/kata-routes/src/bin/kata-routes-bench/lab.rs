//! What only the lab can show: a tenant's pod from its creation to Running, and port-forward.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use kata_routes_integration::Api;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use vc_harness::bench::{Figure, Target, median};
use vc_harness::{BUSYBOX, Cluster, DEADLINE, Namespace, Run, Tenant, lab, some_cpu};

use crate::{crowd, forwarding};

const RUNTIMES: [(Option<&str>, &str); 2] = [(None, "runc"), (Some("kata"), "Kata")];
/// Of each runtime, in each of the two phases of a mode.
const PODS: usize = 5;

pub fn run() -> Vec<Figure> {
    let (runtime, tenant) = (Runtime::new().expect("a runtime"), Tenant::shared("alpha"));
    let _crowd = fill_super_cluster(&runtime);
    let api = Api::connect(tenant.kubeconfig(), &runtime);
    let phase = |mode: &str, pods| {
        let times = start_pods(&tenant, &api, pods, mode == "enforce");
        eprintln!("  to Running under {mode}: {times:.0?} ms");
        times
    };
    // Off is in the middle, so that a drift in the machine's speed meets both.
    let before = phase("enforce", PODS);
    let off = {
        let _off = lab::reconfigure(&["--set-string", "firewall.mode=off"]);
        phase("off", 2 * PODS)
    };
    let rounds = [before, phase("enforce", PODS)].concat();
    let mut figures = Vec::from_iter(RUNTIMES.iter().enumerate().map(|(index, (_, name))| {
        let [on, off] = [&rounds, &off].map(|rounds| median(rounds.iter().map(|round| round[index])));
        Figure::new(&format!("Pod creation to Running at {}, {name}", crowd::size()), on, "ms")
            .baseline("firewall off", off)
            .target(Target::AtMostTimes(1.1))
    }));
    eprintln!("measuring port-forward");
    let forwarding::Throughput { guest, runc } = forwarding::throughput();
    let forward = Figure::new("Port-forward from a guest", guest, "MiB/s");
    figures.push(forward.baseline("from a runc pod", runc).target(Target::AtLeastTimes(0.7)));
    figures
}

fn fill_super_cluster(runtime: &Runtime) -> Vec<Namespace> {
    let cluster = Cluster::super_cluster();
    let api = Api::connect(cluster.kubeconfig(), runtime);
    let fill = |index| {
        let (namespace, team) = (cluster.fresh_namespace("crowd"), format!("team-{}", index / 10));
        let labels = json!({"metadata": {"labels": {"team": team}}});
        api.request("PATCH", &format!("/api/v1/namespaces/{}", namespace.name()), labels);
        crowd::fill(&api, index, namespace.name(), &team);
        namespace
    };
    (0..crowd::namespaces()).map(fill).collect()
}

/// One at a time, the runtimes in turn. Returns each round's times, in ms, without a first that warms up.
fn start_pods(tenant: &Tenant, api: &Api, rounds: usize, is_gated: bool) -> Vec<[f64; 2]> {
    let namespace = tenant.fresh_namespace("bench");
    let mut watch = namespace.command(&["get", "pods", "--watch", "--no-headers"]);
    let mut watch =
        watch.arg("--output=custom-columns=:.metadata.name,:.status.phase").stdout(Stdio::piped()).background();
    let (lines, (sender, changes)) =
        (BufReader::new(watch.stdout.take().expect("a pipe")).lines(), mpsc::sync_channel(64));
    thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let start = |name: String, class: Option<&str>| {
        let (path, created) = (format!("/api/v1/namespaces/{}/pods", namespace.name()), Instant::now());
        api.request("POST", &path, sleeper(&name, class));
        while !changes.recv_timeout(DEADLINE).expect("the pod to run").split_whitespace().eq([&name, "Running"]) {}
        created.elapsed().as_secs_f64() * 1000.0
    };
    let round = |number| RUNTIMES.map(|(class, _)| start(format!("{}-{number}", class.unwrap_or("runc")), class));
    let times = Vec::from_iter((0..=rounds).map(round)).split_off(1);

    let copies = Cluster::super_cluster().within(&tenant.super_namespace(namespace.name()));
    let gate = copies.field("pod/runc-1", ".spec.initContainers[*].name");
    assert_eq!(gate.contains(vc_tenancy::gate::CONTAINER), is_gated, "the lab's firewall is in another mode");
    namespace.kubectl(&["delete", "pods", "--all"]);
    times
}

fn sleeper(name: &str, class: Option<&str>) -> Value {
    let mut spec = lab::NODES[1].selector();
    spec["containers"] =
        json!([{"name": "c", "image": BUSYBOX, "command": ["sleep", "3600"], "resources": some_cpu()}]);
    (spec["runtimeClassName"], spec["terminationGracePeriodSeconds"]) = (json!(class), json!(1));
    json!({"metadata": {"name": name}, "spec": spec})
}
