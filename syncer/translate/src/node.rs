//! What a tenant is shown of a real node. What the tenant adds to that stays, as it would on a kubelet's node.

pub mod room;

use serde_json::{Value, json};
use vc_tenancy::{VN_AGENT_PORT, keys};

use crate::json::Json;
use crate::policy::Policy;

/// Keeps DaemonSets and the tenant's schedulers off the nodes that are visible only because a pod happens to run there.
const OUTSIDE_POOL: &str = "tenancy.x-k8s.io/outside-pool";
/// Annotations: the keys of the taints, labels and resources that the syncer has set, joined by commas.
const TAINTS: &str = "tenancy.x-k8s.io/taints";
const LABELS: &str = "tenancy.x-k8s.io/labels";
const RESOURCES: &str = "tenancy.x-k8s.io/resources";
/// Annotation, `true` while the tenant may cordon the node. It may not uncordon one that the operator has cordoned.
const MAY_CORDON: &str = "tenancy.x-k8s.io/may-cordon";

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

/// `metadata` marks it as the real node's image.
pub fn translate(mut node: Value, mut metadata: Value, policy: &Policy, shown_labels: &[String]) -> Value {
    let mut labels = node["metadata"]["labels"].strings();
    labels.retain(|key, _| shows_label(key, policy, shown_labels));
    labels.iter().for_each(|(key, value)| metadata.at("labels").set(key, value.as_str()));
    metadata.at("labels").set(keys::VIRTUAL_NODE, "true");

    let taints = taints(&node, policy);
    let may_cordon = policy.pools(&node["metadata"]["labels"]) && node["spec"]["unschedulable"] != true;
    let annotations = metadata.at("annotations");
    annotations.set(TAINTS, taints.iter().map(|taint| taint["key"].text()).collect::<Vec<_>>().join(","));
    annotations.set(LABELS, Vec::from_iter(labels.into_keys()).join(","));
    annotations.set(RESOURCES, Vec::from_iter(node["status"]["capacity"].strings().into_keys()).join(","));
    annotations.set(MAY_CORDON, may_cordon.to_string());
    let mut spec = json!({});
    spec.set_or_omit("taints", taints);
    spec.copy_from(&node["spec"], &["unschedulable"]);

    let mut status = node.unset("status");
    // An apiserver would prefer a host name, which only the super cluster can resolve.
    status.list("addresses").retain(|address| address["type"] == "InternalIP");
    status.set("daemonEndpoints", json!({"kubeletEndpoint": {"Port": VN_AGENT_PORT}}));
    json!({"metadata": metadata, "spec": spec, "status": status})
}

/// They steer the tenant's DaemonSets and schedulers.
fn taints(node: &Value, policy: &Policy) -> Vec<Value> {
    let labels = &node["metadata"]["labels"];
    if policy.node_pool.is_empty() {
        return Vec::new();
    }
    if !policy.pools(labels) || policy.node_selector.iter().any(|(key, value)| labels[key] != **value) {
        return vec![json!({"key": OUTSIDE_POOL, "effect": "NoSchedule"})];
    }
    // The tenant's controller-manager derives its own from the conditions. Evicting is for the super cluster to do,
    // but a scheduler that did not know of it would fill the node again and again.
    let is_copied = |taint: &&Value| {
        !taint["key"].text().starts_with("node.kubernetes.io/")
            && (taint["effect"] != "NoExecute" || policy.own_scheduler)
    };
    node["spec"]["taints"].items().iter().filter(is_copied).cloned().collect()
}

fn lists(node: &Value, annotation: &str, key: &str) -> bool {
    node["metadata"]["annotations"][annotation].text().split(',').any(|listed| listed == key)
}

/// Brings an image's spec up to date, and removes the labels that the real node has lost.
pub fn update(image: &mut Value, desired: &Value) {
    let before = image.clone();
    if let Some(labels) = image.at("metadata").at("labels").as_object_mut() {
        labels.retain(|key, _| !lists(&before, LABELS, key) || lists(desired, LABELS, key));
    }

    let (present, wanted) = (before["spec"]["taints"].items(), desired["spec"]["taints"].items());
    let stays = |taint: &&Value| !lists(&before, TAINTS, taint["key"].text()) || wanted.contains(taint);
    let taints = present.iter().filter(stays).chain(wanted.iter().filter(|taint| !present.contains(taint)));
    let spec = image.at("spec");
    spec.set_or_omit("taints", taints.cloned().collect::<Value>());
    if [&before, desired].iter().any(|node| node["metadata"]["annotations"][MAY_CORDON] != "true") {
        spec.copy_from(&desired["spec"], &["unschedulable"]);
    }
}

