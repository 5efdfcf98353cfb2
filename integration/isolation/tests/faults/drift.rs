//! Someone changes the copies.

use isolation_integration::{Replica, Scaled, Site, config_map, list, object, pending_pod, pod};
use serde_json::{Value, json};
use vc_harness::{Run, eventually, eventually_eq};

use crate::witness::{SHAKY, Witness, alone};

/// An object of each kind that goes down by default, and a merge patch that spoils its copy.
fn every_kind(name: &str) -> Vec<(Value, Value)> {
    let labelled = json!({"metadata": {"labels": {"tier": "spoilt"}}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let selector = json!({"matchLabels": {"app": "web"}});
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": "outside"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["192.0.2.1"]}],
    });
    vec![
        (config_map(name, "a"), json!({"data": {"key": "spoilt"}})),
        (object("Secret", name, json!({"stringData": {"key": "a"}})), json!({"data": {"spoilt": "YQ=="}})),
        (
            object("Service", name, json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}})),
            json!({"spec": {"selector": {"app": "spoilt"}}}),
        ),
        (object("EndpointSlice", name, slice), json!({"ports": [{"name": "spoilt", "port": 1}]})),
        (
            object("NetworkPolicy", name, json!({"spec": {"podSelector": selector}})),
            json!({"spec": {"podSelector": {"matchLabels": {"app": "spoilt"}}}}),
        ),
        (object("PersistentVolumeClaim", name, json!({"spec": claim})), labelled.clone()),
        // Its labels and annotations are the operator's to set.
        (object("ServiceAccount", name, json!({})), json!({"automountServiceAccountToken": true})),
        (object("PodDisruptionBudget", name, json!({"spec": {"selector": selector, "maxUnavailable": 1}})), labelled),
        (pending_pod(name, json!({}), json!({})), json!({"metadata": {"annotations": {"note": "spoilt"}}})),
    ]
}

fn path(object: &Value) -> String {
    format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
}

/// Has a `changed`, a `deleted` and an `orphaned` object of each kind.
fn populate(site: &Site) {
    site.apply(object("Service", "outside", json!({"spec": {"ports": [{"port": 80}]}})));
    let objects: Vec<_> =
        ["changed", "deleted", "orphaned"].into_iter().flat_map(every_kind).map(|pair| pair.0).collect();
    // Only the Secrets that are used go down.
    let secrets = ["changed", "deleted", "orphaned"].map(|name| json!({"name": name}));
    site.apply(list(objects.iter().cloned().chain([pending_pod(
        "user",
        json!({}),
        json!({"imagePullSecrets": secrets}),
    )])));
    eventually("the copies", || site.below.command(&["get"]).args(objects.iter().map(path)).attempt());
}

fn paths(name: &str) -> Vec<String> {
    every_kind(name).iter().map(|(object, _)| path(object)).collect()
}

fn spoil(site: &Site) {
    for (object, patch) in every_kind("changed") {
        site.below.kubectl(&["patch", &path(&object), "--type=merge", "--patch", &patch.to_string()]);
    }
    site.below.command(&["delete", "--wait=false"]).args(paths("deleted")).succeeds();
    site.command(&["delete", "--wait=false"]).args(paths("orphaned")).succeeds();
}

fn await_copies_without(site: &Site, paths: &[String], words: &str) {
    eventually(&format!("{paths:?} without {words:?}"), || {
        let copies = site.below.command(&["get", "--output=json"]).args(paths).attempt()?;
        if copies.contains(words) { Err(copies) } else { Ok(()) }
    });
}

fn assert_repaired(site: &Site) {
    await_copies_without(site, &paths("changed"), "spoilt");
    await_copies_without(site, &paths("changed"), r#""automountServiceAccountToken": true"#);
    // A pod never goes down twice, so its original follows it.
    eventually_eq("the pod to go", false, || site.exists("pod/deleted"));
    let mut recreated = paths("deleted");
    recreated.retain(|path| path != "Pod/deleted");
    await_copies_without(site, &recreated, "deletionTimestamp");
    eventually_eq("the orphans to go", "", || {
        site.below.command(&["get", "--ignore-not-found", "--output=name"]).args(paths("orphaned")).succeeds()
    });
    assert_eq!(site.copy("service/deleted")["spec"]["clusterIP"], site.field("service/deleted", ".spec.clusterIP"));
}

#[test]
fn drift_of_every_kind_is_repaired_at_once() {
    let _alone = alone();
    let site = Site::new(SHAKY, "drift");
    populate(&site);
    spoil(&site);
    assert_repaired(&site);

    site.kubectl(&["delete", "storageclass/immediate", "--wait=false"]);
    eventually_eq("what came up to come up again", true, || site.exists("storageclass/immediate"));

    let host = &site.below;
    let (namespace, level) = (format!("namespace/{}", site.super_name), "pod-security.kubernetes.io/enforce");
    host.kubectl(&["label", "--overwrite", &namespace, &format!("{level}=privileged")]);
    eventually_eq("the level", "baseline", || host.get(&namespace)["metadata"]["labels"][level].take());
    let policies = host.field("networkpolicies", ".items[*].metadata.name");
    host.kubectl(&["delete", "networkpolicies", "--all", "--wait=false"]);
    eventually_eq("the fence", policies, || host.field("networkpolicies", ".items[*].metadata.name"));
}

#[test]
#[ignore = "slow: restarts the syncer"]
fn drift_while_the_syncer_is_down_is_repaired_and_counted() {
    let _alone = alone();
    let mut witness = Witness::new(SHAKY, "downtime");
    populate(&witness);
    witness.apply(list([pod("evicted", json!({}), json!({})), pending_pod("replaced", json!({}), json!({}))]));
    witness.await_condition("pod/evicted", "Ready");
    let predecessor = witness.copy("pod/replaced")["metadata"]["uid"].take();
    let finished =
        witness.kubectl(&["get", "pods", "--selector=job-name=once", "--output=jsonpath={.items[0].metadata.name}"]);

    let down = Scaled::to(0);
    Replica::all::<0>();
    spoil(&witness);
    witness.below.kubectl(&["delete", "pod", "evicted", &finished]);
    witness.forget_copy(&finished);
    witness.kubectl(&["delete", "pod/replaced", "--force"]);
    witness.apply(pending_pod("replaced", json!({}), json!({})));
    drop(down);

    assert_repaired(&witness);
    // As when a node goes: a pod that has run is never started a second time.
    eventually_eq("the evicted pod to go", false, || witness.exists("pod/evicted"));
    eventually_eq("a new copy", false, || witness.copy("pod/replaced")["metadata"]["uid"] == predecessor);
    assert!(!witness.below.exists("pod/evicted") && !witness.below.exists(&format!("pod/{finished}")));
    witness.assert_copies_unharmed();
    assert_eq!(witness.runs(), ["once-0"]);

    let metrics = Replica::only().metrics().unwrap();
    for (object, _) in every_kind("") {
        let kind = object["kind"].as_str().unwrap();
        assert!(metrics.sum("scan_found_total", &[kind]) >= 3.0, "the drift of {kind} was not counted");
    }
}
