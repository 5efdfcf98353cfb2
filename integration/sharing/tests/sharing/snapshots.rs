//! Snapshots of claims, and claims made from them. The test stands in for the CSI driver and its controllers.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sharing_integration::{Crd, Grant, await_refusal, host, put, version};
use syncer_integration::manifest::{claim, list, merged, object, pod_with_volumes};
use syncer_integration::{Site, Temporary};
use vc_harness::{Run, eventually};

const GROUP: &str = "snapshot.storage.k8s.io";

fn snapshot(name: &str, more: Value) -> Value {
    let spec = merged(json!({"source": {"persistentVolumeClaimName": "data"}}), more);
    object(&format!("{GROUP}/v1/VolumeSnapshot"), name, json!({"spec": spec}))
}

fn user_of(claim: &str) -> Value {
    pod_with_volumes(
        claim,
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]),
        json!({}),
        json!({}),
    )
}

/// Does what the copy of a snapshot asks for, and keeps the result in `folder`.
fn take_snapshot(site: &Site, name: &str, folder: &Path) -> Value {
    let (real, name) = (site.real(), format!("volumesnapshot/{name}"));
    let copy = eventually("the snapshot's copy", || real.try_get(&name));
    let volume = real.field(
        &format!("pvc/{}", copy["spec"]["source"]["persistentVolumeClaimName"].as_str().unwrap()),
        ".spec.volumeName",
    );
    let source = host().field(&format!("pv/{volume}"), ".spec.hostPath.path");
    Command::new("cp").args(["-a", &format!("{source}/.")]).arg(folder).succeeds();
    let status = json!({"status": {"readyToUse": true, "restoreSize": "1Gi"}}).to_string();
    real.kubectl(&["patch", &name, "--subresource=status", "--type=merge", "--patch", &status]);
    copy
}

#[test]
#[ignore = "slow: volumes and pods"]
fn a_claim_is_made_from_a_snapshot_of_the_tenants_own() {
    let (site, neighbour) = (Site::in_tenant("alpha"), Site::in_tenant("beta"));
    let _snapshots = Crd::new("VolumeSnapshot", &format!("volumesnapshots.{GROUP}"), json!({}));
    let versions = [merged(version("v1", true), json!({"subresources": null}))];
    let _classes = Crd::new(
        "VolumeSnapshotClass",
        &format!("volumesnapshotclasses.{GROUP}"),
        json!({"scope": "Cluster", "versions": versions}),
    );
    let (name, public) = (site.name(), json!({"labels": {"tenancy.x-k8s.io/super.public": "true"}}));
    let class =
        json!({"driver": "lab.local/folder", "deletionPolicy": "Delete", "parameters": {"password": "private"}});
    let _global = Temporary::new(
        &host(),
        list([
            object(&format!("{GROUP}/v1/VolumeSnapshotClass"), name, class),
            object(
                "storage.k8s.io/v1/StorageClass",
                name,
                json!({"metadata": public, "provisioner": "lab.local/the-test"}),
            ),
        ]),
    );
    let _grant = Grant::new(name, &["alpha"], json!({"up": [{"kind": "VolumeSnapshotClass", "from": name}]})).ready();
    assert_eq!(site.get(&format!("volumesnapshotclass/{name}"))["parameters"], Value::Null);
    let restored = |claim_name, source: &str| {
        claim(
            claim_name,
            json!({"storageClassName": name, "dataSource": {"apiGroup": GROUP, "kind": "VolumeSnapshot", "name": source}}),
        )
    };
    await_refusal(&neighbour, restored("copy", "first"), "can be a data source");
    await_refusal(&site, snapshot("a", json!({"volumeSnapshotClassName": "other"})), "has not been granted");
    let by_content =
        json!({"source": {"persistentVolumeClaimName": null, "volumeSnapshotContentName": "a-neighbours"}});
    await_refusal(&site, snapshot("a", by_content), "can't choose its content");

    put(&site, list([claim("data", json!({})), user_of("data")]));
    site.await_output("data", "echo before >/data/file && echo written", "written");
    put(&site, snapshot("first", json!({})));
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(take_snapshot(&site, "first", folder.path())["spec"]["volumeSnapshotClassName"], name);
    site.await_field("volumesnapshot/first", ".status.readyToUse", "true");
    site.shell("data", "echo after >/data/file");

    put(&site, list([restored("copy", "first"), user_of("copy")]));
    let copy = eventually("the claim's copy", || site.real().try_get("pvc/copy"));
    assert_eq!(copy["spec"]["dataSource"]["name"], "first");
    let volume = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "storageClassName": name, "hostPath": {"path": folder.path()},
        "claimRef": {"namespace": site.real_name(), "name": "copy", "uid": copy["metadata"]["uid"]},
    });
    let _volume = Temporary::new(&host(), object("PersistentVolume", name, json!({"spec": volume})));
    site.await_output("copy", "cat /data/file", "before");

    put(&site.real(), snapshot("operators", json!({})));
    put(&site, restored("stolen", "operators"));
    site.await_event("pvc/stolen", "waiting for the VolumeSnapshot operators");
    assert!(!site.real().exists("pvc/stolen"));
    site.kubectl(&["delete", "volumesnapshot/first", "--timeout=180s"]);
    assert!(!site.real().exists("volumesnapshot/first"));
}
