//! Which labels and annotations cross between a tenant and the super cluster, and how selectors keep their meaning.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json};
use vc_tenancy::keys;
use vc_tenancy::names::short_hash;

use crate::json::Json;

const SECTIONS: [&str; 2] = ["labels", "annotations"];
/// Goes up for every tenant, as it did in the Go original.
const ALWAYS_TRANSPARENT: &str = "transparency.tenancy.x-k8s.io";
/// The super cluster's controllers write these on a claim. No policy makes them the tenant's, or we would undo that.
const OF_VOLUME_CONTROLLERS: [&str; 3] =
    ["pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/storage-provisioner"];
/// An apiserver takes 256 KiB. The rest is for what the syncer and the super cluster add later.
const MAX_ANNOTATIONS: usize = 248 << 10;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rules {
    blocked_domains: Vec<String>,
    blocked_prefixes: Vec<String>,
    allowed_prefixes: Vec<String>,
}

pub struct Filter {
    rules: Rules,
    opaque: Vec<String>,
    transparent: Vec<String>,
}

impl Filter {
    pub fn new(rules: &Rules, opaque: &[String], transparent: &[String]) -> Self {
        let transparent = transparent.iter().cloned().chain([ALWAYS_TRANSPARENT.to_owned()]).collect();
        Self { rules: rules.clone(), opaque: opaque.to_vec(), transparent }
    }

    /// Whether a tenant's label or annotation is copied down as it is.
    pub fn passes(&self, key: &str) -> bool {
        if is_in_domain(key, keys::DOMAIN) || has_prefix(key, &self.opaque) || has_prefix(key, &self.transparent) {
            return false;
        }
        if OF_VOLUME_CONTROLLERS.iter().any(|prefix| key.starts_with(prefix)) {
            return false;
        }
        let Rules { blocked_domains, blocked_prefixes, allowed_prefixes } = &self.rules;
        has_prefix(key, allowed_prefixes)
            || !(has_prefix(key, blocked_prefixes) || blocked_domains.iter().any(|domain| is_in_domain(key, domain)))
    }

    /// Whether it is the operator's policy that keeps this key back, and not the tenant's own wish or our own mark.
    pub fn blocks(&self, key: &str) -> bool {
        !self.passes(key)
            && !is_in_domain(key, keys::DOMAIN)
            && !has_prefix(key, &self.opaque)
            && !has_prefix(key, &self.transparent)
    }

    /// A pod label's key in the super cluster. One that may not pass gets a harmless key, since selectors need it.
    pub fn pod_label<'a>(&self, key: &'a str) -> Cow<'a, str> {
        if self.passes(key) { key.into() } else { escaped_label(key).into() }
    }

    pub fn pod_selector(&self, selector: &Value) -> Value {
        with_keys(selector, |key| self.pod_label(key).into_owned())
    }

    /// Gives `current` the labels and annotations of `desired`. Keys that only the super cluster can have set stay.
    /// So do, unless the tenant's keys are `mirrored` there, all that are not the syncer's own.
    pub fn merge_down(&self, current: &mut Value, desired: &Value, mirrored: bool) {
        for section in SECTIONS {
            let mut merged = current.unset(section);
            if let Some(members) = merged.as_object_mut() {
                members.retain(|key, _| !(is_own(key) || (mirrored && self.passes(key))));
            }
            for (key, value) in desired[section].as_object().into_iter().flatten() {
                merged.set(key, value.clone());
            }
            current.set_or_omit(section, merged);
        }
    }

    /// The original's metadata with the copy's transparent keys, unless it has them.
    pub fn merge_up(&self, original: &Value, copy: &Value) -> Option<Value> {
        let mut merged = None;
        for section in SECTIONS {
            for (key, value) in copy[section].as_object().into_iter().flatten() {
                let goes_up = has_prefix(key, &self.transparent) && !has_prefix(key, &self.opaque) && !is_own(key);
                if goes_up && original[section][key] != *value {
                    merged.get_or_insert_with(|| original.clone()).at(section).set(key, value.clone());
                }
            }
        }
        merged
    }
}

/// Makes room for the syncer's own annotations, by leaving out the largest of the tenant's.
pub fn fit_annotations(metadata: &mut Value) {
    let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) else { return };
    let size = |(key, value): (&String, &Value)| key.len() + value.text().len();
    let mut total: usize = annotations.iter().map(size).sum();
    if total <= MAX_ANNOTATIONS {
        return;
    }
    let tenants = annotations.iter().filter(|(key, _)| !is_own(key));
    let mut by_size: Vec<(usize, String)> = tenants.map(|member| (size(member), member.0.clone())).collect();
    by_size.sort_unstable();
    while total > MAX_ANNOTATIONS
        && let Some((size, key)) = by_size.pop()
    {
        annotations.remove(&key);
        total -= size;
    }
}

/// An Argo CD of the super cluster takes whatever has an Application's name in this label for its own, and prunes it.
pub fn disown_argo_cd(metadata: &mut Value) {
    if metadata["labels"]["app.kubernetes.io/instance"].is_string() {
        let annotations = metadata.at("annotations");
        annotations.set("argocd.argoproj.io/compare-options", "IgnoreExtraneous");
        annotations.set("argocd.argoproj.io/sync-options", "Prune=false,Delete=false");
    }
}

/// The key under which a label is kept that must mean nothing to the super cluster.
pub fn escaped_label(key: &str) -> String {
    format!("label.{}/{}", keys::DOMAIN, short_hash(key, 20))
}

/// Selects the super namespaces of those of the tenant's namespaces that `selector` selects.
pub fn namespace_selector(selector: &Value, vc_uid: &str) -> Value {
    let mut selector = with_keys(selector, escaped_label);
    selector.at("matchLabels").set(keys::TENANT, vc_uid);
    selector
}

