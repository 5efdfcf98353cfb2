//! The memory of a control plane whose tenant has used up the default quota, beside its limits.

use std::thread;

use manager_integration::throughout;
use serde_json::{Value, json};
use vc_harness::bench::{Figure, Table, Target};
use vc_harness::{BUSYBOX, Cluster, DEADLINE, Process, Run, Tenant, eventually_within, list};

/// The quota's, less room for what every tenant has.
const NAMESPACES: usize = 190;
const SERVICES: usize = 490;
const PODS: usize = 4990;
/// With the pods, these make 128 MiB.
const LARGE_CONFIG_MAPS: usize = 100;
const READERS: usize = 4;
const PROGRAMS: [(&str, &str); 4] = [
    ("etcd-0", "etcd"),
    ("apiserver-0", "kube-apiserver"),
    ("controller-manager-0", "kube-controller-manager"),
    ("scheduler-0", "kube-scheduler"),
];

pub fn measure(table: &mut Table) {
    eprintln!("filling a tenant");
    // The lab's values give this one a scheduler.
    let tenant = Tenant::shared("scheduling");
    let root = Cluster::super_cluster().within(&tenant.root_namespace());
    let processes = PROGRAMS.map(|(pod, program)| {
        Process::in_pod(&root.field(&format!("pod/{pod}"), ".metadata.uid"), program).expect("the program runs")
    });
    let samples = throughout(|| fill_and_read(&tenant), || processes.map(|process| process.mebibytes("RssAnon")));
    for (index, (pod, program)) in PROGRAMS.into_iter().enumerate() {
        // A process that was killed has no size, and meets no target.
        let peak = samples.iter().map(|sample| sample[index].abs()).max_by(f64::total_cmp).unwrap_or(f64::NAN);
        let limit = root.field(&format!("pod/{pod}"), ".spec.containers[0].resources.limits.memory");
        let figure = Figure::new(&format!("At the default quota: {program}"), peak, "MiB");
        table.add(figure.baseline("its limit", mebibytes(&limit)).target(Target::AtMostTimes(0.5)));
    }
    tenant.delete();
}

fn mebibytes(quantity: &str) -> f64 {
    let scaled = |unit, factor: f64| Some(quantity.strip_suffix(unit)?.parse::<f64>().ok()? * factor);
    scaled("Mi", 1.0).or(scaled("Gi", 1024.0)).unwrap_or(f64::NAN)
}

fn object(kind: &str, name: String, field: &str, content: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: content})
}

fn fill_and_read(tenant: &Cluster) {
    let create = |manifest: Value| {
        tenant.command(&["create", "--validate=false", "--filename=-"]).input(manifest.to_string()).succeeds();
    };
    create(list((0..NAMESPACES).map(|index| object("Namespace", format!("n-{index}"), "spec", json!({})))));
    let service = json!({"selector": {"app": "none"}, "ports": [{"port": 80}]});
    create(list((0..SERVICES).map(|index| object("Service", format!("s-{index}"), "spec", service.clone()))));

    // The lab's nodes have no room for them, so they are held back. An annotation stands in for a running pod's status.
    let metadata = json!({"labels": {"app": "held"}, "annotations": {"status": "s".repeat(2500)}});
    let spec = json!({"schedulingGates": [{"name": "held"}], "containers": [{"name": "main", "image": BUSYBOX}]});
    let controller = json!({"replicas": PODS, "template": {"metadata": metadata, "spec": spec}});
    create(object("ReplicationController", "held".into(), "spec", controller));
    eventually_within(3 * DEADLINE, "the pods", || {
        let count = tenant.field("replicationcontroller/held", ".status.replicas");
        (count == PODS.to_string()).then_some(()).ok_or(count)
    });
    let data = json!({"text": "t".repeat(1_000_000)});
    create(list((0..LARGE_CONFIG_MAPS).map(|index| object("ConfigMap", format!("c-{index}"), "data", data.clone()))));

    thread::scope(|scope| {
        for _ in 0..READERS {
            scope.spawn(|| {
                ["pods", "configmaps"].map(|all| tenant.kubectl(&["get", &format!("--raw=/api/v1/{all}")]).len())
            });
        }
    });
}
