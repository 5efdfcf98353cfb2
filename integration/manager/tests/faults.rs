//! Tests that disturb the manager itself, or the syncer that it reports on.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use manager_integration::{BareControlPlane, SyncerOutage, Trial, assert_contains, throughout};
use serde_json::{Value, json};
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, Tenant, eventually, eventually_eq, lab};

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn system() -> Cluster {
    Cluster::super_cluster().within(SYSTEM_NAMESPACE)
}

fn leader() -> String {
    system().field("lease/vc-manager", ".spec.holderIdentity")
}

/// Waits, since after a rollout or a scale-down the Lease may be free, or held by a pod that is leaving.
fn leading_pod() -> Value {
    eventually("a leader", || {
        let pod = system().try_get(&format!("pod/{}", leader()))?;
        let is_ready = pod["status"]["containerStatuses"][0]["ready"] == true;
        if is_ready && pod["metadata"]["deletionTimestamp"].is_null() { Ok(pod) } else { Err(pod.to_string()) }
    })
}

fn name_of(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().expect("a name")
}

fn signal(pod: &Value, signal: &str) {
    let id = pod["status"]["containerStatuses"][0]["containerID"].as_str().expect("a container");
    let node = lab::NODES.into_iter().find(|node| pod["spec"]["nodeName"] == node.name).expect("a node of the lab");
    let id = id.trim_start_matches("containerd://");
    node.command(&["ctr", "--namespace=k8s.io", "tasks", "kill", "--signal", signal, id]).succeeds();
}

fn metrics(pod: &str) -> Result<String, String> {
    system().try_kubectl(&[
        "get",
        "--raw",
        &format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods/{pod}:8080/proxy/metrics"),
    ])
}

#[test]
#[ignore = "slow: starts a control plane, and kills the manager twice"]
fn a_killed_manager_finishes_a_creation_and_a_deletion() {
    let _turn = ONE_AT_A_TIME.lock();
    let trial = Trial::new("resumed");
    let pod = leading_pod();
    trial.home.apply(trial.manifest(json!({"clusterVersionName": "default"})));
    trial.await_status("Pending", "Starting", "");
    signal(&pod, "SIGKILL");
    trial.create(&["resumed"]).succeeds();
    assert_eq!(trial.root().field("statefulsets", ".items[*].metadata.generation"), "1 1 1", "work was done twice");

    let key = trial.home.field(&trial.object(), ".status.clusterNamespace");
    let pod = leading_pod();
    trial.home.kubectl(&["vc", "delete", "resumed", "--wait=false"]);
    signal(&pod, "SIGKILL");
    trial.home.kubectl(&["vc", "delete", "resumed", "--ignore-not-found"]);
    assert!(!trial.home.kubectl(&["get", "namespaces", "--output=name"]).contains(&key));
}

#[test]
#[ignore = "slow: restarts the manager twice"]
fn sigterm_ends_the_manager_cleanly() {
    let _turn = ONE_AT_A_TIME.lock();
    // A new pod, so that no back-off from earlier restarts applies.
    system().kubectl(&["delete", "pod", name_of(&leading_pod())]);
    let pod = leading_pod();
    let name = name_of(&pod);
    assert_contains(&eventually("metrics", || metrics(name)), "vc_manager_leader 1");
    signal(&pod, "SIGTERM");
    let exit_code = ".status.containerStatuses[0].lastState.terminated.exitCode";
    eventually_eq("a clean exit", "0", || system().field(&format!("pod/{name}"), exit_code));
}

#[test]
#[ignore = "slow: waits for a Lease to expire"]
fn a_standby_takes_over_from_a_frozen_leader_which_then_stands_down() {
    let _turn = ONE_AT_A_TIME.lock();
    let _two = lab::reconfigure(&["--set", "manager.replicas=2"]);
    let pod = leading_pod();
    let name = name_of(&pod);
    signal(&pod, "SIGSTOP");
    let trial = Trial::new("handed-over");
    trial.home.apply(trial.manifest(json!({"clusterVersionName": "absent"})));
    trial.await_status("Error", "ClusterVersionNotFound", "absent");
    let successor = leader();
    signal(&pod, "SIGCONT");
    assert_ne!(successor, name);
    let stood_down = || metrics(name).is_ok_and(|text| text.contains("vc_manager_leader 0"));
    eventually_eq("the old leader to stand down", true, stood_down);
    assert_eq!(leader(), successor);
}

#[test]
#[ignore = "slow: waits until the syncer is missed"]
fn a_missing_syncer_is_named_and_a_restarting_one_is_not() {
    let _turn = ONE_AT_A_TIME.lock();
    let (host, _alpha) = (Cluster::super_cluster(), Tenant::shared("alpha"));
    let reason = || host.field("virtualcluster/alpha", ".status.reason");
    let restart = || {
        system().kubectl(&["rollout", "restart", "deployment/vc-syncer"]);
        lab::command(&["wait"]).succeeds();
    };
    let seen = throughout(restart, reason);
    assert!(seen.iter().all(|reason| reason != "NoSyncer"), "{seen:?}");

    let outage = SyncerOutage::begin();
    eventually_eq("the reason", "NoSyncer", reason);
    let attached = r#".status.conditions[?(@.type=="SyncerAttached")].status"#;
    assert_eq!(host.field("virtualcluster/alpha", attached), "False");
    let diagnosis = host.try_kubectl(&["vc", "doctor", "alpha", "--no-probes"]).unwrap_err();
    assert_contains(&diagnosis, "FAIL  syncer: no vc-syncer runs");
    assert_contains(&diagnosis, "scale deployment/vc-syncer");
    drop(outage);
    host.await_condition("virtualcluster/alpha", "Ready");
}

/// Its controller-manager has stock flags, and gives a node up after 50 s without a Lease.
#[test]
#[ignore = "slow: outlasts a node's grace period"]
fn an_imported_tenants_pods_outlast_the_syncer() {
    let _turn = ONE_AT_A_TIME.lock();
    let (trial, mut plane) = (Trial::new("outlasting"), BareControlPlane::prepare());
    plane.start("");
    trial.import_plane(&plane).succeeds();
    let tenant = plane.cluster();
    let impatient = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5});
    let before = tenant.pod("bare", "sleep 1000", json!({"tolerations": [impatient]}));
    let assert_untouched = || {
        let now = tenant.get("pod/bare");
        assert_eq!(
            (&now["metadata"]["uid"], &now["metadata"]["deletionTimestamp"]),
            (&before["metadata"]["uid"], &Value::Null)
        );
        assert_eq!(now["status"]["conditions"], before["status"]["conditions"]);
    };

    let outage = SyncerOutage::begin();
    sleep(Duration::from_secs(80));
    assert_untouched();
    drop(outage);
    tenant.pod("afterwards", "sleep 1000", json!({}));
    assert_untouched();
    assert_eq!(eventually("an exec", || tenant.exec("bare", "hostname")), "bare");
    trial.vc("delete", &[]).succeeds();
}
