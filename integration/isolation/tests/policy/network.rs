//! The boundary, with real packets. Each refusal is shown beside a connection to the same server that succeeds.

use isolation_integration::{Site, items, list, object, pod};
use serde_json::{Value, json};
use vc_harness::lab::NODES;
use vc_harness::{Cluster, Run, assert_contains, eventually, eventually_eq, some_cpu};
use vc_tenancy::keys;

use crate::assert_refused;
use crate::forbidden::slice;

const PUBLISHED: u16 = 8080;
const PRIVATE: u16 = 8081;
/// The nodes' resolver. The super cluster's own DNS is on the first node.
const RESOLVER: &str = "10.99.0.53";

/// Serves on both ports, on the second node. Returns its address.
fn server(site: &Site, name: &str, mut spec: Value) -> String {
    let script = format!("cd /tmp; echo ok >index.html; httpd -p {PRIVATE}; exec httpd -f -p {PUBLISHED}");
    let container = json!({
        "command": ["sh", "-c", script],
        "resources": some_cpu(),
        "ports": [{"name": "http", "containerPort": PUBLISHED}],
        "readinessProbe": {"tcpSocket": {"port": PUBLISHED}, "periodSeconds": 2, "timeoutSeconds": 10},
    });
    spec["nodeSelector"] = NODES[1].selector()["nodeSelector"].take();
    let mut server = pod(name, container, spec);
    server["metadata"]["labels"] = json!({"app": name});
    site.apply(server);
    site.await_condition(&format!("pod/{name}"), "Ready")["status"]["podIP"].as_str().unwrap().to_owned()
}

/// A failure of kubectl itself is no answer.
fn succeeds_in(cluster: &Cluster, pod: &str, script: &str) -> bool {
    let script = format!("if {script} >/dev/null 2>&1; then echo yes; else echo no; fi");
    eventually("an exec", || cluster.exec(pod, &script)) == "yes"
}

fn reaches(cluster: &Cluster, pod: &str, address: &str, port: u16) -> bool {
    succeeds_in(cluster, pod, &format!("timeout 3 wget -qO- {address}:{port}"))
}

fn resolves(cluster: &Cluster, pod: &str, name_and_server: &str) -> bool {
    succeeds_in(cluster, pod, &format!("timeout 4 nslookup -type=a {name_and_server}"))
}

/// From the node that runs no server, since a pod's own node always reaches it.
fn other_node_reaches(address: &str, port: impl std::fmt::Display) -> bool {
    NODES[0].command(&["curl", "--silent", "--max-time", "3", &format!("{address}:{port}")]).attempt().is_ok()
}

fn policy(name: &str, app: &str, direction: &str, rules: Value) -> Value {
    let spec = json!({"podSelector": {"matchLabels": {"app": app}}, "policyTypes": [direction], direction.to_lowercase(): rules});
    object("NetworkPolicy", name, json!({"spec": spec}))
}

#[test]
fn outside_names_resolve_and_the_super_clusters_do_not() {
    let site = Site::new("beta", "resolving");
    server(&site, "plain", json!({}));
    server(&site, "direct", json!({"dnsPolicy": "Default"}));
    for pod in ["plain", "direct"] {
        eventually_eq("an outside name", true, || resolves(&site, pod, "outside.example."));
    }
    assert!(!resolves(&site, "plain", &format!("outside.example. {RESOLVER}")));

    let in_super_dns = format!("kubernetes.default.svc.cluster.local. {}", NODES[0].address);
    let operators = Cluster::super_cluster().fresh_namespace("resolving");
    operators.pod("p", "sleep 600", json!({}));
    eventually_eq("the super cluster's DNS", true, || resolves(&operators, "p", &in_super_dns));
    assert!(!resolves(&site, "direct", &in_super_dns));

    site.apply(policy("own", "direct", "Egress", json!([])));
    eventually_eq("the tenant's denial", false, || resolves(&site, "direct", "outside.example."));
    site.apply(policy("own", "direct", "Egress", json!([{"ports": [{"protocol": "UDP", "port": 53}]}])));
    eventually_eq("the tenant's permission", true, || resolves(&site, "direct", "outside.example."));
}

