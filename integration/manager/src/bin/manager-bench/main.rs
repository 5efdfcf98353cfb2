//! How long a tenant takes to create and how much memory it holds, beside the same programs as bare processes.

mod full_tenant;

use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{env, fs};

use manager_integration::{BareControlPlane, Trial};
use serde_json::json;
use vc_harness::bench::{Figure, Table, Target, median};
use vc_harness::{Cluster, Process, Run, free_port};

const IDLE: Duration = Duration::from_secs(30);
const FLEET: usize = 10;

fn main() {
    let host = Cluster::super_cluster();
    let rounds: usize = env::var("BENCH_ROUNDS").map_or(3, |text| text.parse().expect("BENCH_ROUNDS is a number"));
    let mut table = Table::new("manager");
    let [mut bare_times, mut pod_times, mut tenant_times] = [(); 3].map(|()| Vec::new());
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        let pods = host.fresh_namespace("pod-start");
        pod_times.push(seconds(|| {
            pods.start_pod("p", "sleep 1000", json!({}));
            pods.kubectl(&["wait", "pod/p", "--for=condition=Ready", "--timeout=60s"]);
        }));
        let mut bare = BareControlPlane::prepare();
        bare.go_gc = Some(go_gc(&host, "clusterversion/default", ".spec.apiServer.statefulset"));
        bare_times.push(seconds(|| bare.start("")));
        let name = format!("round-{round}");
        tenant_times.push(seconds(|| drop(host.kubectl(&["vc", "create", &name]))));
        if round == rounds {
            let [bare_time, pod_time, tenant_time] =
                [&bare_times, &pod_times, &tenant_times].map(|times| median(times.clone()));
            let creation = Figure::new("Create until usable, with DNS", tenant_time, "s");
            table
                .add(creation.baseline("bare processes", bare_time).target(Target::AtMost(1.3 * bare_time + pod_time)));
            table.add(Figure::new("One pod start", pod_time, "s"));
            compare_memory(&mut table, &mut bare, &name);
        }
        host.kubectl(&["vc", "delete", &name]);
    }
    full_tenant::measure(&mut table);
    eprintln!("so far:\n{table}");
    create_fleet(&mut table, median(tenant_times));
    println!("{table}");
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The `GOGC` of a workload in this object, so that the baseline collects garbage as often.
fn go_gc(cluster: &Cluster, object: &str, workload: &str) -> String {
    let path = format!(r#"{workload}.spec.template.spec.containers[0].env[?(@.name=="GOGC")].value"#);
    Some(cluster.field(object, &path)).filter(|percent| !percent.is_empty()).expect("the workload sets GOGC")
}

fn compare_memory(table: &mut Table, bare: &mut BareControlPlane, tenant: &str) {
    let context = bare.cluster().kubectl(&["config", "current-context"]);
    let corefile = format!(
        ".:{} {{\nkubernetes cluster.local {{\nkubeconfig super-admin.conf {context}\n}}\ncache 30\n}}\n",
        free_port()
    );
    fs::write(bare.file("Corefile"), corefile).expect("a writable folder");
    let host = Cluster::super_cluster();
    let kubeconfig = bare.file("tenant.conf");
    host.command(&["vc", "kubeconfig", tenant, "-o"]).arg(&kubeconfig).succeeds();
    bare.go_gc = Some(go_gc(&Cluster::from_kubeconfig(kubeconfig).within("kube-system"), "deployments", ".items[0]"));
    bare.launch("coredns");
    eprintln!("idling for {IDLE:?}");
    sleep(IDLE);

    let key = host.field(&format!("virtualcluster/{tenant}"), ".status.clusterNamespace");
    let selector = format!("--selector=tenancy.x-k8s.io/cluster={key}");
    let pods = host.kubectl(&["get", "pods", "-A", &selector, "--output=jsonpath={.items[*].metadata.uid}"]);
    assert_eq!(pods.split(' ').count(), 4, "a tenant is etcd, an apiserver, a controller-manager and CoreDNS");
    let mut ours = Process::all();
    ours.retain(|process| pods.split(' ').any(|uid| process.is_in_pod(uid)));
    let theirs: Vec<_> = bare.pids().map(Process::with_id).collect();
    let mebibytes = |processes: &[Process], field| processes.iter().map(|process| process.mebibytes(field)).sum();
    assert!(ours.len() >= theirs.len(), "the tenant's processes were not found");
    let figure = |name, field| {
        Figure::new(name, mebibytes(&ours, field), "MiB").baseline("bare processes", mebibytes(&theirs, field))
    };
    table.add(figure("Idle memory of its own", "RssAnon").target(Target::AtMostTimes(0.8)));
    table.add(figure("The same, with program text that tenants share", "VmRSS"));
}

fn create_fleet(table: &mut Table, one_alone: f64) {
    eprintln!("creating {FLEET} tenants at once");
    let trials: Vec<_> = (0..FLEET).map(|number| Trial::new(&format!("fleet-{number}"))).collect();
    let mut usable = 0;
    let time = seconds(|| {
        thread::scope(|scope| {
            let creations: Vec<_> = trials.iter().map(|it| scope.spawn(|| it.create(&[&it.name]).attempt())).collect();
            let outcomes = creations.into_iter().filter_map(|creation| creation.join().ok());
            usable =
                outcomes.filter(|outcome| outcome.as_ref().inspect_err(|error| eprintln!("{error}")).is_ok()).count();
        });
    });
    table.add(
        Figure::new("Usable of ten created at once", usable as f64, "tenants").target(Target::AtLeast(FLEET as f64)),
    );
    let last = Figure::new("Until the last of them", time, "s").baseline("one alone", one_alone);
    table.add(last.target(Target::AtMostTimes(6.0)));
}