/// A kubelet offers the extended resources that someone has added to its node's capacity.
pub fn keep_added_resources(desired: &mut Value, image: &Value) {
    if image["metadata"]["annotations"][RESOURCES].is_null() {
        return;
    }
    let mut others = image["status"]["capacity"].strings();
    others.retain(|name, _| name.contains('/') && !lists(desired, RESOURCES, name));
    for (name, amount) in others {
        if lists(image, RESOURCES, &name) {
            // It stays listed until the status has lost it, which is another write.
            let annotations = desired.at("metadata").at("annotations");
            annotations.set(RESOURCES, format!("{},{name}", annotations[RESOURCES].text()));
        } else {
            desired.at("status").at("capacity").set(&name, amount.as_str());
            desired.at("status").at("allocatable").set(&name, amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    /// The image of a real node with this merge patch.
    fn image_of(changes: Value, policy: Value) -> Value {
        let mut node = json!({
            "metadata": {"name": "n", "labels": {"kubernetes.io/os": "linux", "billing": "x", "pool": "a"}},
            "spec": {"providerID": "x", "taints": [{"key": "gpu", "effect": "NoSchedule"}, {"key": "x", "effect": "NoExecute"}]},
            "status": {"addresses": [{"type": "Hostname", "address": "x"}, {"type": "InternalIP", "address": "10.0.0.1"}]},
        });
        json_patch::merge(&mut node, &changes);
        translate(node, json!({}), &profile(policy).policy, &["kubernetes.io/".into()])
    }

    fn virtual_node(pool: Value) -> Value {
        image_of(json!({}), json!({"nodePool": pool}))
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
        update(&mut image, &virtual_node(json!({"pool": "a"})));
        assert_eq!(image["spec"]["taints"], json!([{"key": "own"}, {"key": "gpu", "effect": "NoSchedule"}]));
    }

    #[test]
    fn a_scheduler_is_kept_off_a_node_that_would_refuse_or_evict_its_pods() {
        let taints = |policy| image_of(json!({}), policy)["spec"]["taints"].take();
        assert_eq!(taints(json!({"nodePool": {"pool": "a"}, "ownScheduler": true}))[1]["effect"], "NoExecute");
        assert_eq!(taints(json!({"nodePool": {"pool": "a"}, "nodeSelector": {"ssd": ""}}))[0]["key"], OUTSIDE_POOL);
    }

    #[test]
    fn a_label_goes_with_the_real_one_and_the_tenants_own_stays() {
        let mut image = image_of(json!({"metadata": {"labels": {"kubernetes.io/old": ""}}}), json!({}));
        image.at("metadata").at("labels").set("kubernetes.io/own", "");
        update(&mut image, &virtual_node(json!({})));
        let labels = Vec::from_iter(image["metadata"]["labels"].strings().into_keys());
        assert_eq!(labels, ["kubernetes.io/os", "kubernetes.io/own", keys::VIRTUAL_NODE]);
    }

    #[test]
    fn a_tenants_cordon_holds_in_its_pool_and_the_operators_comes_and_goes() {
        let pool = || json!({"nodePool": {"pool": "a"}});
        let (open, closed) = (image_of(json!({}), pool()), image_of(json!({"spec": {"unschedulable": true}}), pool()));
        let outside = virtual_node(json!({}));
        for (image, tenants_wish, real, expected) in [
            (&open, true, &open, true),
            (&open, false, &closed, true),
            (&closed, false, &closed, true),
            (&closed, true, &open, false),
            (&outside, true, &outside, false),
        ] {
            let mut image = image.clone();
            image.at("spec").set("unschedulable", tenants_wish.then_some(true));
            update(&mut image, real);
            assert_eq!(image["spec"]["unschedulable"] == true, expected, "{tenants_wish}: {real}");
        }
    }

    #[test]
    fn an_added_resource_is_offered_and_a_real_one_can_be_neither_kept_nor_raised() {
        let with = |capacity| image_of(json!({"status": {"capacity": capacity}}), json!({}));
        let mut image = with(json!({"cpu": "2", "vendor.test/gone": "1"}));
        image
            .at("status")
            .at("capacity")
            .copy_from(&json!({"cpu": "9", "own.test/dongle": "3"}), &["cpu", "own.test/dongle"]);
        let mut desired = with(json!({"cpu": "2"}));
        keep_added_resources(&mut desired, &image);
        assert_eq!(desired["status"]["capacity"], json!({"cpu": "2", "own.test/dongle": "3"}));
        assert_eq!(desired["status"]["allocatable"], json!({"own.test/dongle": "3"}));
        assert!(lists(&desired, RESOURCES, "vendor.test/gone"));
    }
}
