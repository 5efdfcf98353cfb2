//! Control planes that run elsewhere: here, as plain processes.

use std::fs;

use manager_integration::{BareControlPlane, Trial, Witness, assert_contains, secret_file};
use serde_json::json;
use sharing_integration::{Crd, Grant, put};
use vc_harness::{Cluster, Run, Tenant, eventually, eventually_eq};

/// Every object of the kinds that someone might add to a cluster.
fn inventory(cluster: &Cluster) -> String {
    let kinds = "namespaces,nodes,deployments,services,configmaps,secrets,serviceaccounts,roles,rolebindings,\
                 clusterroles,clusterrolebindings,storageclasses,priorityclasses,runtimeclasses,persistentvolumes,\
                 apiservices,mutatingwebhookconfigurations,validatingwebhookconfigurations";
    let all =
        cluster.kubectl(&["get", kinds, "-A", "--output=custom-columns=A:.kind,B:.metadata.name,C:.metadata.uid"]);
    // Controllers make their ServiceAccounts at their own pace.
    let lines = all.lines().filter(|line| !line.starts_with("ServiceAccount") || line.contains("dns"));
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
#[ignore = "slow: starts a control plane"]
fn an_imported_control_plane_runs_pods_and_is_left_as_it_was() {
    let mut plane = BareControlPlane::prepare();
    plane.start("");
    let (trial, cluster) = (Trial::new("imported"), plane.cluster());

    cluster.apply(json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "theirs"}, "provisioner": "theirs"}));
    cluster.kubectl(&["create", "configmap", "earlier", "--from-literal=a=b"]);
    eventually_eq("the root CA in each namespace", 4, || inventory(&cluster).matches("kube-root-ca.crt").count());
    // Before any import, since a refused one attaches by itself once its obstacle is gone.
    let before = inventory(&cluster);

    cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "theirs"}}));
    assert_contains(&trial.import_plane(&plane).fails(), "has real nodes, such as theirs");
    cluster.kubectl(&["delete", "node/theirs"]);
    trial.import_plane(&plane).succeeds();
    let witness = Witness::new(cluster.clone());
    assert!(trial.copies("default").exists("pod/witness"));
    let dns = cluster.within("kube-system").field("service/kube-dns", ".spec.clusterIP");
    let answer =
        eventually("DNS", || cluster.exec("witness", "nslookup -type=a kube-dns.kube-system.svc.cluster.local"));
    assert_contains(answer.split_once("Name:").unwrap().1, &dns);
    assert_eq!(trial.copies("default").field("configmap/earlier", ".data.a"), "b");
    assert_contains(&trial.vc("pause", &[]).fails(), "is imported");

    // Deleting a refused import must not detach the accepted one.
    let (second, attached) = (Trial::new("second"), inventory(&cluster));
    assert_contains(
        &second.import_plane(&plane).fails(),
        "another tenant already uses this kubelet client certificate",
    );
    let mut again = second.import(cluster.kubeconfig(), &plane.file("apiserver.crt"), &plane.file("apiserver.key"));
    assert_contains(&again.fails(), "this control plane is another tenant's already");
    second.vc("delete", &[]).succeeds();
    assert_eq!(inventory(&cluster).matches("Webhook").count(), attached.matches("Webhook").count());
    witness.testify();

    cluster.kubectl(&["delete", "configmap/witness"]);
    trial.vc("delete", &[]).succeeds();
    assert_eq!(inventory(&cluster), before);
    cluster.kubectl(&["create", "service", "clusterip", "afterwards", "--tcp=80"]);
    eventually_eq("the credentials to go", "", || {
        trial.home.kubectl(&["get", "secrets,roles,rolebindings", "--output=name"])
    });
}

