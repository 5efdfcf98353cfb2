//! What a running control plane is made of.

use std::fs;
use std::process::Command;

use manager_integration::{assert_contains, secret_file, x509};
use serde_json::json;
use vc_harness::{Cluster, Process, Run, Tenant};

fn alpha() -> (Tenant, Cluster) {
    let tenant = Tenant::shared("alpha");
    let root = Cluster::super_cluster().within(&tenant.root_namespace());
    (tenant, root)
}

#[test]
fn the_status_tells_where_the_tenant_is_and_pins_its_certificate() {
    let (tenant, root) = alpha();
    let status = &root.within("default").await_condition("virtualcluster/alpha", "Ready")["status"];
    assert_eq!(status["phase"], "Running");
    let conditions = status["conditions"].as_array().unwrap();
    for type_ in ["Accepted", "EtcdReady", "APIServerReady", "ControllerManagerReady", "SyncerAttached"] {
        assert!(conditions.iter().any(|it| it["type"] == type_ && it["status"] == "True"), "{type_}: {status}");
    }
    assert_eq!(status["apiServer"]["clusterIP"], tenant.field("service/kubernetes", ".spec.clusterIP"));
    assert_eq!(status["kubeSystemUID"], tenant.field("namespace/kube-system", ".metadata.uid"));

    let fingerprint = x509(&secret_file(&root, "kubelet-client", "tls.crt"), &["-fingerprint", "-sha256"]).unwrap();
    let pin = fingerprint.split_once('=').unwrap().1.replace(':', "").to_lowercase();
    assert_eq!(status["kubeletClientCertificateHashes"], json!([pin]));
}

#[test]
fn the_pods_are_restricted_and_hold_no_token() {
    let (tenant, root) = alpha();
    let label = ["label", "namespace", &tenant.root_namespace(), "pod-security.kubernetes.io/enforce=restricted"];
    root.command(&label).args(["--overwrite", "--dry-run=server", "--warnings-as-errors"]).succeeds();
    assert_eq!(root.field("pods", ".items[*].spec.automountServiceAccountToken"), "false false false");
}

#[test]
fn the_kernel_holds_each_program_to_a_memory_limit() {
    let (_, root) = alpha();
    for (pod, program) in
        [("etcd-0", "etcd"), ("apiserver-0", "kube-apiserver"), ("controller-manager-0", "kube-controller-manager")]
    {
        let process = Process::in_pod(&root.field(&format!("pod/{pod}"), ".metadata.uid"), program).unwrap();
        assert!(
            process.memory_limit().is_some_and(|bytes| bytes <= 4 << 30),
            "{program}: {:?}",
            process.memory_limit()
        );
    }
}

#[test]
fn etcd_admits_the_apiserver_and_no_certificate_of_the_users_ca() {
    let (_, root) = alpha();
    let url = format!("https://{}:2379/version", root.field("service/etcd", ".spec.clusterIP"));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("ca.crt"), secret_file(&root, "etcd-client", "ca.crt")).unwrap();
    let ask_as = |secret| {
        for file in ["tls.crt", "tls.key"] {
            fs::write(folder.path().join(file), secret_file(&root, secret, file)).unwrap();
        }
        let arguments = ["-sSf", "--cacert", "ca.crt", "--cert", "tls.crt", "--key", "tls.key", &url];
        Command::new("curl").args(arguments).current_dir(&folder).attempt()
    };
    assert_contains(&ask_as("etcd-client").unwrap(), "etcdserver");
    assert!(ask_as("kubelet-client").is_err());
}

#[test]
fn aggregated_apis_are_told_a_ca_of_their_own() {
    let (tenant, root) = alpha();
    let data = &tenant.within("kube-system").get("configmap/extension-apiserver-authentication")["data"];
    let published = |key: &str| data[key].as_str().unwrap().trim_end();
    assert_eq!(published("requestheader-client-ca-file"), secret_file(&root, "front-proxy-client", "ca.crt"));
    assert_ne!(published("requestheader-client-ca-file"), published("client-ca-file"));
}

#[test]
fn the_tenant_has_the_super_clusters_service_range() {
    let (tenant, root) = alpha();
    let range = |cluster: &Cluster| cluster.get("servicecidr/kubernetes")["spec"]["cidrs"].clone();
    assert_eq!(range(&tenant), range(&root));
}

#[test]
fn a_running_tenant_keeps_its_domain_and_does_not_become_an_import() {
    let host = alpha().1.within("default");
    for (field, value) in [("clusterDomain", json!("other")), ("imported", json!({"secretName": "other"}))] {
        let patch = json!({"spec": {field: value}}).to_string();
        let refusal = host.command(&["patch", "vc/alpha", "--type=merge", "--dry-run=server", "-p", &patch]).fails();
        assert_contains(&refusal, &format!("spec.{field} can't be"));
    }
}

#[test]
fn the_manager_has_no_rights_outside_tenants_namespaces() {
    const MANAGER: &str = "--as=system:serviceaccount:vc-system:vc-manager";
    let (_, root) = alpha();
    root.kubectl(&["get", "secrets", MANAGER]);
    let other = root.fresh_namespace("bystander");
    assert_contains(&other.command(&["get", "secrets", MANAGER]).fails(), "forbidden");
    let delete = ["delete", "namespace", other.name(), "--dry-run=server", MANAGER];
    assert_contains(&other.command(&delete).fails(), "may delete only the namespaces of tenants");
    let bind = ["create", "rolebinding", "b", "--clusterrole=vc-manager-control-plane", "--user=u", MANAGER];
    assert_contains(&other.command(&bind).fails(), "may bind roles only in root namespaces");
}
