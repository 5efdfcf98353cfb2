//! Faults of a tenant's etcd that leave every pod ready.

use std::fs;
use std::path::Path;

use manager_integration::{Trial, Witness, assert_contains, container};
use serde_json::json;
use vc_harness::{Run, eventually, lab};

const QUOTA_MIB: usize = 16;

#[test]
#[ignore = "slow: starts a control plane twice"]
fn a_full_and_an_emptied_etcd_are_named_and_their_cures_work() {
    let trial = Trial::new("shop");
    let version = trial.cluster_version(|spec| {
        let flags = container(spec, "etcd")["args"].as_array_mut().unwrap();
        flags.push(format!("--quota-backend-bytes={}", QUOTA_MIB << 20).into());
    });
    trial.create(&["shop", "--cluster-version", &version]).succeeds();
    let (witness, file) = (Witness::new(trial.tenant()), trial.folder.path().join("snapshot"));
    trial.vc("snapshot", &["-o"]).arg(&file).succeeds();

    fill_and_cure(&trial);
    empty_and_cure(&trial, &file);
    witness.testify();
}

fn doctor(trial: &Trial) -> String {
    trial.vc("doctor", &["--no-probes"]).attempt().unwrap_err()
}

fn fill_and_cure(trial: &Trial) {
    let tenant = trial.tenant();
    let data = json!({"a": "a".repeat(1_000_000)});
    let large = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}, "data": data});
    tenant.command(&["create", "--filename=-"]).input(large.to_string()).succeeds();
    // Each edit leaves a whole copy in etcd's history.
    let edit = |round: usize| tenant.try_kubectl(&["label", "--overwrite", "configmap/large", &format!("n={round}")]);
    let refusal = (1..4 * QUOTA_MIB).find_map(|round| edit(round).err()).expect("etcd fills up");
    assert_contains(&refusal, "database space exceeded");
    trial.poke();
    trial.await_status("Running", "EtcdFull", "A full etcd");
    assert_contains(&doctor(trial), "Fix: run etcdctl's `compact`");

    let page = fs::read_to_string(lab::integration().join("../docs/troubleshooting.md")).unwrap();
    let cure = page.split_once("## A full etcd").unwrap().1.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let cure = cure.replace("get vc shop", &format!("get vc shop -n {}", trial.home.name()));
    trial.home.program("bash").args(["-ec", &cure]).succeeds();
    eventually("a write", || edit(0));
    trial.await_status("Running", "TenantControlPlaneRunning", "");
}

fn empty_and_cure(trial: &Trial, snapshot: &Path) {
    let (root, good) = (trial.root(), fs::read(snapshot).unwrap());
    let apiserver = || root.field("pod/apiserver-0", ".status.containerStatuses[0].containerID");
    let before = apiserver();
    root.kubectl(&["scale", "statefulset/etcd", "--replicas=0"]);
    root.kubectl(&["delete", "pvc/data-etcd-0", "--timeout=180s"]);
    root.kubectl(&["scale", "statefulset/etcd", "--replicas=1"]);
    root.await_condition("pod/etcd-0", "Ready");

    assert_contains(&trial.vc("snapshot", &["-o"]).arg(snapshot).fails(), "has lost its data");
    assert!(fs::read(snapshot).unwrap() == good, "the good snapshot was replaced");
    trial.await_status("Running", "StateLost", "restore a snapshot");
    assert_eq!(apiserver(), before, "the apiserver was to go on running");
    assert_contains(&doctor(trial), "Fix: kubectl vc restore");
    trial.vc("restore", &["-f"]).arg(snapshot).succeeds();
}
