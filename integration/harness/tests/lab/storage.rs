//! The stand-in provisioner.

use std::path::PathBuf;

use serde_json::json;
use vc_harness::{Cluster, eventually_eq, lab};

fn claim(cluster: &Cluster, name: &str, class: Option<&str>) {
    cluster.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": {
        "accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}}}));
}

fn bound_volume(cluster: &Cluster, claim: &str) -> (String, PathBuf) {
    eventually_eq("the claim", "Bound", || cluster.field(claim, ".status.phase"));
    let volume = format!("pv/{}", cluster.field(claim, ".spec.volumeName"));
    let folder = cluster.field(&volume, ".spec.hostPath.path").into();
    (volume, folder)
}

#[test]
fn a_default_volume_follows_its_first_pod_and_takes_anyones_writes() {
    let namespace = Cluster::super_cluster().fresh_namespace("lab");
    claim(&namespace, "data", None);
    let mut spec = lab::NODES[1].selector();
    spec["securityContext"] = json!({"runAsUser": 1234});
    spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    spec["containers"] = json!([{"name": "writer", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]);
    namespace.pod("writer", "sleep 3600", spec);
    namespace.exec("writer", "echo kept >/data/file").unwrap();

    let (volume, folder) = bound_volume(&namespace, "pvc/data");
    assert_eq!(std::fs::read_to_string(folder.join("file")).unwrap(), "kept\n");
    assert_eq!(namespace.field(&volume, ".spec.nodeAffinity..values"), r#"["node-2"]"#);
}

#[test]
fn volumes_grow_and_are_reclaimed_as_their_policy_says() {
    let namespace = Cluster::super_cluster().fresh_namespace("lab");
    for name in ["deleted", "retained"] {
        claim(&namespace, name, Some("immediate"));
    }
    let (deleted, deleted_folder) = bound_volume(&namespace, "pvc/deleted");
    let (retained, retained_folder) = bound_volume(&namespace, "pvc/retained");
    let set_policy = |policy: &str| {
        let patch = json!({"spec": {"persistentVolumeReclaimPolicy": policy}});
        namespace.kubectl(&["patch", &retained, "--patch", &patch.to_string()]);
    };

    namespace.kubectl(&["patch", "pvc/deleted", "--patch", r#"{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}"#]);
    eventually_eq("the claim to grow", "2Gi", || namespace.field("pvc/deleted", ".status.capacity.storage"));
    assert_eq!(namespace.field(&deleted, ".spec.capacity.storage"), "2Gi");

    set_policy("Retain");
    namespace.kubectl(&["delete", "pvc/retained"]);
    eventually_eq("the retained volume", "Released", || namespace.field(&retained, ".status.phase"));
    namespace.kubectl(&["delete", "pvc/deleted"]);
    eventually_eq("the other volume to go", false, || namespace.exists(&deleted));
    assert_eq!((deleted_folder.exists(), retained_folder.exists()), (false, true));

    set_policy("Delete");
    eventually_eq("the retained folder to go", false, || retained_folder.exists());
}
