//! Fifty sleeping tenants: what they cost, and how they wake when all are called at once.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use gateway_integration::{behind_the_gateway, pods_of};
use manager_integration::{Trial, container, throughout};
use serde_json::json;
use vc_harness::bench::{Figure, Table, Target, median};
use vc_harness::{Cluster, Process, Run, SYSTEM_NAMESPACE, lab};

use crate::seconds;

const TENANTS: usize = 50;
const CREATED_AT_ONCE: usize = 3;
/// The manager's allocator gives memory back only while it is used, and a running tenant gets a pass each minute.
const SETTLING: Duration = Duration::from_secs(90);
const PATIENCE: Duration = Duration::from_mins(15);
const PAUSE: Duration = Duration::from_secs(1);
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
        // Each falls asleep again after its call, since two cores can't keep fifty control planes idling.
        let spec = json!({"clusterVersionName": version, "sleep": {"after": "1m"}});
        let trial = behind_the_gateway(&format!("crowd-{number}"), spec);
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
    let after = fresh_memory();
    let each: Vec<f64> = after.iter().zip(before).map(|(after, before)| (after - before) / TENANTS as f64).collect();
    let all = Figure::new("A sleeping tenant, over all daemons", each.iter().sum(), "KiB");
    table.add(all.target(Target::AtMost(50.0)));
    for (daemon, kibibytes) in DAEMONS.iter().zip(each) {
        table.add(Figure::new(&format!("  {daemon}"), kibibytes, "KiB"));
    }
    let pods = crowd.iter().map(|trial| pods_of(trial).split_whitespace().count()).sum::<usize>();
    table.add(Figure::new("  its pods", pods as f64, "pods").target(Target::AtMost(0.0)));
    eprintln!("so far:\n{table}");

    let probe = || seconds(|| drop(neighbour.tenant().kubectl(&["get", "configmaps"])));
    let quiet = median(throughout(|| sleep(Duration::from_secs(5)), probe));
    let (mut calls, mut last) = (Vec::new(), 0.0);
    let during = throughout(|| last = seconds(|| calls = call_all(&crowd)), probe);
    let answered = Figure::new("Of fifty called at once, answered", calls.iter().flatten().count() as f64, "tenants");
    table.add(answered.target(Target::AtLeast(TENANTS as f64)));
    table.add(Figure::new("  until the last answer", last, "s"));
    table.add(Figure::new(
        "  answered at their first kubectl",
        calls.iter().filter(|it| **it == Some(1)).count() as f64,
        "tenants",
    ));
    table.add(
        Figure::new("  a running tenant's kubectl meanwhile, median", median(during.clone()), "s")
            .baseline("before", quiet),
    );
    table.add(Figure::new("  and the slowest", during.into_iter().fold(0.0, f64::max), "s"));
}

/// How many times each needed `kubectl get pods`, if it got an answer in time.
fn call_all(crowd: &[Trial]) -> Vec<Option<usize>> {
    let start = Instant::now();
    let call = |trial: &Trial| {
        let mut calls = (1..).take_while(|_| start.elapsed() < PATIENCE);
        calls.find(|_| trial.tenant().try_kubectl(&["get", "pods"]).inspect_err(|_| sleep(PAUSE)).is_ok())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = crowd.iter().map(|trial| scope.spawn(move || call(trial))).collect();
        threads.into_iter().map(|thread| thread.join().expect("no panic")).collect()
    })
}

/// KiB of new processes, which hold nothing from when the tenants were awake. One node's daemons count, and one gateway.
fn fresh_memory() -> [f64; DAEMONS.len()] {
    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    system.kubectl(&["delete", "pods", "--all", "--timeout=180s"]);
    lab::command(&["wait"]).succeeds();
    sleep(SETTLING);
    let of_daemon = |name| {
        let processes = Process::all().into_iter().filter(|process| process.program() == name);
        processes.map(|process| process.memory("RssAnon")).fold(0.0, f64::max)
    };
    DAEMONS.map(|name| of_daemon(name) / 1024.0)
}
