//! Labels and annotations that the policy keeps back, although their author meant them to have an effect.

use serde_json::Value;
use vc_tenancy::names::short_hash;

use crate::json::Json;
use crate::metadata::Filter;
use crate::{Refusal, refuse};

/// The older spellings of fields, which the syncer reads as those fields.
pub const INGRESS_CLASS: &str = "kubernetes.io/ingress.class";
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// On a pod's copy: the [`digest`] of its original's metadata, which shows when there is something new to warn of.
pub const DIGEST: &str = "tenancy.x-k8s.io/withheld";

/// These are notes, or act within the tenant, or are read by the syncer itself.
const NEED_NOT_GO_DOWN: [&str; 21] = [
    "addonmanager.kubernetes.io/",
    "argocd.argoproj.io/",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "config.kubernetes.io/",
    "container.apparmor.security.beta.kubernetes.io/",
    "controller.kubernetes.io/",
    "kubectl.kubernetes.io/",
    "kubernetes.io/change-cause",
    "kubernetes.io/cluster-service",
    "kubernetes.io/description",
    "kubernetes.io/enforce-mountable-secrets",
    "kubernetes.io/limit-ranger",
    "kubernetes.io/metadata.name",
    "kubernetes.io/name",
    "pod-security.kubernetes.io/",
    "pv.kubernetes.io/",
    "service.kubernetes.io/headless",
    "volume.beta.kubernetes.io/",
    "volume.kubernetes.io/",
    INGRESS_CLASS,
    SOURCE_RANGES,
];

/// What the keys of ingress controllers and clouds are called when they say who gets in.
const RESTRICTING: [&str; 24] = [
    "acl-",
    "address-pool",
    "address-type",
    "allow-http",
    "allowed-ip",
    "allowlist",
    "auth",
    "blacklist",
    "cidr",
    "denylist",
    "entrypoints",
    "internal",
    "jwt",
    "load-balancer-type",
    "middlewares",
    "modsecurity",
    "plugins",
    "private",
    "scheme",
    "security-group",
    "snippet",
    "source-range",
    "waf",
    "whitelist",
];
/// The values with which such a key asks for no restriction.
const OPEN: [&str; 8] = ["", "external", "false", "internet", "internet-facing", "nlb", "nlb-ip", "public"];

fn withheld<'a>(filter: &'a Filter, metadata: &'a Value) -> impl Iterator<Item = (&'static str, &'a str, &'a str)> {
    let members = |(sort, section): (&'static str, &'static str)| {
        metadata[section].as_object().into_iter().flatten().map(move |(key, value)| (sort, key.as_str(), value.text()))
    };
    let all = [("label", "labels"), ("annotation", "annotations")].into_iter().flat_map(members);
    all.filter(|(_, key, _)| filter.blocks(key) && !NEED_NOT_GO_DOWN.iter().any(|prefix| key.starts_with(prefix)))
}

pub fn warnings(filter: &Filter, metadata: &Value) -> Vec<String> {
    let warning =
        |(sort, key, _)| format!("the {sort} {key:?} is not passed on to the shared cluster, and has no effect there");
    withheld(filter, metadata).map(warning).collect()
}

/// Changes with the keys that are kept back. `None` if there are none.
pub fn digest(filter: &Filter, metadata: &Value) -> Option<String> {
    let keys: Vec<&str> = withheld(filter, metadata).map(|(_, key, _)| key).collect();
    (!keys.is_empty()).then(|| short_hash(&keys.join(" "), 8))
}

/// For what is published: refuses a key without which it would be open to more clients than its author asked for.
/// One that it had `before` is only warned of, since it is published already.
pub fn check_exposure(filter: &Filter, before: &Value, metadata: &Value) -> Result<(), Refusal> {
    let is_new = |sort: &str, key: &str, value: &str| before[format!("{sort}s")][key] != value;
    match withheld(filter, metadata).find(|(sort, key, value)| restricts(key, value) && is_new(sort, key, value)) {
        Some((sort, key, _)) => refuse!(
            "the {sort} {key:?} is not passed on to the shared cluster, so this would be published without that \
             protection; ask the operator to allow it, or remove it"
        ),
        None => Ok(()),
    }
}

fn restricts(key: &str, value: &str) -> bool {
    let (key, value) = (key.to_ascii_lowercase(), value.to_ascii_lowercase());
    let is_open = if key.ends_with("allow-http") { value == "true" } else { OPEN.contains(&value.as_str()) };
    !is_open && !key.contains("private-key") && RESTRICTING.iter().any(|word| key.contains(word))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::profile;

    #[test]
    fn a_protection_is_refused_another_effect_is_warned_of_and_a_note_is_neither() {
        let filter = profile(json!({})).filter;
        for (key, value, is_warned_of, is_refused) in [
            ("nginx.ingress.kubernetes.io/auth-url", "https://login.example", true, true),
            ("nginx.ingress.kubernetes.io/whitelist-source-range", "192.0.2.0/24", true, true),
            ("traefik.ingress.kubernetes.io/router.middlewares", "login", true, true),
            ("kubernetes.io/ingress.allow-http", "false", true, true),
            ("networking.gke.io/load-balancer-type", "Internal", true, true),
            ("service.beta.kubernetes.io/azure-load-balancer-internal", "true", true, true),
            ("service.beta.kubernetes.io/aws-load-balancer-scheme", "internal", true, true),
            ("service.beta.kubernetes.io/aws-load-balancer-scheme", "internet-facing", true, false),
            ("service.beta.kubernetes.io/aws-load-balancer-type", "nlb", true, false),
            ("nginx.ingress.kubernetes.io/rewrite-target", "/", true, false),
            ("kubectl.kubernetes.io/last-applied-configuration", "{}", false, false),
            ("cert-manager.io/private-key-size", "4096", true, false),
            ("example.com/auth", "yes", false, false),
            ("secret.example.com/auth", "yes", false, false),
        ] {
            let metadata = json!({"annotations": {key: value}});
            let outcome =
                (!warnings(&filter, &metadata).is_empty(), check_exposure(&filter, &Value::Null, &metadata).is_err());
            assert_eq!(outcome, (is_warned_of, is_refused), "{key}: {value}");
            assert_eq!(check_exposure(&filter, &metadata, &metadata), Ok(()));
        }
    }
}
