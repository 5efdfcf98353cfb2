//! A tenant moves from one minor release to the next.

use manager_integration::{Trial, Witness, assert_contains, container};
use serde_json::{Value, json};
use vc_harness::{Run, lab};

fn set_release(spec: &mut Value, version: &str) {
    container(spec, "apiServer")["image"] = format!("lab.local/kube-apiserver:{version}").into();
    container(spec, "controllerManager")["image"] = format!("lab.local/kube-controller-manager:{version}").into();
}

#[test]
#[ignore = "slow: replaces a control plane three times"]
fn from_1_33_to_1_34_with_refusals_and_a_failure_on_the_way() {
    lab::command(&["kubernetes", "1.33.4"]).succeeds();
    let trial = Trial::new("upgraded");
    let old = trial.named_cluster_version("old", |spec| set_release(spec, "v1.33.4"));
    trial.create(&["upgraded", "--cluster-version", &old]).succeeds();
    let witness = Witness::new(trial.tenant());
    let upgrade = |version: &str| trial.vc("upgrade", &["--cluster-version", version]);
    let versions = || trial.home.field(&trial.object(), ".spec.clusterVersionName} {.status.clusterVersionName");
    let served = || trial.tenant().kubectl(&["get", "--raw=/version"]);

    let far = trial.named_cluster_version("far", |spec| set_release(spec, "v1.35.0"));
    assert_contains(&upgrade(&far).fails(), "from Kubernetes 1.33 to 1.35 skips a minor release");
    assert_contains(&upgrade("default-ha").fails(), "etcd would go from 1 to 3 members");
    assert_eq!(versions(), format!("{old} {old}"));

    let broken =
        trial.named_cluster_version("broken", |spec| container(spec, "apiServer")["args"][0] = "--gone".into());
    witness.execs_throughout(|| {
        let error = upgrade(&broken).fails();
        assert_contains(&error, "has failed: pod apiserver-1 exited with code 1");
        assert_contains(&error, "unknown flag: --gone");
        assert_contains(&error, &format!("to give up, upgrade to {old}"));
        trial.await_status("Updating", "TenantControlPlaneUpgradeFailed", "unknown flag");
        assert_contains(&upgrade(&old).succeeds(), "Kubernetes v1.33.4");
        assert_contains(&upgrade("default").succeeds(), "Kubernetes v1.34.3");
    });
    assert_contains(&served(), "v1.34.3");
    assert_eq!(versions(), "default default");
    assert_contains(&trial.root().field("pod/controller-manager-0", ".spec.containers[0].image"), "v1.34.3");
    assert_contains(&upgrade(&old).fails(), "from Kubernetes 1.34 to 1.33 is a downgrade");
}

#[test]
#[ignore = "slow: starts a control plane"]
fn an_edit_of_the_cluster_version_waits_until_it_is_asked_for() {
    let trial = Trial::new("edited");
    let version = trial.cluster_version(|_| {});
    trial.create(&["edited", "--cluster-version", &version]).succeeds();
    let root = trial.root();
    let pods = || root.field("pods", ".items[*].metadata.uid");
    let before = pods();

    trial.cluster_version(|spec| container(spec, "controllerManager")["workingDir"] = "/tmp".into());
    // The manager has made a pass since the edit once it has seen this.
    trial.home.kubectl(&["patch", &trial.object(), "--type=merge", "-p", &json!({"spec": {"weight": 2}}).to_string()]);
    trial.create(&["edited"]).succeeds();
    assert_eq!(pods(), before);

    assert_contains(&trial.vc("upgrade", &["--cluster-version=absent"]).fails(), "\"absent\" not found");
    trial.vc("upgrade", &[]).succeeds();
    assert_eq!(root.field("pod/controller-manager-0", ".spec.containers[0].workingDir"), "/tmp");
    assert_eq!(trial.home.field(&trial.object(), ".metadata.labels"), "");
}
