//! Where a pod may run. Rules about other pods keep their meaning, and see this tenant's pods alone.

use serde_json::{Value, json};
use vc_tenancy::keys;

use super::facts::is_daemon;
use crate::Profile;
use crate::json::{Json, is_set};
use crate::metadata::namespace_selector;
use crate::policy::Policy;

/// Those that take effect. A pod that is tied to a node of the tenant's own pool may tolerate anything.
pub fn tolerations(policy: &Policy, spec: &Value, is_in_pool: bool) -> Vec<Value> {
    let mut kept = Vec::new();
    for toleration in spec["tolerations"].items() {
        if is_in_pool || policy.tolerations.allows(toleration["key"].text()) {
            kept.push(toleration.clone());
        } else if toleration["key"].text().is_empty() {
            // It stands for every key, so for each that is granted.
            for key in policy.tolerations.names() {
                let mut narrowed = toleration.clone();
                narrowed.set("key", key.as_str());
                kept.push(narrowed);
            }
        }
    }
    kept
}

/// About the tolerations that [`tolerations`] leaves out.
pub fn warnings(policy: &Policy, spec: &Value, is_in_pool: bool) -> Vec<String> {
    let keys = spec["tolerations"].items().iter().map(|toleration| toleration["key"].text());
    let warning = |key: &str| match key {
        "" => format!(
            "a toleration without a key holds only for the taints granted to this cluster: {}",
            policy.tolerations
        ),
        key => format!("the toleration of {key:?} has no effect (granted: {})", policy.tolerations),
    };
    keys.filter(|key| !is_in_pool && !policy.tolerations.allows(key)).map(warning).collect()
}

/// Outside the tenant's own pool, the scheduler still has its say about a node that the pod names.
fn require_named_node(spec: &mut Value) {
    let Some(node) = Some(spec.unset("nodeName")).filter(is_set) else { return };
    let required = spec.at("affinity").at("nodeAffinity").at("requiredDuringSchedulingIgnoredDuringExecution");
    let terms = required.list("nodeSelectorTerms");
    if terms.is_empty() {
        terms.push(json!({}));
    }
    for term in terms {
        term.list("matchFields").push(json!({"key": "metadata.name", "operator": "In", "values": [node]}));
    }
}

/// What has picked the node did so by the labels in the tenant, which the real node may lack.
fn drop_settled_selection(spec: &mut Value, policy: &Policy, metadata: &Value, is_in_pool: bool) {
    if policy.leaves_to_tenant(spec) {
        spec.copy_from(&Value::Null, &["schedulerName", "nodeSelector"]);
        if let Some(affinity) = spec.get_mut("affinity") {
            affinity.unset("nodeAffinity");
        }
    } else if is_in_pool && is_daemon(&metadata["ownerReferences"]) {
        spec.unset("nodeSelector");
    }
}

pub(super) fn translate(spec: &mut Value, profile: &Profile, metadata: &Value, is_in_pool: bool) {
    let labels = &metadata["labels"];
    drop_settled_selection(spec, &profile.policy, metadata, is_in_pool);
    spec.set_or_omit("tolerations", tolerations(&profile.policy, spec, is_in_pool));
    if !is_in_pool {
        require_named_node(spec);
    }
    for (key, value) in &profile.policy.node_selector {
        spec.at("nodeSelector").set(key, value.as_str());
    }
    for constraint in spec.each("topologySpreadConstraints") {
        select_own_pods(constraint, profile, labels);
    }
    let Some(affinity) = spec.get_mut("affinity").and_then(Value::as_object_mut) else { return };
    for (_, rules) in affinity.iter_mut().filter(|(sort, _)| *sort != "nodeAffinity") {
        rules
            .each("requiredDuringSchedulingIgnoredDuringExecution")
            .for_each(|term| translate_term(term, profile, labels));
        for weighted in rules.each("preferredDuringSchedulingIgnoredDuringExecution") {
            translate_term(weighted.at("podAffinityTerm"), profile, labels);
        }
    }
}

fn translate_term(term: &mut Value, profile: &Profile, labels: &Value) {
    select_own_pods(term, profile, labels);
    term.each("namespaces").for_each(|namespace| *namespace = profile.super_namespace(namespace.text()).into());
    if term["namespaceSelector"] == json!({}) && !term["labelSelector"].is_null() {
        // When a pod goes, a scheduler retries at once only for terms whose namespaceSelector needs no label.
        // So the pod selector alone confines this one: to the tenant, and with this label to its copies.
        term.at("labelSelector").list("matchExpressions").push(json!({"key": keys::VC_NAME, "operator": "Exists"}));
    } else if !term["namespaceSelector"].is_null() {
        term.set("namespaceSelector", namespace_selector(&term["namespaceSelector"], &profile.uid));
    }
}

