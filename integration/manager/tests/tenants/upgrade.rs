//! A tenant moves from one minor release to the next.

use std::collections::BTreeSet;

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

#[test]
#[ignore = "slow: starts two control planes"]
fn a_fleet_is_saved_and_upgraded_in_batches_up_to_the_first_failure_and_then_resumed() {
    let trial = Trial::new("a");
    let (home, snapshots) = (&trial.home, trial.folder.path());
    for (name, spec) in [("a", json!({})), ("b", json!({})), ("paused", json!({"paused": true}))] {
        let mut manifest = trial.manifest(spec);
        manifest["metadata"] = json!({"name": name, "labels": {"stage": "canary"}});
        (manifest["spec"]["clusterVersionName"], manifest["spec"]["dns"]) =
            (json!("default"), json!({"enabled": false}));
        home.apply(manifest);
    }
    trial.create(&["b"]).succeeds();
    trial.create(&["a"]).succeeds();
    let upgrade = |version: &str| {
        let mut command =
            home.command(&["vc", "upgrade", "-l", "stage=canary", "--batch-size=1", "--cluster-version", version]);
        command.arg("--snapshot-dir").arg(snapshots);
        command
    };
    let asked = || home.field("virtualclusters", ".items[*].spec.clusterVersionName");
    let saved = |name: &str| {
        let files = std::fs::read_dir(snapshots.join(home.name()).join(name)).into_iter().flatten();
        files.map(|file| file.unwrap().path()).collect::<BTreeSet<_>>()
    };

    let far = trial.named_cluster_version("far", |spec| set_release(spec, "v1.36.0"));
    assert_contains(&upgrade(&far).fails(), "2 of 3 tenants would be refused");
    let next = trial.cluster_version(|spec| container(spec, "apiServer")["args"][0] = "--gone".into());
    assert_contains(&upgrade(&next).arg("--dry-run").succeeds(), "leave out: it is paused");
    assert_eq!((asked().as_str(), saved("a").len()), ("default default default", 0));

    assert_contains(&upgrade(&next).fails(), &format!("stopped at {}/a, with 0 of 2 upgraded", home.name()));
    assert_eq!(asked(), format!("{next} default default"));
    trial.tenant().kubectl(&["create", "configmap", "since"]);

    trial.cluster_version(|spec| container(spec, "controllerManager")["workingDir"] = "/tmp".into());
    assert_contains(&upgrade(&next).succeeds(), "2 upgraded, 0 up to date already, 1 left out");
    assert_eq!(asked(), format!("{next} {next} default"));
    assert_eq!(trial.root().field("pod/controller-manager-0", ".spec.containers[0].workingDir"), "/tmp");
    assert_contains(&upgrade(&next).succeeds(), "0 upgraded, 2 up to date already, 1 left out");
    assert_eq!([saved("a").len(), saved("b").len()], [2, 1]);

    trial.vc("restore", &["-f"]).arg(saved("a").first().unwrap()).succeeds();
    assert_contains(&trial.tenant().command(&["get", "configmap/since"]).fails(), "not found");
}