#[test]
#[ignore = "slow: starts a control plane"]
fn a_detached_control_plane_keeps_its_granted_objects_and_can_delete_them() {
    let mut plane = BareControlPlane::prepare();
    plane.start("");
    let (trial, cluster) = (Trial::new("granted"), plane.cluster());
    trial.import_plane(&plane).succeeds();
    let crd = Crd::new("Parcel", "parcels.imported.example.com", json!({}));
    let spec = json!({"tenants": [format!("{}/granted", trial.home.name())], "down": [{"crd": crd.name}]});
    let _grant = Grant::new("parcels", &[], spec).ready();
    put(&cluster, json!({"apiVersion": "imported.example.com/v1", "kind": "Parcel", "metadata": {"name": "one"}}));
    let parcel = format!("{}/one", crd.name);
    eventually("the copy", || trial.copies("default").try_get(&parcel));
    eventually_eq("the finalizer", "tenancy.x-k8s.io/copy", || cluster.field(&parcel, ".metadata.finalizers[0]"));

    trial.vc("delete", &[]).succeeds();
    cluster.kubectl(&["delete", &parcel, "--timeout=60s"]);
}

#[test]
fn a_certificate_without_its_key_and_a_kubeconfig_that_is_not_inline_are_refused() {
    let (trial, alpha) = (Trial::new("claimant"), Tenant::shared("alpha"));
    let root = Cluster::super_cluster().within(&alpha.root_namespace());
    let [certificate, key, kubeconfig] = ["crt", "key", "config"].map(|name| trial.folder.path().join(name));
    fs::write(&certificate, secret_file(&root, "kubelet-client", "tls.crt")).unwrap();
    fs::write(&key, secret_file(&root, "etcd-client", "tls.key")).unwrap();
    fs::copy(alpha.kubeconfig(), &kubeconfig).unwrap();
    assert_contains(&trial.import(&kubeconfig, &certificate, &key).fails(), "tls.key is not the key of tls.crt");

    let copy = Cluster::from_kubeconfig(&kubeconfig);
    let user = copy.kubectl(&["config", "view", "-o=jsonpath={.users[0].name}"]);
    let plugin = [
        "config",
        "set-credentials",
        &user,
        "--exec-command=true",
        "--exec-api-version=client.authentication.k8s.io/v1",
    ];
    copy.kubectl(&plugin);
    assert_contains(&trial.import(&kubeconfig, &certificate, &key).fails(), "the kubeconfig uses \"exec\"");
    assert_eq!(trial.home.field(&trial.object(), ".status.kubeletClientCertificateHashes"), "");

    trial.home.kubectl(&["create", "secret", "generic", "private"]);
    trial.home.kubectl(&[
        "patch",
        &trial.object(),
        "--type=merge",
        "-p",
        r#"{"spec": {"imported": {"secretName": "private"}}}"#,
    ]);
    trial.await_status("Pending", "CredentialsUnreadable", "no Role lets");
}

#[test]
#[ignore = "slow: waits for a scheduler's Lease, and for a dead control plane"]
fn a_scheduler_and_another_range_are_refused_and_a_dead_import_can_be_deleted() {
    let trial = Trial::new("misfit");
    // Without ServiceCIDRs, as before Kubernetes 1.33, and with.
    for flags in ["--emulated-version=1.32", ""] {
        let mut plane = BareControlPlane::prepare();
        plane.start(&format!("--service-cluster-ip-range=10.32.0.0/16 {flags}"));
        assert_contains(&trial.import_plane(&plane).fails(), "Service range is 10.32.0.0/16");
    }

    let mut plane = BareControlPlane::prepare();
    plane.start("");
    plane.launch("kube-scheduler --kubeconfig=super-admin.conf --secure-port=0");
    eventually_eq("the scheduler", true, || plane.cluster().within("kube-system").exists("lease/kube-scheduler"));
    assert_contains(&trial.import_plane(&plane).fails(), "runs a scheduler");
    plane.stop_last();
    trial.await_status("Running", "TenantControlPlaneRunning", "");

    let key = trial.home.field(&trial.object(), ".status.clusterNamespace");
    drop(plane);
    trial.vc("delete", &[]).succeeds();
    assert!(!trial.home.kubectl(&["get", "namespaces", "--output=name"]).contains(&key));
}
