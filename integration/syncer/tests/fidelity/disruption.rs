//! Pods that the super cluster ends, and the budgets that hold it back.

use serde_json::json;
use syncer_integration::manifest::{budget, list, pod, template, workload};
use syncer_integration::{IDLE, Site, assert_contains, like_kubernetes};
use vc_harness::{eventually, eventually_eq};

like_kubernetes!(a_pod_that_is_taken_away_ends_for_good, budgets_hold_back_evictions);

fn a_pod_that_is_taken_away_ends_for_good(site: &Site) {
    let watched = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    site.apply(list([pod("evicted", IDLE, watched), pod("deleted", IDLE, json!({})), pod("forced", IDLE, json!({}))]));
    for name in ["evicted", "deleted", "forced"] {
        site.ready(name);
    }
    site.evict("evicted").unwrap();
    site.real().kubectl(&["delete", "pod/deleted", "--wait=false"]);
    site.real().kubectl(&["delete", "pod/forced", "--force", "--grace-period=0"]);

    // A Job's podFailurePolicy tells by this condition that the pod was not at fault.
    site.await_field("pod/evicted", ".status.phase", "Failed");
    let evicted = site.await_condition("pod/evicted", "DisruptionTarget");
    assert!(evicted["metadata"]["deletionTimestamp"].is_string());
    site.patch("pod/evicted", json!({"metadata": {"finalizers": null}}));
    eventually_eq("the pods to go", "", || site.kubectl(&["get", "pods", "--output=name"]));
    eventually_eq("the real pods to go", "", || site.real().kubectl(&["get", "pods", "--output=name"]));
}

fn budgets_hold_back_evictions(site: &Site) {
    // With a gate that nobody opens, only the pods that the test marks are healthy.
    let gated = json!({"spec": {"readinessGates": [{"conditionType": "example.com/healthy"}]}});
    site.apply(workload(
        "StatefulSet",
        "db",
        template("db", IDLE, gated),
        json!({"replicas": 3, "podManagementPolicy": "Parallel"}),
    ));
    let healthy = json!({"status": {"conditions": [{"type": "example.com/healthy", "status": "True"}]}}).to_string();
    for name in ["pod/db-0", "pod/db-1"] {
        site.await_condition(name, "ContainersReady");
        site.kubectl(&["patch", name, "--subresource=status", "--patch", &healthy]);
    }
    site.await_field("statefulset/db", ".status.readyReplicas", "2");

    for (spec, needed_and_allowed) in [
        (json!({"maxUnavailable": 2}), "1 1"),
        (json!({"maxUnavailable": 1}), "2 0"),
        (json!({"maxUnavailable": "50%"}), "1 1"),
        (json!({"minAvailable": "50%"}), "2 0"),
    ] {
        site.apply(budget("db", spec));
        let seen = || site.real().field("pdb/db", ".status['desiredHealthy', 'disruptionsAllowed']");
        eventually_eq("the budget", needed_and_allowed, seen);
    }
    assert_contains(&site.evict("db-0").unwrap_err(), "disruption budget");
    site.kubectl(&["delete", "pdb/db"]);
    eventually("the eviction", || site.evict("db-0"));

    // Without a controller there is no number to take a share of, and Kubernetes then evicts nothing.
    site.apply(pod("bare", IDLE, json!({})));
    site.ready("bare");
    site.apply(budget("bare", json!({"maxUnavailable": "100%"})));
    site.await_field("pdb/bare", ".status.currentHealthy", "1");
    eventually_eq("the budget", "1", || site.real().field("pdb/bare", ".status.currentHealthy"));
    assert_contains(&site.evict("bare").unwrap_err(), "disruption budget");
}
