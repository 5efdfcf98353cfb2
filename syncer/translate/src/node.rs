//! What a tenant is shown of a real node.

use serde_json::{Value, json};
use vc_tenancy::{VN_AGENT_PORT, keys};

use crate::json::Json;
use crate::policy::Policy;

/// Keeps DaemonSets off the nodes that are visible only because a pod happens to run there.
const OUTSIDE_POOL: &str = "tenancy.x-k8s.io/outside-pool";
/// Annotation: the keys of the taints that the syncer has set.
const TAINTS: &str = "tenancy.x-k8s.io/taints";

/// Images and volumes are other tenants' too. Heartbeats would make every node a reason to write.
pub fn trim(node: &mut Value) {
    let status = node.at("status");
    status.copy_from(&Value::Null, &["images", "volumesInUse", "volumesAttached"]);
    for condition in status.each("conditions") {
        condition.set("lastHeartbeatTime", condition["lastTransitionTime"].clone());
    }
}

fn shows_label(key: &str, policy: &Policy, shown_labels: &[String]) -> bool {
    policy.node_pool.contains_key(key)
        || policy.node_selector.contains_key(key)
        || shown_labels.iter().any(|prefix| key.starts_with(prefix))
}

pub fn drop_outdated_labels(image: &mut Value, desired: &Value, policy: &Policy, shown_labels: &[String]) {
    // The tenant's controller-manager would put these back at once.
    let is_derived = |key: &str| matches!(key, "beta.kubernetes.io/os" | "beta.kubernetes.io/arch");
    if let Some(labels) = image.at("metadata").at("labels").as_object_mut() {
        labels.retain(|key, _| {
            !shows_label(key, policy, shown_labels) || is_derived(key) || !desired["metadata"]["labels"][key].is_null()
        });
    }
}

/// `metadata` marks it as the real node's image.
pub fn translate(mut node: Value, mut metadata: Value, policy: &Policy, shown_labels: &[String]) -> Value {
    for (key, value) in node["metadata"]["labels"].strings() {
        if shows_label(&key, policy, shown_labels) {
            metadata.at("labels").set(&key, value);
        }
    }
    metadata.at("labels").set(keys::VIRTUAL_NODE, "true");

    let taints = taints(&node, policy);
    metadata
        .at("annotations")
        .set(TAINTS, taints.iter().map(|taint| taint["key"].text()).collect::<Vec<_>>().join(","));
    let mut spec = json!({});
    spec.set_or_omit("taints", taints);
    spec.copy_from(&node["spec"], &["unschedulable"]);

    let mut status = node.unset("status");
    // An apiserver would prefer a host name, which only the super cluster can resolve.
    status.list("addresses").retain(|address| address["type"] == "InternalIP");
    status.set("daemonEndpoints", json!({"kubeletEndpoint": {"Port": VN_AGENT_PORT}}));
    json!({"metadata": metadata, "spec": spec, "status": status})
}

/// Taints only steer the tenant's DaemonSets. None evicts, which is for the super cluster to do.
fn taints(node: &Value, policy: &Policy) -> Vec<Value> {
    if policy.node_pool.is_empty() {
        return Vec::new();
    }
    if !policy.pools(&node["metadata"]["labels"]) {
        return vec![json!({"key": OUTSIDE_POOL, "effect": "NoSchedule"})];
    }
    // The tenant's controller-manager derives its own from the conditions.
    let is_copied =
        |taint: &&Value| !taint["key"].text().starts_with("node.kubernetes.io/") && taint["effect"] != "NoExecute";
    node["spec"]["taints"].items().iter().filter(is_copied).cloned().collect()
}

pub fn update_spec(image: &mut Value, desired: &Value) {
    let set_before = image["metadata"]["annotations"][TAINTS].text().to_owned();
    let wanted = desired["spec"]["taints"].items();
    let is_outdated = |taint: &Value| set_before.split(',').any(|key| taint["key"] == key) && !wanted.contains(taint);
    let mut taints: Vec<Value> =
        image["spec"]["taints"].items().iter().filter(|taint| !is_outdated(taint)).cloned().collect();
    taints.extend(wanted.iter().filter(|taint| !image["spec"]["taints"].items().contains(taint)).cloned());
    let spec = image.at("spec");
    spec.set_or_omit("taints", taints);
    spec.copy_from(&desired["spec"], &["unschedulable"]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    fn virtual_node(pool: Value) -> Value {
        let node = json!({
            "metadata": {"name": "n", "labels": {"kubernetes.io/os": "linux", "billing": "x", "pool": "a"}},
            "spec": {"providerID": "x", "taints": [{"key": "gpu", "effect": "NoSchedule"}, {"key": "x", "effect": "NoExecute"}]},
            "status": {"addresses": [{"type": "Hostname", "address": "x"}, {"type": "InternalIP", "address": "10.0.0.1"}]},
        });
        translate(node, json!({}), &profile(json!({"nodePool": pool})).policy, &["kubernetes.io/".into()])
    }

    #[test]
    fn it_points_at_vn_agent_and_shows_nothing_private() {
        let node = virtual_node(json!({}));
        assert!(!node.to_string().contains("\"x\""), "{node}");
        assert_eq!(node["status"]["addresses"][0]["address"], "10.0.0.1");
        assert_eq!(node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"], 10550);
    }

    #[test]
    fn joining_the_pool_swaps_our_taints_and_keeps_the_tenants() {
        let mut image = virtual_node(json!({"pool": "b"}));
        assert_eq!(image["spec"]["taints"][0]["key"], OUTSIDE_POOL);
        image.at("spec").list("taints").push(json!({"key": "own"}));
        update_spec(&mut image, &virtual_node(json!({"pool": "a"})));
        assert_eq!(image["spec"]["taints"], json!([{"key": "own"}, {"key": "gpu", "effect": "NoSchedule"}]));
    }

    #[test]
    fn a_label_goes_with_the_real_one_and_the_tenants_own_stays() {
        let mut image = json!({"metadata": {"labels": {"kubernetes.io/os": "linux", "kubernetes.io/old": "", "pool": "a", "own": ""}}});
        let (desired, profile) = (virtual_node(json!({})), profile(json!({"nodePool": {"pool": "a"}})));
        drop_outdated_labels(&mut image, &desired, &profile.policy, &["kubernetes.io/".into()]);
        assert_eq!(image["metadata"]["labels"], json!({"kubernetes.io/os": "linux", "own": ""}));
    }
}
