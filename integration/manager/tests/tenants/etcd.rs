//! Faults of a tenant's etcd that leave every pod ready.

use std::fs;
use std::path::Path;

use manager_integration::{Trial, Witness, assert_contains, container, metrics_of, sum_of};
use serde_json::json;
use vc_harness::{DEADLINE, Run, eventually, eventually_within};

const QUOTA_MIB: usize = 32;

#[test]
#[ignore = "slow: starts a control plane twice"]
fn history_is_dropped_in_time_and_a_full_or_emptied_etcd_is_named_and_cured() {
    let trial = Trial::new("shop");
    let version = trial.cluster_version(|spec| {
        let flags = container(spec, "etcd")["args"].as_array_mut().unwrap();
        flags.push(format!("--quota-backend-bytes={}", QUOTA_MIB << 20).into());
    });
    trial.create(&["shop", "--cluster-version", &version]).succeeds();
    let (witness, file) = (Witness::new(trial.tenant()), trial.folder.path().join("snapshot"));
    trial.vc("snapshot", &["-o"]).arg(&file).succeeds();

    history_never_fills_it(&trial);
    fill_and_cure(&trial);
    empty_and_cure(&trial, &file);
    witness.testify();
}

fn doctor(trial: &Trial) -> String {
    trial.vc("doctor", &["--no-probes"]).attempt().unwrap_or_else(|report| report)
}

fn large(name: &str) -> String {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"a": "a".repeat(1_000_000)}}).to_string()
}

/// The share of its quota that etcd's file takes, as the alert has it.
fn check_fullness(trial: &Trial, wanted: impl Fn(f64) -> bool) -> Result<f64, String> {
    let metrics = metrics_of("vc-manager", 8080)?;
    let bytes = |name| sum_of(&metrics, &format!("vc_manager_etcd_{name}_bytes{{tenant=\"{}\"", trial.reference()));
    let share = bytes("size").zip(bytes("quota")).map(|(size, quota)| size / quota);
    share.filter(|share| wanted(*share)).ok_or(format!("its share is {share:?}"))
}

fn history_never_fills_it(trial: &Trial) {
    let (tenant, root) = (trial.tenant(), trial.root());
    tenant.command(&["create", "--filename=-"]).input(large("edited")).succeeds();
    let volume = root.field("pvc/data-etcd-0", ".spec.volumeName");
    let file = format!("{}/data/member/snap/db", root.field(&format!("pv/{volume}"), ".spec.hostPath.path"));
    let share = || fs::metadata(&file).unwrap().len() as f64 / (QUOTA_MIB << 20) as f64;
    for round in 0..2 {
        // Each edit leaves a whole copy in etcd's history.
        for edit in (0..QUOTA_MIB).take_while(|_| share() < 0.65) {
            tenant.kubectl(&["label", "--overwrite", "secret/edited", &format!("n={round}-{edit}")]);
        }
        eventually("the file to shrink", || (share() < 0.4).then_some(()).ok_or(share()));
    }
}

fn fill_and_cure(trial: &Trial) {
    let tenant = trial.tenant();
    let create =
        |number: usize| tenant.command(&["create", "--filename=-"]).input(large(&format!("large-{number}"))).attempt();
    let mut numbers = 0..;
    // The manager makes room once a minute, and each time less.
    eventually_within(2 * DEADLINE, "etcd to stay full", || {
        let refusal =
            numbers.by_ref().take(2 * QUOTA_MIB).find_map(|number| create(number).err()).expect("etcd fills up");
        assert_contains(&refusal, "database space exceeded");
        check_fullness(trial, |share| share > 0.8)?;
        trial.poke();
        doctor(trial).contains("Fix: delete large objects").then_some(()).ok_or("it has room again".to_owned())
    });

    // The lab's etcd refuses deletions while its file is past the quota, where one of them can take it again. So the
    // first few may get through one at a time, each after the manager has defragmented it.
    eventually_within(3 * DEADLINE, "the deletions", || tenant.try_kubectl(&["delete", "secrets", "--all"]));
    eventually("a write", || create(0));
    eventually("the file to shrink", || check_fullness(trial, |share| share < 0.4));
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