fn with_keys(selector: &Value, rename: impl Fn(&str) -> String) -> Value {
    if selector.is_null() {
        return Value::Null;
    }
    let mut renamed = json!({});
    let labels = selector["matchLabels"].strings().into_iter().map(|(key, value)| (rename(&key), Value::from(value)));
    renamed.set_or_omit("matchLabels", Value::Object(labels.collect()));
    renamed.set_or_omit("matchExpressions", selector["matchExpressions"].items());
    for expression in renamed.each("matchExpressions") {
        expression.set("key", rename(expression["key"].text()));
    }
    renamed
}

fn is_own(key: &str) -> bool {
    is_in_domain(key, keys::DOMAIN) && !key.starts_with(ALWAYS_TRANSPARENT)
}

fn has_prefix(key: &str, prefixes: &[String]) -> bool {
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

fn is_in_domain(key: &str, domain: &str) -> bool {
    key.split_once('/').is_some_and(|(own, _)| is_within(own, domain))
}

/// Whether `name` is `domain` or lies below it. An apiserver takes annotation keys in either case.
pub fn is_within(name: &str, domain: &str) -> bool {
    let Some((below, end)) = name.len().checked_sub(domain.len()).and_then(|at| name.split_at_checked(at)) else {
        return false;
    };
    end.eq_ignore_ascii_case(domain) && (below.is_empty() || below.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::json::{Strings, selects};
    use crate::testing::{profile, seeded};

    const KEYS: &str = r"(app\.kubernetes\.io/|node\.kubernetes\.io/|secret\.|tenancy\.x-k8s\.io/|)[ab]";

    #[test]
    fn keys_that_steer_the_super_cluster_stay_behind() {
        let filter = profile(json!({})).filter;
        for key in ["app", "app.kubernetes.io/name", "statefulset.kubernetes.io/pod-name", "notk8s.io/a"] {
            assert!(filter.passes(key), "{key}");
        }
        for key in [
            "pod-security.kubernetes.io/enforce",
            "K8S.V1.CNI.CNCF.IO/networks",
            "io.katacontainers.config.hypervisor.kernel",
            "label.tenancy.x-k8s.io/a",
            "secret.example.com/a",
            "up.example.com/a",
        ] {
            assert!(!filter.passes(key), "{key}");
        }
    }

    #[test]
    fn a_copy_with_an_applications_label_tells_argo_cd_to_leave_it_alone() {
        let options = |label: &str| {
            let copy = profile(json!({})).metadata_down(&crate::Key::new("a", "b"), &json!({"labels": {label: "web"}}));
            copy["annotations"]["argocd.argoproj.io/sync-options"].clone()
        };
        assert_eq!(options("app.kubernetes.io/instance"), "Prune=false,Delete=false");
        assert_eq!(options("app"), Value::Null);
    }

    #[test]
    fn what_volume_controllers_write_is_theirs_under_any_policy() {
        let filter = profile(json!({"metadata": {"blockedDomains": []}})).filter;
        assert!(filter.passes("kubernetes.io/name") && !filter.passes("volume.kubernetes.io/selected-node"));
    }

    #[test]
    fn removals_are_mirrored_and_the_super_clusters_keys_stay() {
        let filter = profile(json!({})).filter;
        let current = json!({"labels": {"old": "1", "cni.projectcalico.org/a": "1", "up.a": "1", keys::CLUSTER: "1"}});
        let merged = |mirrored| {
            let mut merged = current.clone();
            filter.merge_down(&mut merged, &json!({"labels": {"new": "1"}}), mirrored);
            merged["labels"].strings().into_keys().collect::<Vec<_>>()
        };
        assert_eq!(merged(true), ["cni.projectcalico.org/a", "new", "up.a"]);
        assert_eq!(merged(false), ["cni.projectcalico.org/a", "new", "old", "up.a"]);
    }

    #[test]
    fn the_largest_annotations_make_room_and_our_own_stay() {
        let [large, small] = [140_000, 100].map(|length| "x".repeat(length));
        let mut metadata =
            json!({"annotations": {"large": large, "small": small, "downward.tenancy.x-k8s.io/a": large}});
        fit_annotations(&mut metadata);
        assert_eq!(
            Vec::from_iter(metadata["annotations"].strings().into_keys()),
            ["downward.tenancy.x-k8s.io/a", "small"]
        );
    }

    #[test]
    fn only_transparent_keys_go_up() {
        let filter = profile(json!({})).filter;
        let copy = json!({"annotations": {"up.a": "1", "other": "1", keys::CLUSTER: "key"}});
        let merged = filter.merge_up(&json!({}), &copy).unwrap();
        assert_eq!(merged, json!({"annotations": {"up.a": "1"}}));
        assert_eq!(filter.merge_up(&merged, &copy), None);
    }

    #[test]
    fn selectors_keep_their_meaning() {
        let filter = profile(json!({})).filter;
        let labels = || prop::collection::btree_map(KEYS, "[xy]", 0..4);
        let operator = prop::sample::select(vec!["In", "NotIn"]);
        proptest!(seeded(), |(labels in labels(), wanted in labels(), key in KEYS, operator in operator)| {
            let expression = json!({"key": key, "operator": operator, "values": ["x"]});
            let copied: Strings = labels.iter().map(|(key, value)| (filter.pod_label(key).into(), value.clone())).collect();
            for selector in [json!({"matchLabels": wanted}), json!({"matchExpressions": [expression]})] {
                prop_assert_eq!(selects(&filter.pod_selector(&selector), &copied), selects(&selector, &labels));
            }
        });
    }
}
