//! Pause and resume, snapshot and restore.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use manager_integration::{Trial, Witness, assert_contains};
use serde_json::json;
use vc_harness::{Cluster, Run, eventually, eventually_eq};

fn bound_claim(namespace: &Cluster) {
    let spec = json!({"storageClassName": "immediate", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    namespace.apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}),
    );
    eventually_eq("the claim", "Bound", || namespace.field("pvc/data", ".status.phase"));
}

#[test]
#[ignore = "slow: starts a control plane twice"]
fn a_paused_tenant_has_no_control_plane_and_keeps_its_data_and_pods() {
    let trial = Trial::running("paused", &[]);
    let witness = Witness::new(trial.tenant());
    trial.vc("pause", &[]).succeeds();
    assert_eq!(trial.root().kubectl(&["get", "pods", "--output=name"]), "");
    assert_eq!(trial.copies("default").exec("witness", "hostname").unwrap(), "witness");
    assert_contains(&trial.vc("exec", &["--", "true"]).fails(), "the tenant is paused");
    let diagnosis = trial.vc("doctor", &[]).attempt().unwrap_err();
    assert_contains(&diagnosis, "Fix: kubectl vc resume");
    trial.vc("resume", &[]).succeeds();
    witness.testify();
}

#[test]
#[ignore = "slow: starts a control plane twice"]
fn a_restore_brings_back_the_state_and_deletes_no_volume_unasked() {
    let trial = Trial::running("restored", &[]);
    let (tenant, witness) = (trial.tenant(), Witness::new(trial.tenant()));
    let large = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}, "data": {"a": "é".repeat(524_000)}});
    tenant.command(&["create", "--filename=-"]).input(large.to_string()).succeeds();
    tenant.kubectl(&["create", "namespace", "growing"]);
    let growing = tenant.within("growing");
    bound_claim(&growing);
    let [file, damaged] = ["snapshot", "damaged"].map(|name| trial.folder.path().join(name));
    trial.vc("snapshot", &["-o"]).arg(&file).succeeds();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    tenant.kubectl(&["delete", "configmap", "witness", "large"]);
    growing.kubectl(&["patch", "pvc/data", "-p", r#"{"spec": {"resources": {"requests": {"storage": "2Mi"}}}}"#]);
    let request = || trial.copies("growing").field("pvc/data", ".spec.resources.requests.storage");
    eventually_eq("the expansion", "2Mi", request);
    tenant.kubectl(&["create", "namespace", "later"]);
    ["default", "later"].iter().for_each(|namespace| bound_claim(&tenant.within(namespace)));
    tenant.pod("later", "sleep 1000", json!({}));

    let (whole, generation) = (fs::read(&file).unwrap(), trial.home.field(&trial.object(), ".metadata.generation"));
    let (mut with_gap, mut wrong_sum) = (whole.clone(), whole.clone());
    // One flipped bit won't do: in a run of one letter it can unpack to the same bytes.
    with_gap.drain(whole.len() / 2..whole.len() / 2 + 512);
    wrong_sum[whole.len() - 8] ^= 1;
    for bytes in [&with_gap[..], &wrong_sum, &whole[..whole.len() - 1], b"", b"not a snapshot"] {
        fs::write(&damaged, bytes).unwrap();
        assert_contains(&trial.vc("restore", &["-f"]).arg(&damaged).fails(), "it is damaged");
    }
    assert_eq!(trial.home.field(&trial.object(), ".metadata.generation"), generation);

    trial.vc("restore", &["-f"]).arg(&file).succeeds();
    witness.testify();
    assert!(tenant.get("configmap/large")["data"] == large["data"]);
    assert!(!tenant.exists("namespace/later") && !tenant.exists("pvc/data"));
    eventually_eq("the later pod to go", false, || trial.copies("default").exists("pod/later"));

    let mount = json!({
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "containers": [{"name": "user", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    });
    growing.pod("user", "sleep 1000", mount);
    assert_eq!(request(), "2Mi");
    let capacity = |cluster: &Cluster| cluster.field("pvc/data", ".status.capacity.storage");
    assert_eq!(capacity(&growing), capacity(&trial.copies("growing")));

    // A namespace of the same name is not the one that had the claim.
    tenant.kubectl(&["create", "namespace", "later"]);
    eventually("a copy", || trial.copies("later").try_get("configmap/tenant-kube-root-ca.crt"));
    tenant.kubectl(&["delete", "namespace", "later"]);
    eventually_eq("the copy to go", false, || trial.copies("later").exists("configmap/tenant-kube-root-ca.crt"));

    let claims = || ["default", "later"].map(|namespace| trial.copies(namespace).field("pvc/data", ".status.phase"));
    assert_eq!(trial.vc("prune", &[]).succeeds().matches("is orphaned").count(), 3);
    assert_eq!(claims(), ["Bound"; 2]);
    trial.vc("prune", &["--yes"]).succeeds();
    eventually_eq("the claims to go", [""; 2], claims);
    witness.testify();
}

#[test]
#[ignore = "slow: starts control planes four times"]
fn a_snapshot_mends_an_emptied_etcd_and_revives_a_deleted_tenant_elsewhere() {
    let trial = Trial::running("lost", &[]);
    let (tenant, root, witness) = (trial.tenant(), trial.root(), Witness::new(trial.tenant()));
    bound_claim(&tenant);
    tenant.kubectl(&["create", "deployment", "web", "--image", vc_harness::BUSYBOX, "--", "sleep", "1000"]);
    let token = tenant.kubectl(&["create", "token", "default"]);
    let (file, volume) = (trial.folder.path().join("snapshot"), tenant.field("pvc/data", ".spec.volumeName"));
    trial.vc("snapshot", &["-o"]).arg(&file).succeeds();

    trial.vc("pause", &[]).succeeds();
    root.kubectl(&["delete", "pvc/data-etcd-0"]);
    trial.home.kubectl(&["patch", &trial.object(), "--type=merge", "-p", r#"{"spec": {"paused": false}}"#]);
    trial.await_status("Running", "StateLost", "restore a snapshot");
    assert_contains(&trial.vc("prune", &["--yes"]).fails(), "is not ready");
    assert_contains(&trial.vc("snapshot", &["-o"]).arg(&file).fails(), "has lost its data");
    trial.vc("restore", &["-f"]).arg(&file).succeeds();
    witness.testify();
    assert_eq!(trial.copies("default").field("pvc/data", ".spec.volumeName"), volume);

    trial.vc("delete", &[]).succeeds();
    let heir = Trial::running("heir", &[]);
    assert_contains(&heir.vc("restore", &["-f"]).arg(&file).fails(), "give --force");
    heir.vc("restore", &["--force", "-f"]).arg(&file).succeeds();
    heir.create(&["heir"]).succeeds();
    assert_eq!(heir.tenant().field("configmap/witness", ".data.written"), "before");
    assert_eq!(heir.whoami_by_token(&token), "system:serviceaccount:default:default");
    eventually("the Deployment's new pod", || {
        heir.tenant().exec("deployment/web", "nslookup -type=a kubernetes.default.svc.cluster.local")
    });
    heir.tenant().kubectl(&["expose", "deployment/web", "--port=80"]);
}
