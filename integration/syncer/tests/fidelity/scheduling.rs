//! Affinity, topology spread and priority.

use serde_json::{Value, json};
use syncer_integration::manifest::{list, merged, object, pod, template, workload};
use syncer_integration::{IDLE, Site, Temporary, assert_contains, like_kubernetes};
use vc_harness::{Cluster, eventually, lab};

like_kubernetes!(affinity_looks_into_the_namespaces_that_it_names, replicas_spread_over_the_nodes);

const HOSTNAME: &str = "kubernetes.io/hostname";
/// The syncer keeps labels of this domain from the super cluster, yet selectors must find them.
const ROLE: &str = "example.kubernetes.io/role";

fn anchor(site: &Site, role: &str) {
    site.apply(pod("anchor", IDLE, json!({"metadata": {"labels": {ROLE: role}}, "spec": lab::NODES[1].selector()})));
    site.ready("anchor");
}

/// A pod for the anchor's node, with one required term about pods of this role.
fn follower(name: &str, affinity: &str, role: &str, scope: Value) -> Value {
    let term = merged(json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {ROLE: role}}}), scope);
    let spec = json!({"affinity": {affinity: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    pod(name, IDLE, json!({"spec": merged(lab::NODES[1].selector(), spec)}))
}

fn await_scheduled(site: &Site, pod: &str, verdict: &str) {
    site.await_field(&format!("pod/{pod}"), ".status.conditions[?(@.type=='PodScheduled')].status", verdict);
}

fn affinity_looks_into_the_namespaces_that_it_names(site: &Site) {
    let (other, role) = (site.neighbour(), site.name());
    other.kubectl(&["label", "namespace", other.name(), &format!("team={role}")]);
    anchor(&other, role);
    let by_label = |key: &str, value: &str| json!({"namespaceSelector": {"matchLabels": {key: value}}});
    let scopes = [
        ("own", json!({}), "False"),
        ("named", json!({"namespaces": [other.name()]}), "True"),
        ("labelled", by_label("team", role), "True"),
        ("by-name-label", by_label("kubernetes.io/metadata.name", other.name()), "True"),
        ("mislabelled", by_label("team", "none"), "False"),
        ("either", merged(by_label("team", "none"), json!({"namespaces": [other.name()]})), "True"),
    ];
    site.apply(list(scopes.iter().map(|(name, scope, _)| follower(name, "podAffinity", role, scope.clone()))));
    site.apply(follower("repelled", "podAntiAffinity", role, json!({"namespaceSelector": {}})));
    for (name, _, verdict) in scopes {
        await_scheduled(site, name, verdict);
    }

    await_scheduled(site, "repelled", "False");
    assert_contains(&site.await_event("pod/repelled", "didn't match pod anti-affinity rules"), "FailedScheduling");
    other.kubectl(&["delete", "pod/anchor", "--wait=false"]);
    let events = site.await_event("pod/repelled", "Started container main");
    assert_contains(&events, &format!("Successfully assigned {}/repelled to node-2", site.name()));
}

#[test]
fn affinity_never_sees_another_tenant() {
    let (site, stranger, plain) = (Site::in_tenant("alpha"), Site::in_tenant("beta"), Site::in_super_cluster());
    let role = site.name();
    anchor(&stranger, role);
    anchor(&plain, role);
    let everywhere = || json!({"namespaceSelector": {}});
    site.apply(list([
        follower("drawn", "podAffinity", role, everywhere()),
        follower("pointed", "podAffinity", role, json!({"namespaces": [stranger.real_name(), plain.name()]})),
        follower("repelled", "podAntiAffinity", role, everywhere()),
    ]));
    await_scheduled(&site, "drawn", "False");
    await_scheduled(&site, "pointed", "False");
    await_scheduled(&site, "repelled", "True");

    // Anti-affinity works both ways, and must not keep the others off the node.
    stranger.kubectl(&["delete", "pod/anchor"]);
    anchor(&stranger, role);
}

fn replicas_spread_over_the_nodes(site: &Site) {
    let constraint = json!({"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {ROLE: "spread"}}, "matchLabelKeys": ["pod-template-hash"]});
    let favourite = json!({"weight": 100, "preference": {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["node-1"]}]}});
    let pods = template(
        "spread",
        IDLE,
        json!({"metadata": {"labels": {ROLE: "spread"}}, "spec": {
            "topologySpreadConstraints": [constraint],
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [favourite]}},
        }}),
    );
    site.apply(workload("Deployment", "spread", pods, json!({"replicas": 2})));
    site.await_field("deployment/spread", ".status.readyReplicas", "2");
    let nodes = site.kubectl(&["get", "pods", "--sort-by=.spec.nodeName", "--output=jsonpath={..nodeName}"]);
    assert_eq!(nodes, "node-1 node-2");
}

#[test]
fn public_priority_classes_come_up_and_count() {
    let (site, host) = (Site::in_tenant("alpha"), Cluster::super_cluster());
    let class = |name: &str, public: &str| {
        let metadata = json!({"labels": {"tenancy.x-k8s.io/super.public": public}});
        let more = json!({"metadata": metadata, "value": 77, "preemptionPolicy": "Never"});
        Temporary::new(&host, object("scheduling.k8s.io/v1/PriorityClass", name, more))
    };
    let (_private, public) = (class("fidelity-private", "false"), class("fidelity-public", "true"));
    site.await_field("priorityclass/fidelity-public", ".value", "77");
    assert!(!site.exists("priorityclass/fidelity-private"));

    eventually("the class to be known", || {
        site.try_apply(pod("p", IDLE, json!({"spec": {"priorityClassName": "fidelity-public"}})))
    });
    site.ready("p");
    assert_eq!(site.real().field("pod/p", ".spec.priority"), "77");
    drop(public);
    site.await_gone("priorityclass/fidelity-public");
}