#[test]
fn an_ip_block_matches_the_tenants_own_pods_and_no_neighbours() {
    let (site, neighbour) = (Site::new("beta", "blocks"), Site::new("alpha", "blocks"));
    let [_, near, far] = ["client", "near", "far"].map(|name| server(&site, name, json!({})));
    let foreign = server(&neighbour, "foreign", json!({}));
    let allow = |except: Value| {
        let block = json!({"ipBlock": {"cidr": "10.0.0.0/8", "except": except}});
        site.apply(policy("blocks", "client", "Egress", json!([{"to": [block]}])));
    };
    let reached = || [&near, &far, &foreign].map(|address| reaches(&site, "client", address, PUBLISHED));
    allow(json!([format!("{far}/32")]));
    eventually_eq("the exception", [true, false, false], reached);
    allow(json!([]));
    eventually_eq("the whole block", [true, true, false], reached);
    assert!(reaches(&neighbour, "foreign", &foreign, PUBLISHED));

    let late = server(&site, "late", json!({}));
    eventually_eq("a pod that came later", true, || reaches(&site, "client", &late, PUBLISHED));
}

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn published_ports_are_reached_from_any_node_and_by_no_neighbour() {
    let (site, neighbour) = (Site::new("granted", "published"), Site::new("beta", "published"));
    server(&neighbour, "nosy", json!({}));
    let operators = Cluster::super_cluster().fresh_namespace("controller");
    operators.pod("p", "sleep 600", json!({}));

    for (name, spec) in [("runc", json!({})), ("kata", json!({"runtimeClassName": "kata"}))] {
        let address = server(&site, name, spec);
        let from_node = || [PUBLISHED, PRIVATE].map(|port| other_node_reaches(&address, port));
        assert!(reaches(&site, name, &address, PRIVATE));
        assert_eq!(from_node(), [false, false]);

        let service = |sort: &str| {
            let spec = json!({"type": sort, "selector": {"app": name}, "ports": [{"port": 80, "targetPort": "http"}]});
            object("Service", name, json!({"spec": spec}))
        };
        site.apply(service("NodePort"));
        let node_port = site.field(&format!("service/{name}"), ".spec.ports[0].nodePort");
        let by_node_port = || NODES.map(|node| other_node_reaches(node.address, &node_port));
        eventually_eq("the node port", [true, true], by_node_port);
        assert_eq!(from_node(), [true, false]);
        assert!(!reaches(&neighbour, "nosy", &address, PUBLISHED));
        assert!(!reaches(&site, name, NODES[0].address, node_port.parse().unwrap()));

        site.apply(policy(name, name, "Ingress", json!([{"ports": [{"port": PRIVATE}]}])));
        eventually_eq("the tenant's denial", [false, false], from_node);
        let nodes = json!([{"ipBlock": {"cidr": "10.0.0.0/8"}}]);
        site.apply(policy(name, name, "Ingress", json!([{"from": nodes, "ports": [{"port": PUBLISHED}]}])));
        eventually_eq("the tenant's permission", [true, false], from_node);
        site.kubectl(&["delete", "networkpolicy,service", name]);
        eventually_eq("the port to close", [false, false], from_node);

        let backend = json!({"service": {"name": name, "port": {"number": 80}}});
        let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
        let rules = json!([{"host": format!("{name}.granted.example"), "http": {"paths": paths}}]);
        site.apply(list([service("ClusterIP"), object("Ingress", name, json!({"spec": {"rules": rules}}))]));
        eventually_eq("a controller on a node's network", [true, false], from_node);
        assert_eq!([PUBLISHED, PRIVATE].map(|port| reaches(&operators, "p", &address, port)), [true, false]);
        site.kubectl(&["delete", "ingress", name]);
        eventually_eq("the backend to close", [false, false], from_node);
    }
}

fn external_name(name: &str) -> Value {
    object("Service", "alias", json!({"spec": {"type": "ExternalName", "externalName": name}}))
}

