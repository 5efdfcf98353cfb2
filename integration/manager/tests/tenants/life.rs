//! Tenants from creation to deletion.

use manager_integration::{Trial, assert_contains, secret_file, x509};
use serde_json::json;
use vc_harness::{Run, eventually, eventually_eq};

const DAY: u32 = 86_400;

#[test]
#[ignore = "slow: starts a control plane, and its etcd twice"]
fn a_tenant_follows_its_spec_survives_a_restart_and_leaves_nothing() {
    let trial = Trial::new("life");
    trial.cluster_version(|spec| spec["apiServer"]["service"]["spec"]["type"] = "NodePort".into());
    let spec = json!({"clusterVersionName": trial.home.name(), "clusterDomain": "life.example", "pkiExpireDays": 9});
    trial.create(&["-f", "-"]).input(trial.manifest(spec).to_string()).succeeds();
    let (tenant, root) = (trial.tenant(), trial.root());

    assert_contains(&tenant.kubectl(&["config", "view"]), "server: https://10.99.0.");
    assert_contains(&tenant.kubectl(&["get", "--raw=/.well-known/openid-configuration"]), "svc.life.example");
    let serving = secret_file(&root, "apiserver-serving", "tls.crt");
    assert_contains(&x509(&serving, &["-ext", "subjectAltName"]).unwrap(), "kubernetes.default.svc.life.example");
    let lasts = |days: u32| x509(&serving, &["-checkend", &(days * DAY).to_string()]).is_ok();
    assert!(lasts(8) && !lasts(9));

    tenant.kubectl(&["create", "configmap", "kept", "--from-literal=a=b"]);
    let apiserver = root.field("pod/apiserver-0", ".metadata.uid");
    root.kubectl(&["scale", "statefulset/etcd", "--replicas=0"]);
    trial.await_status("Running", "ScaledToZero", "etcd");
    root.kubectl(&["delete", "statefulset/etcd", "--cascade=foreground", "--wait=false"]);
    trial.await_status("Running", "TenantControlPlaneRunning", "");
    assert_eq!(eventually("the data", || tenant.try_get("configmap/kept"))["data"]["a"], "b");
    assert_eq!(root.field("pod/apiserver-0", ".metadata.uid"), apiserver);

    tenant.pod("worker", "sleep 1000", json!({}));
    let key = trial.home.field(&trial.object(), ".status.clusterNamespace");
    let uid = trial.home.field(&trial.object(), ".metadata.uid");
    let volume = root.field("persistentvolumeclaim/data-etcd-0", ".spec.volumeName");
    let namespaces = || root.kubectl(&["get", "namespaces", "--output=name"]);
    assert_contains(&namespaces(), &format!("{key}-default"));
    root.kubectl(&["scale", "statefulset", "--all", "--replicas=0"]);
    trial.await_status("Running", "ScaledToZero", "etcd");
    trial.home.kubectl(&["vc", "delete", "life"]);
    assert!(!trial.home.exists(&trial.object()));
    assert!(!namespaces().contains(&key));
    assert!(!root.within("vc-system").exists(&format!("lease/tenant-{uid}")));
    eventually_eq("etcd's volume to go", false, || root.exists(&format!("persistentvolume/{volume}")));
}

#[test]
#[ignore = "slow: starts a control plane"]
fn templates_in_the_originals_shape_run() {
    let trial = Trial::new("original");
    trial.create(&["-f", "-"]).input(include_str!("original-shape.yaml")).succeeds();
    assert_eq!(trial.tenant().field("servicecidr/kubernetes", ".spec.cidrs[0]"), "10.96.0.0/16");
    let tenant = trial.tenant();
    tenant.pod("worker", "sleep 1000", json!({}));
    assert_eq!(eventually("an exec", || tenant.exec("worker", "echo hello")), "hello");
    assert_contains(&trial.vc("pause", &[]).fails(), "etcd has no volume");
    trial.vc("snapshot", &["-o"]).arg(trial.folder.path().join("snapshot")).succeeds();
    trial.home.kubectl(&["delete", "clusterversion/original-shape"]);
}
