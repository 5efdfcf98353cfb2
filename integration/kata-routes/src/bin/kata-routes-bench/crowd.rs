//! The rest of a large cluster: pods on other nodes, which exist only as objects, and their policies.

use std::env;

use kata_routes_integration::{Api, addresses, pod_addresses, policies_path};
use serde_json::{Value, json};

pub const PODS_IN_A_NAMESPACE: u16 = 100;
const APPS: u16 = 7;
const SUBNET: u8 = 210;

/// A hundred, for 10,000 pods and 1,000 policies, unless `KATA_ROUTES_BENCH_PODS` asks for a trial run.
pub fn namespaces() -> u16 {
    let pods = env::var("KATA_ROUTES_BENCH_PODS").map_or(10_000, |pods| pods.parse().expect("a number of pods"));
    (pods / PODS_IN_A_NAMESPACE).max(1)
}

/// For the figures' names.
pub fn size() -> String {
    format!("{} pods", namespaces() * PODS_IN_A_NAMESPACE)
}

/// Gives the namespace of this index a hundred pods and ten policies. Its tenant's namespaces have the label `team`.
pub fn fill(api: &Api, index: u16, namespace: &str, team: &str) {
    if index.is_multiple_of(10) {
        eprintln!("  creating pods from number {}", index * PODS_IN_A_NAMESPACE);
    }
    let policy = |(name, spec)| (policies_path(namespace), json!({"metadata": {"name": name}, "spec": spec}));
    api.requests("POST", policies(team).map(policy));
    let path = format!("/api/v1/namespaces/{namespace}/pods");
    let pod = |number: u16| {
        let labels = json!({"app": format!("app-{}", number % APPS), "instance": format!("{index}-{number}")});
        let container = json!({"name": "c", "image": "i", "ports": [{"name": "http", "containerPort": 8080}]});
        // No scheduler has this name, so no kubelet runs it.
        let spec = json!({"schedulerName": "none", "automountServiceAccountToken": false, "containers": [container]});
        (path.clone(), json!({"metadata": {"name": format!("far-{number}"), "labels": labels}, "spec": spec}))
    };
    api.requests("POST", (0..PODS_IN_A_NAMESPACE).map(pod));
    let status = |number: u16| {
        let (address, address6) = addresses(SUBNET, 1 + index * PODS_IN_A_NAMESPACE + number);
        let mut status = pod_addresses([address.into(), address6.into()]);
        status["phase"] = json!("Running");
        (format!("{path}/far-{number}/status"), json!({ "status": status }))
    };
    api.requests("PATCH", (0..PODS_IN_A_NAMESPACE).map(status));
}

/// A boundary like the syncer's, whose ingress leaves out the pods with the label `isolated`, and one for each app.
fn policies(team: &str) -> impl Iterator<Item = (String, Value)> {
    let own = json!({"namespaceSelector": {"matchLabels": {"team": team}}});
    let outside = json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/9", "10.201.0.0/16"]}});
    let undecided = json!({"matchExpressions": [{"key": "isolated", "operator": "DoesNotExist"}]});
    let boundary = [
        ("vc-boundary", json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]})),
        ("vc-boundary-ingress", json!({"podSelector": undecided, "ingress": [{"from": [own]}]})),
        (
            "vc-boundary-egress",
            json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"to": [own, outside]}]}),
        ),
    ];
    let app = |number: u16| json!({"matchLabels": {"app": format!("app-{}", number % APPS)}});
    let apps = (0..APPS).map(move |number| {
        let mut peer = own.clone();
        peer["podSelector"] = app(number + 1);
        let rule = json!({"from": [peer], "ports": [{"port": "http"}, {"port": 9000, "endPort": 9100}]});
        (format!("app-{number}"), json!({"podSelector": app(number), "ingress": [rule]}))
    });
    boundary.into_iter().map(|(name, spec)| (name.to_owned(), spec)).chain(apps)
}