#[test]
fn the_copy_of_an_external_name_leads_nowhere_and_follows_changes_of_type() {
    let site = Site::new("beta", "alias");
    let await_copy = |name: Value, address: &str| {
        eventually_eq("the copy", json!([name, "ClusterIP", address]), || {
            let copy = site.copy("service/alias");
            json!([
                copy["metadata"]["annotations"][keys::EXTERNAL_NAME],
                copy["spec"]["type"],
                copy["spec"]["clusterIP"]
            ])
        });
    };
    for asked in [Value::Null, json!("None")] {
        for name in ["one.example", "two.example"] {
            site.apply(external_name(name));
            await_copy(json!(name), "None");
            let spec = site.copy("service/alias")["spec"].take();
            assert!(spec["selector"].is_null() && spec["ports"].is_null(), "{spec}");
        }
        let mut spec = json!({"type": "ClusterIP", "selector": {"app": "web"}, "ports": [{"port": 80}]});
        if !asked.is_null() {
            spec["clusterIP"] = asked;
        }
        site.apply(object("Service", "alias", json!({"spec": spec})));
        await_copy(Value::Null, &site.field("service/alias", ".spec.clusterIP"));
        eventually_eq("the selector", "web", || site.below.field("service/alias", ".spec.selector.app"));
    }
}

#[test]
fn trace_follows_an_external_name() {
    let site = Site::new("beta", "traced");
    server(&site, "web", json!({}));
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": PUBLISHED}]});
    let target = format!("web.{}.svc.cluster.local", site.name());
    site.apply(list([object("Service", "web", json!({"spec": spec})), external_name(&target)]));
    eventually_eq("the alias", true, || reaches(&site, "web", "alias", PUBLISHED));

    let arguments = ["trace", "web", &format!("alias:{PUBLISHED}"), "--tenant=beta", "-n", site.name()];
    let trace = eventually("a trace", || Cluster::super_cluster().program("kata-routes").args(arguments).attempt());
    assert_contains(&trace, &site.field("service/web", ".spec.clusterIP"));
}

/// Deletes an object of the super cluster, also when the test fails.
struct Removed(&'static str);

impl Drop for Removed {
    fn drop(&mut self) {
        let _ = Cluster::super_cluster().try_kubectl(&["delete", self.0, "--ignore-not-found"]);
    }
}

/// The node is an object alone, and nothing is sent to its addresses.
#[test]
#[ignore = "slow: adds a node, which rewrites every tenant's policies"]
fn a_node_beyond_cluster_ranges_is_inside_while_it_exists() {
    let (site, host) = (Site::new("beta", "missed"), Cluster::super_cluster());
    let (address, pods, pod) = ("198.51.100.7", "203.0.113.0/24", "203.0.113.9");
    site.apply(list([slice("node", "IPv4", address), slice("pod", "IPv4", pod)]));
    let endpoints = || site.below.field("endpointslices", ".items[*].endpoints[*].addresses[*]");
    let excepted = || {
        let egress = site.copy("networkpolicy/vc-boundary-egress")["spec"]["egress"][0]["to"].take();
        let is_excepted =
            |range: &str| items(&egress).iter().any(|peer| items(&peer["ipBlock"]["except"]).contains(&json!(range)));
        [is_excepted(&format!("{address}/32")), is_excepted(pods)]
    };
    eventually_eq("the endpoints", format!("{address} {pod}"), endpoints);

    let node = Removed("node/beyond");
    let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
    let manifest =
        object("Node", "beyond", json!({"spec": {"podCIDRs": [pods], "unschedulable": true}, "status": status}));
    host.command(&["create", "--filename=-"]).input(manifest.to_string()).succeeds();
    eventually_eq("the exceptions", [true, true], excepted);
    eventually_eq("the endpoints to be withdrawn", "", endpoints);
    assert_refused(site.try_apply(slice("another", "IPv4", pod)), pod);

    drop(node);
    eventually_eq("the exceptions to go", [false, false], excepted);
    eventually_eq("the endpoints to return", format!("{address} {pod}"), endpoints);
}