/// `matchLabelKeys` are resolved here, since one apiserver may already have done so and the other would refuse that.
fn select_own_pods(term: &mut Value, profile: &Profile, labels: &Value) {
    let mut selector = term.unset("labelSelector");
    for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        for key in term.unset(field).items() {
            let expression = json!({"key": key, "operator": operator, "values": [labels[key.text()]]});
            if !selector.is_null()
                && labels[key.text()].is_string()
                && !selector["matchExpressions"].items().contains(&expression)
            {
                selector.list("matchExpressions").push(expression);
            }
        }
    }
    // A missing selector matches no pod.
    if !selector.is_null() {
        selector = profile.filter.pod_selector(&selector);
        selector.at("matchLabels").set(keys::CLUSTER, profile.cluster_key.as_str());
        term.set("labelSelector", selector);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    #[test]
    fn a_term_over_all_namespaces_stays_in_the_tenant() {
        let term = json!({"labelSelector": {}, "namespaceSelector": {}, "namespaces": ["a"], "matchLabelKeys": ["hash", "absent"]});
        let mut spec =
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term, {}]}}});
        translate(&mut spec, &profile(json!({})), &json!({"labels": {"hash": "1"}}), false);
        let expected = json!({
            "labelSelector": {"matchLabels": {keys::CLUSTER: "key"}, "matchExpressions": [{"key": "hash", "operator": "In", "values": ["1"]},
                {"key": keys::VC_NAME, "operator": "Exists"}]},
            "namespaceSelector": {},
            "namespaces": ["key-a"],
        });
        assert_eq!(
            spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"],
            json!([expected, {}])
        );
    }

    #[test]
    fn only_granted_taints_are_tolerated_outside_the_pool() {
        let policy = profile(json!({"tolerations": ["gpu", "spot"]})).policy;
        let spec = json!({"tolerations": [{"key": "gpu"}, {"key": "control-plane"}, {"effect": "NoSchedule"}]});
        let granted =
            json!([{"key": "gpu"}, {"key": "gpu", "effect": "NoSchedule"}, {"key": "spot", "effect": "NoSchedule"}]);
        assert_eq!((json!(tolerations(&policy, &spec, false)), warnings(&policy, &spec, false).len()), (granted, 2));
        assert_eq!((tolerations(&policy, &spec, true).len(), warnings(&policy, &spec, true).len()), (3, 0));
    }

    #[test]
    fn a_pod_that_the_tenant_has_placed_keeps_only_the_operators_selector() {
        let profile = profile(json!({"nodePool": {"pool": "a"}, "nodeSelector": {"pool": "a"}}));
        let translated = |is_in_pool| {
            let mut spec = json!({"schedulerName": "mine", "nodeName": "n", "nodeSelector": {"own": "label"},
                "affinity": {"nodeAffinity": {"future": 1}}});
            translate(&mut spec, &profile, &Value::Null, is_in_pool);
            spec
        };
        assert_eq!(translated(true), json!({"nodeName": "n", "nodeSelector": {"pool": "a"}, "affinity": {}}));
        let outside = translated(false);
        assert_eq!((&outside["nodeName"], crate::policy::pod::named_node(&outside)), (&Value::Null, Some("n")));
    }

    #[test]
    fn a_named_node_is_required_in_each_term() {
        let required =
            json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "a"}]}, {"matchExpressions": [{"key": "b"}]}]});
        let mut spec = json!({"nodeName": "n", "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}});
        require_named_node(&mut spec);
        let terms =
            &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
        assert_eq!([&terms[0]["matchFields"][0]["values"][0], &terms[1]["matchFields"][0]["values"][0]], ["n"; 2]);
        assert!(spec["nodeName"].is_null());
    }

    #[test]
    fn a_term_over_some_namespaces_selects_among_the_tenants() {
        let mut term = json!({"labelSelector": {}, "namespaceSelector": {"matchLabels": {"team": "a"}}});
        translate_term(&mut term, &profile(json!({})), &Value::Null);
        assert_eq!(term["namespaceSelector"]["matchLabels"][keys::TENANT], "red-uid");
    }
}
