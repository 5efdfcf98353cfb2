//! Where a pod may run. Rules about other pods keep their meaning, and see this tenant's pods alone.

use serde_json::{Value, json};
use vc_tenancy::keys;

use crate::Profile;
use crate::json::Json;
use crate::metadata::namespace_selector;

pub fn translate(spec: &mut Value, profile: &Profile, labels: &Value) {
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
        translate(&mut spec, &profile(json!({})), &json!({"hash": "1"}));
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
    fn a_term_over_some_namespaces_selects_among_the_tenants() {
        let mut term = json!({"labelSelector": {}, "namespaceSelector": {"matchLabels": {"team": "a"}}});
        translate_term(&mut term, &profile(json!({})), &Value::Null);
        assert_eq!(term["namespaceSelector"]["matchLabels"][keys::TENANT], "red-uid");
    }
}
