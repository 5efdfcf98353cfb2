//! The chart without kata-routes. This changes the whole lab, so it is a test binary of its own.

use serde_json::json;
use vc_harness::{Cluster, SYSTEM_NAMESPACE, Tenant, eventually, eventually_eq, lab};

#[test]
#[ignore = "slow: upgrades the chart twice"]
fn a_tenants_kata_pod_reaches_a_cluster_ip_only_with_kata_routes() {
    let namespace = Tenant::shared("alpha").fresh_namespace("kata");
    namespace.pod("server", "echo hello >/tmp/index.html; httpd -f -p 8080 -h /tmp", json!({}));
    namespace.kubectl(&["expose", "pod", "server", "--name=web", "--port=8080"]);
    let fetch = |pod: &str, host: &str| namespace.exec(pod, &format!("timeout 3 wget -qO- {host}:8080"));
    eventually("an ordinary pod to reach the Service", || fetch("server", "web"));
    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    let authority = system.field("secret/kata-routes-tls", ".data");

    let disabled = lab::reconfigure(&["--set=kataRoutes.enabled=false"]);
    eventually_eq("the daemons to go", false, || system.kubectl(&["get", "pods"]).contains("kata-routes"));
    namespace.pod("client", "sleep 600", json!({"runtimeClassName": "kata"}));
    eventually("the endpoint itself", || fetch("client", &namespace.field("pod/server", ".status.podIP")));
    fetch("client", &namespace.field("service/web", ".spec.clusterIP")).unwrap_err();

    drop(disabled);
    eventually_eq("the Service, by name", Ok("hello".to_owned()), || fetch("client", "web"));
    assert_eq!(system.field("secret/kata-routes-tls", ".data"), authority, "guest images hold this CA");
}
