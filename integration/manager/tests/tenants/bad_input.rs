//! Each mistake is named, in the status and by `kubectl vc create`.

use std::process::Command;

use manager_integration::{Trial, assert_contains, container};
use serde_json::json;
use vc_harness::{Run, Tenant};

#[test]
fn a_name_that_is_too_long() {
    let trial = Trial::new(&"n".repeat(60));
    assert_contains(&trial.create(&[&trial.name]).fails(), "the name is too long: it has 60 characters");
    trial.await_status("Error", "NameTooLong", "at most 44 fit");
    assert!(!trial.kubeconfig().exists());
    trial.home.kubectl(&["vc", "delete", &trial.name]);
    assert!(!trial.home.exists(&trial.object()));
}

#[test]
fn a_mistyped_field() {
    let trial = Trial::new("typo");
    let manifest = trial.manifest(json!({"clusterVersionName": "default", "clusterDomian": "a.example"}));
    assert_contains(&trial.create(&["-f", "-"]).input(manifest.to_string()).fails(), "spec.clusterDomian");
    assert!(!trial.home.exists(&trial.object()));
}

#[test]
fn another_service_range() {
    let trial = Trial::new("range");
    let manifest = trial.manifest(json!({"clusterVersionName": "default", "serviceCidr": "10.32.0.0/16"}));
    assert_contains(&trial.create(&["-f", "-"]).input(manifest.to_string()).fails(), "Service range 10.96.0.0/16");
    trial.await_status("Error", "ServiceCIDRMismatch", "10.32.0.0/16");
}

#[test]
fn a_namespace_that_is_someone_elses_is_neither_used_nor_deleted() {
    let trial = Trial::new("squatted");
    // A refused tenant has no root namespace yet, and its UID gives the name that it will ask for.
    trial.home.apply(trial.manifest(json!({"clusterVersionName": "default", "pkiExpireDays": -1})));
    trial.await_status("Error", "InvalidSpec", "spec.pkiExpireDays is -1");
    let hash = Command::new("sha256sum").input(trial.home.field(&trial.object(), ".metadata.uid")).succeeds();
    let key = format!("{}-{}-squatted", trial.home.name(), &hash[..6]);
    trial.home.kubectl(&["create", "namespace", &key]);

    trial.home.apply(trial.manifest(json!({"clusterVersionName": "default"})));
    trial.await_status("Error", "NamespaceTaken", &key);
    trial.home.kubectl(&["vc", "delete", "squatted"]);
    assert_eq!(trial.home.field(&format!("namespace/{key}"), ".status.phase"), "Active");
    assert_eq!(trial.home.within(&key).kubectl(&["get", "secrets,rolebindings", "--output=name"]), "");
    trial.home.kubectl(&["delete", "namespace", &key, "--wait=false"]);
}

#[test]
fn a_cluster_version_that_is_missing_or_has_a_mistyped_field() {
    let trial = Trial::new("unversioned");
    let create = || trial.create(&["unversioned", "--cluster-version", trial.home.name()]);
    assert_contains(&create().fails(), &format!("ClusterVersion {:?} not found", trial.home.name()));
    trial.await_status("Error", "ClusterVersionNotFound", trial.home.name());

    trial.cluster_version(|spec| container(spec, "controllerManager")["imgae"] = "typo".into());
    assert_contains(&create().fails(), "imgae");
    trial.await_status("Error", "InvalidTemplate", "spec.controllerManager");
    assert_eq!(trial.root().kubectl(&["get", "statefulsets", "--output=name"]), "");
}

#[test]
#[ignore = "slow: starts a control plane four times"]
fn a_tenant_recovers_once_its_cluster_version_is_mended_and_disturbs_no_other() {
    let neighbour = Tenant::shared("alpha");
    let neighbours_root = vc_harness::Cluster::super_cluster().within(&neighbour.root_namespace());
    let neighbours_pods = || neighbours_root.field("pods", ".items[*].status.containerStatuses[*].containerID");
    let before = neighbours_pods();

    let trial = Trial::new("mended");
    let create = || trial.create(&["mended", "--cluster-version", trial.home.name()]);
    assert_contains(&create().fails(), "not found");

    trial.cluster_version(|spec| {
        spec["etcd"]["statefulset"]["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"] = "absent".into();
    });
    trial.await_status("Pending", "VolumeUnbound", "\"absent\" not found");
    assert_contains(&create().arg("--timeout=1s").fails(), "PersistentVolumeClaim data-etcd-0 is not bound");

    trial.cluster_version(|spec| {
        container(spec, "etcd")["image"] = "lab.local/absent:1".into();
        container(spec, "etcd")["imagePullPolicy"] = "Never".into();
    });
    trial.await_status("Pending", "ImagePullFailed", "lab.local/absent:1");

    trial.cluster_version(|spec| container(spec, "apiServer")["args"][0] = "--no-such-flag".into());
    trial.await_status("Pending", "Crashed", "unknown flag: --no-such-flag");

    trial.cluster_version(|_| {});
    create().succeeds();
    assert_eq!(trial.tenant().kubectl(&["get", "--raw=/readyz"]), "ok");
    assert_eq!(neighbours_pods(), before);
}
