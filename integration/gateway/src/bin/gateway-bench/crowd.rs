//! Fifty sleeping tenants: what they cost, and how they wake when all are called at once.

use std::thread::{self, sleep};
use std::time::Duration;

use gateway_integration::{behind_the_gateway, pods_of};
use manager_integration::{Trial, container, throughout};
use serde_json::json;
use vc_harness::bench::{Figure, Table, Target, median};
use vc_harness::{Cluster, DEADLINE, Process, Run, SYSTEM_NAMESPACE, eventually_within, lab};

use crate::seconds;

const TENANTS: usize = 50;
const CREATED_AT_ONCE: usize = 3;
const DAEMONS: [&str; 5] = ["vc-manager", "vc-syncer", "vc-gateway", "vn-agent", "kata-routes"];

pub fn measure(table: &mut Table) {
    let neighbour = behind_the_gateway("running", json!({}));
    // The lab's nodes have room for fifty control planes only at a lower request.
    let version = neighbour.cluster_version(|spec| {
        for component in ["etcd", "apiServer", "controllerManager"] {
            container(spec, component)["resources"]["requests"]["cpu"] = json!("15m");
        }
    });
    let create = |number| {
        let trial = behind_the_gateway(&format!("crowd-{number}"), json!({"clusterVersionName": version}));
        trial.vc("sleep", &[]).succeeds();
        trial
    };
    let before = fresh_memory();
    let crowd: Vec<Trial> = thread::scope(|scope| {
        let share =
            |first| scope.spawn(move || (first..TENANTS).step_by(CREATED_AT_ONCE).map(create).collect::<Vec<_>>());
        let threads: Vec<_> = (0..CREATED_AT_ONCE).map(share).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("the tenants start")).collect()
    });
    let each = (fresh_memory() - before) / TENANTS as f64 / 1024.0;
    table.add(Figure::new("A sleeping tenant, over all daemons", each, "KiB").target(Target::AtMost(50.0)));
    let pods = crowd.iter().map(|trial| pods_of(trial).split_whitespace().count()).sum::<usize>();
    table.add(Figure::new("  its pods", pods as f64, "pods").target(Target::AtMost(0.0)));

    let probe = || seconds(|| drop(neighbour.tenant().kubectl(&["get", "configmaps"])));
    let quiet = median(throughout(|| sleep(Duration::from_secs(5)), probe));
    let (mut calls, mut last) = (Vec::new(), 0.0);
    let during = throughout(|| last = seconds(|| calls = call_all(&crowd)), probe);
    table.add(Figure::new("Fifty called at once: until the last answer", last, "s"));
    table.add(Figure::new(
        "  answered at their first kubectl",
        calls.iter().filter(|it| **it == 1).count() as f64,
        "tenants",
    ));
    table.add(
        Figure::new("  a running tenant's kubectl meanwhile, median", median(during.clone()), "s")
            .baseline("before", quiet),
    );
    table.add(Figure::new("  and the slowest", during.into_iter().fold(0.0, f64::max), "s"));
}

/// How many times each needed `kubectl get pods`.
fn call_all(crowd: &[Trial]) -> Vec<usize> {
    let call = |trial: &Trial| {
        let mut calls = 0;
        eventually_within(5 * DEADLINE, "an answer", || {
            calls += 1;
            trial.tenant().try_kubectl(&["get", "pods"])
        });
        calls
    };
    thread::scope(|scope| {
        let threads: Vec<_> = crowd.iter().map(|trial| scope.spawn(move || call(trial))).collect();
        threads.into_iter().map(|thread| thread.join().expect("every tenant wakes")).collect()
    })
}

/// Of new processes, which hold nothing from when the tenants were awake. The daemons of one node count, and one gateway.
fn fresh_memory() -> f64 {
    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    system.kubectl(&["delete", "pods", "--all", "--timeout=180s"]);
    lab::command(&["wait"]).succeeds();
    sleep(Duration::from_secs(30));
    let of_daemon = |name| {
        let processes = Process::all().into_iter().filter(|process| process.program() == name);
        processes.map(|process| process.memory("RssAnon")).fold(0.0, f64::max)
    };
    let each = DAEMONS.map(of_daemon);
    eprintln!("gateway-bench: {DAEMONS:?} have {:?} KiB", each.map(|bytes| bytes / 1024.0));
    each.into_iter().sum()
}
