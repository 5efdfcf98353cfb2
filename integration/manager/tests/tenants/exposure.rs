//! Ways into a tenant, each with verified TLS.

use manager_integration::{Trial, assert_contains};
use vc_harness::{Run, eventually, lab};

#[test]
#[ignore = "slow: starts a control plane"]
fn by_node_port_load_balancer_and_cluster_ip_and_under_an_extra_name() {
    let trial = Trial::running("exposed", &["--expose=NodePort", "--extra-name=api.shop.example"]);
    let (tenant, root) = (trial.tenant(), trial.root());
    let server = || {
        assert!(!tenant.kubectl(&["config", "view"]).contains("insecure"));
        eventually("the apiserver", || tenant.try_kubectl(&["get", "--raw=/readyz", "--request-timeout=5s"]));
        tenant.kubectl(&["config", "view", "--output=jsonpath={.clusters[0].cluster.server}"])
    };
    let node_port = root.field("service/apiserver-svc", ".spec.ports[0].nodePort");
    assert_eq!(server(), format!("https://{}:{node_port}", lab::NODES[0].address));
    tenant.kubectl(&["version", "--tls-server-name=api.shop.example"]);
    assert_contains(&tenant.command(&["version", "--tls-server-name=other.example"]).fails(), "failed to verify");

    trial.create(&["exposed", "--expose=LoadBalancer", "--timeout=1s"]).fails();
    trial.await_status("Running", "LoadBalancerPending", "no address yet");
    trial.give_load_balancer_address("apiserver-lb", "10.96.0.250");
    trial.create(&["exposed"]).succeeds();
    assert_eq!(server(), "https://10.96.0.250:6443");
    trial.create(&["exposed", "--port=443"]).succeeds();
    assert_eq!(server(), "https://10.96.0.250:443");
    // Some load balancers take every port of a Service on every node.
    assert_eq!(root.field("services", ".items[?(@.spec.type=='LoadBalancer')].spec.ports[*].port"), "443");

    trial.create(&["exposed", "--expose=ClusterIP"]).succeeds();
    assert!(!root.exists("service/apiserver-lb"));
    assert_eq!(server(), format!("https://{}:6443", root.field("service/apiserver-svc", ".spec.clusterIP")));
}

/// Earlier releases made the apiserver's own Service the load balancer, as a ClusterVersion still can.
#[test]
#[ignore = "slow: starts a control plane"]
fn a_load_balancer_that_is_there_keeps_its_address() {
    let trial = Trial::running("balanced", &[]);
    let (tenant, root) = (trial.tenant(), trial.root());
    root.kubectl(&["patch", "service/apiserver-svc", "-p", r#"{"spec": {"type": "LoadBalancer"}}"#]);
    trial.give_load_balancer_address("apiserver-svc", "10.96.0.251");
    trial.create(&["balanced", "--expose=LoadBalancer"]).succeeds();
    assert_contains(&tenant.kubectl(&["config", "view"]), "https://10.96.0.251:6443");
    eventually("the apiserver", || tenant.try_kubectl(&["get", "--raw=/readyz", "--request-timeout=5s"]));
    assert!(!root.exists("service/apiserver-lb"));
}
