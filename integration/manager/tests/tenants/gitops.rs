//! The Secret that Flux reads, the status that its health checks read, and `spec.bootstrap`.

use std::fs;

use manager_integration::{Trial, assert_contains, secret_file};
use serde_json::json;
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, Tenant, eventually, eventually_eq};

const MANIFESTS: &str = "\u{feff}# Each needs one that comes later.\r
apiVersion: example.com/v1\r
kind: Widget\r
metadata: {name: first, namespace: platform}\r
---\r
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: platform}, spec: {ports: [{port: 80}]}}\r
---\r
{apiVersion: v1, kind: Namespace, metadata: {name: platform}}\r
";

#[test]
fn the_kubeconfig_lies_beside_the_virtual_cluster_and_the_manager_can_touch_no_other_secret() {
    let (tenant, host, file) =
        (Tenant::shared("alpha"), Cluster::super_cluster(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, secret_file(&host, "alpha-kubeconfig", "value")).unwrap();
    let identity = |cluster: &Cluster| cluster.field("namespace/kube-system", ".metadata.uid");
    assert_eq!(identity(&Cluster::from_kubeconfig(file.path())), identity(&tenant));

    let elsewhere = host.fresh_namespace("secrets");
    elsewhere.kubectl(&["create", "secret", "generic", "theirs", "--from-literal=a=b"]);
    let manager = format!("--as=system:serviceaccount:{SYSTEM_NAMESPACE}:vc-manager");
    for verb in ["get", "patch", "delete"] {
        assert!(elsewhere.try_kubectl(&["auth", "can-i", verb, "secrets", &manager]).is_err(), "{verb}");
    }
    let metadata = json!({"name": "theirs", "labels": {"app.kubernetes.io/managed-by": "vc-manager"}});
    let (path, secret) =
        (format!("--raw=/api/v1/namespaces/{}/secrets/theirs", elsewhere.name()), json!({"metadata": metadata}));
    let refusal = host.command(&["replace", &path, "-f-", &manager]).input(secret.to_string()).fails();
    assert_contains(&refusal, "may write only Secrets that it has made");
}

#[test]
fn a_health_check_sees_a_new_tenant_as_unseen_and_a_refused_one_as_stalled() {
    let trial = Trial::new("stalled");
    let manifest = trial.manifest(json!({"clusterVersionName": "absent"})).to_string();
    let created =
        trial.home.command(&["create", "-f-", "-ojsonpath={.status.observedGeneration}"]).input(manifest).succeeds();
    assert_eq!(created, "-1");
    let vc = trial.home.await_condition(&trial.object(), "Stalled");
    assert_eq!(vc["status"]["observedGeneration"], vc["metadata"]["generation"]);
}

#[test]
fn nobody_names_manifests_that_they_could_not_read() {
    let trial = Trial::new("curious");
    trial.home.kubectl(&["create", "role", "author", "--verb=create", "--resource=virtualclusters"]);
    trial.home.kubectl(&["create", "rolebinding", "author", "--role=author", "--user=author"]);
    let create = |bootstrap| {
        let manifest = trial.manifest(json!({"clusterVersionName": "default", "bootstrap": bootstrap}));
        trial.home.command(&["create", "-f-", "--as=author", "--dry-run=server"]).input(manifest.to_string()).attempt()
    };
    eventually("the right to create one", || create(json!([])));
    for kind in ["ConfigMap", "Secret"] {
        assert_contains(&create(json!([{"kind": kind, "name": "a"}])).unwrap_err(), &format!("may get the {kind}s"));
    }
}

#[test]
#[ignore = "slow: starts a control plane"]
fn manifests_are_applied_before_a_tenant_is_ready_and_again_when_they_change() {
    let trial = Trial::new("booted");
    let put = |kind: &str, name: &str, files| {
        let field = if kind == "Secret" { "stringData" } else { "data" };
        trial.home.apply(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: files}));
        if trial.home.exists(&trial.object()) {
            trial.poke();
        }
    };
    let password = |value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "password"}, "stringData": {"is": value}});
    let definition = sharing_integration::definition("Widget", "widgets.example.com", json!({}));
    put("ConfigMap", "platform", json!({"a.yaml": MANIFESTS, "b.json": definition.to_string()}));
    put("Secret", "private", json!({"a": password(json!("first")).to_string()}));
    trial.home.kubectl(&["create", "secret", "generic", "booted-kubeconfig", "--from-literal=value=mine"]);
    let sources = json!([{"kind": "ConfigMap", "name": "platform"}, {"kind": "Secret", "name": "private"}]);
    trial.create_with(json!({"bootstrap": sources, "dns": {"enabled": false}})).succeeds();
    let tenant = trial.tenant();
    assert!(tenant.within("platform").exists("widget/first") && tenant.within("platform").exists("service/web"));
    assert_eq!(secret_file(&tenant, "password", "is"), "first");

    put(
        "Secret",
        "private",
        json!({"a": format!("{}\n---\n{{apiVersion: v1, kind: Gadget, metadata: {{name: g}}}}", password(json!("second")))}),
    );
    trial.await_status(
        "Running",
        "BootstrapFailed",
        "Secret private, key a, document 2 (Gadget g): the tenant's API v1 has no such kind",
    );
    assert_eq!(secret_file(&tenant, "password", "is"), "second");
    trial.home.await_condition(&trial.object(), "Ready");
    put("Secret", "private", json!({"a": password(json!("third")).to_string()}));
    trial.home.await_condition(&trial.object(), "Bootstrapped");
    assert_eq!(secret_file(&tenant, "password", "is"), "third");

    // A Secret of that name that was there first stays, until it is out of the way.
    assert_eq!(secret_file(&trial.home, "booted-kubeconfig", "value"), "mine");
    assert_eq!(
        trial.home.field(&trial.object(), r#".status.conditions[?(@.type=="KubeconfigPublished")].status"#),
        "False"
    );
    trial.home.kubectl(&["delete", "secret/booted-kubeconfig"]);
    trial.poke();
    trial.home.await_condition(&trial.object(), "KubeconfigPublished");
    trial.vc("delete", &[]).succeeds();
    eventually_eq("the Secret to go with its tenant", false, || trial.home.exists("secret/booted-kubeconfig"));
}
