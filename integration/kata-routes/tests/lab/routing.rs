//! Services in guests, the start gate and the CLI.

use std::fs;

use serde_json::{Value, json};
use vc_harness::lab::NODES;
use vc_harness::{BUSYBOX, Cluster, KUBECTL_IMAGE, Run, Tenant, eventually, eventually_eq};

use crate::kata;

const GATE: &str = "kata-routes-gate";

/// Returns the ClusterIP of the Service `web`, once that has an endpoint.
fn serve_web(namespace: &Cluster) -> String {
    namespace.pod("server", "echo hello >/tmp/index.html; httpd -f -p 8080 -h /tmp", json!({}));
    namespace.kubectl(&["expose", "pod", "server", "--name=web", "--port=80", "--target-port=8080"]);
    eventually("an ordinary pod to reach it by name", || namespace.exec("server", "timeout 5 wget -qO- web"));
    namespace.field("service/web", ".spec.clusterIP")
}

fn kata_routes(arguments: &[&str]) -> std::process::Command {
    let mut command = Cluster::super_cluster().program("kata-routes");
    command.args(arguments);
    command
}

#[test]
fn a_tenants_pod_reaches_its_own_services_from_its_first_instruction_and_no_others() {
    let (tenant, neighbour) = (Tenant::shared("alpha"), Tenant::shared("beta"));
    let (namespace, theirs) = (tenant.fresh_namespace("kata"), neighbour.fresh_namespace("kata"));
    let (address, their_address) = (serve_web(&namespace), serve_web(&theirs));

    let mut spec = kata(NODES[1].selector());
    spec["initContainers"] = json!([{"name": "first", "image": BUSYBOX, "command": ["wget", "-qO-", address]}]);
    spec["containers"] = json!([{"name": "client", "image": KUBECTL_IMAGE}]);
    let pod = namespace.pod("client", "sleep 600", spec);
    assert_eq!(namespace.kubectl(&["logs", "client", "--container=first"]), "hello");
    assert!(!pod.to_string().contains(GATE), "{pod}");
    let on_super = Cluster::super_cluster().within(&tenant.super_namespace(namespace.name()));
    assert_eq!(on_super.field("pod/client", ".spec.initContainers[0].name"), GATE);

    assert_eq!(namespace.exec("client", "timeout 60 wget -qO- web").unwrap(), "hello");
    let whoami = namespace.exec("client", "kubectl auth whoami --output jsonpath={.status.userInfo.username}");
    assert_eq!(whoami.unwrap(), format!("system:serviceaccount:{}:default", namespace.name()));
    namespace.exec("client", &format!("timeout 2 wget -qO- {their_address}")).unwrap_err();

    let about_client = |verb: &str| kata_routes(&[verb, "client", "--tenant=alpha", "-n", namespace.name()]);
    let shown = about_client("show").succeeds();
    assert!(shown.contains("default/kubernetes") && !shown.contains(&format!(" {their_address}:")), "{shown}");
    assert!(about_client("trace").arg("web:80").succeeds().ends_with(&format!("answers at {address}:80.")));
    let refusal = about_client("trace").arg(format!("{their_address}:80")).attempt().unwrap_err();
    assert!(refusal.contains("belongs to tenant default/beta"), "{refusal}");
    let status = kata_routes(&["status", "--tenant=alpha", "-n", namespace.name(), "-ojson"]).succeeds();
    assert_eq!(serde_json::from_str::<Value>(&status).unwrap()[0]["node"], NODES[1].name);
    assert!(kata_routes(&["show", "client", "--tenant=beta", "-n", namespace.name()]).fails().contains("no pod"));
}

#[test]
fn a_pod_waits_for_its_rules_and_its_tenant_is_told_why() {
    let namespace = Tenant::shared("alpha").fresh_namespace("kata");
    let hold = "/run/kata/hold-patient";
    fs::write(hold, "").unwrap();
    namespace.start_pod("patient", "sleep 600", kata(NODES[0].selector()));
    let message = eventually("the event", || {
        let events = namespace.kubectl(&["get", "events", "--field-selector=reason=KataRoutesFailed", "--no-headers"]);
        if events.contains("pod/patient") { Ok(events) } else { Err(events) }
    });
    assert!(message.contains("is it in the guest image?"), "{message}");
    assert_eq!(namespace.field("pod/patient", ".status.phase"), "Pending");
    fs::remove_file(hold).unwrap();
    namespace.await_condition("pod/patient", "Ready");
}

/// It has no gate, so it runs while the stand-in holds its guest daemon back.
#[test]
fn a_pod_of_no_tenant_reaches_no_cluster_ip_without_rules_and_the_super_clusters_with_them() {
    let namespace = Cluster::super_cluster().fresh_namespace("kata");
    let address = serve_web(&namespace);
    let hold = "/run/kata/hold-ungated";
    fs::write(hold, "").unwrap();
    namespace.pod("ungated", "sleep 600", kata(NODES[0].selector()));
    let fetch = |from: &str| namespace.exec("ungated", &format!("timeout 3 wget -qO- {from}"));
    eventually("the endpoint itself", || fetch(&format!("{}:8080", namespace.field("pod/server", ".status.podIP"))));
    fetch(&address).unwrap_err();

    fs::remove_file(hold).unwrap();
    eventually_eq("the Service, by name", Ok("hello".to_owned()), || fetch("web"));
    let diff = || kata_routes(&["diff", "ungated", "-n", namespace.name()]);
    eventually("a workstation's diff", || diff().attempt());
    eventually("the node's own diff", || diff().env("KUBECONFIG", "/nonexistent").attempt());
}
