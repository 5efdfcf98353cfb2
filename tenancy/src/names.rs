//! How a tenant's names become names in the super cluster.
//!
//! The mapping is not injective, so a name proves nothing: check the namespace's [`Owner`](crate::Owner).

use ring::digest::{SHA256, digest};

/// The longest name that a namespace can have.
pub const MAX_NAMESPACE: usize = 63;
const KEY_HASH_DIGITS: usize = 6;
const TRUNCATION_HASH_DIGITS: usize = 5;
const POD_HASH_DIGITS: usize = 16;
/// A kubelet keeps a pod's logs in a folder `NAMESPACE_NAME_UID`, and a folder's name has at most 255 bytes.
const MAX_NAMESPACE_AND_POD: usize = 255 - 38;

/// The cluster key, which is also the name of the root namespace. It is never truncated, so it may be too long.
pub fn cluster_key(vc_namespace: &str, vc_name: &str, vc_uid: &str) -> String {
    format!("{vc_namespace}-{}-{vc_name}", short_hash(vc_uid, KEY_HASH_DIGITS))
}

/// The super namespace that holds the copies from `namespace` of the tenant with this cluster key.
pub fn super_namespace(cluster_key: &str, namespace: &str) -> String {
    shorten(format!("{cluster_key}-{namespace}"), MAX_NAMESPACE)
}

/// The name of a pod's copy. It is the pod's own, unless a kubelet could not run that in this super namespace.
pub fn super_pod_name(super_namespace: &str, name: &str) -> String {
    let limit = MAX_NAMESPACE_AND_POD.saturating_sub(super_namespace.len());
    if name.len() <= limit {
        return name.to_owned();
    }
    let kept = name[..name.floor_char_boundary(limit.saturating_sub(POD_HASH_DIGITS + 1))].trim_end_matches('.');
    format!("{kept}-{}", short_hash(name, POD_HASH_DIGITS))
}

/// `name` if it fits into `limit` bytes, or else its start and a hash of the whole.
pub fn shorten(name: String, limit: usize) -> String {
    if name.len() <= limit {
        return name;
    }
    let kept = name.floor_char_boundary(limit.saturating_sub(TRUNCATION_HASH_DIGITS + 1));
    format!("{}-{}", &name[..kept], short_hash(&name, TRUNCATION_HASH_DIGITS))
}

/// The first `digits` hex digits of the text's SHA-256.
pub fn short_hash(text: &str, digits: usize) -> String {
    let mut hash = hex::encode(digest(&SHA256, text.as_bytes()));
    hash.truncate(digits);
    hash
}

/// Whether `name` is an RFC 1123 label, as the names of namespaces and containers are.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= MAX_NAMESPACE && is_label_of_any_length(name)
}

/// Whether `name` is an RFC 1123 subdomain, as the names of pods and nodes are.
pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_label_of_any_length)
}

fn is_label_of_any_length(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('-')
        && !name.ends_with('-')
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const KEY: &str = "default-70b001-vc-sample-1";

    #[test]
    fn names_equal_those_of_the_go_original() {
        assert_eq!(cluster_key("default", "vc-sample-1", "7374a172-c35d-45b1-9c8e-bf5c5b614937"), KEY);
        assert_eq!(super_namespace(KEY, "default"), format!("{KEY}-default"));
        assert_eq!(super_namespace(KEY, &"a".repeat(36)), format!("{KEY}-{}", "a".repeat(36)));
        assert_eq!(super_namespace(KEY, &"a".repeat(37)), format!("{KEY}-{}-aa3c3", "a".repeat(30)));
        assert_eq!(
            super_namespace(KEY, "payments-production-eu-west-1-canary-rollout"),
            format!("{KEY}-payments-production-eu-west-1--f614f")
        );
    }

    #[test]
    fn two_namespaces_can_collide() {
        let canary = |n| super_namespace(KEY, &format!("payments-production-eu-west-1-canary-{n}"));
        assert_eq!(canary(1), canary(163));
    }

    #[test]
    fn every_pods_copy_has_a_valid_name_that_a_kubelet_can_run() {
        for (namespace, length) in (1..=MAX_NAMESPACE).flat_map(|it| [(it, 1), (it, 76), (it, 100), (it, 126)]) {
            let name = format!("{}a", "a.".repeat(length));
            let copy = super_pod_name(&"n".repeat(namespace), &name);
            assert!(is_dns_subdomain(&copy) && namespace + copy.len() + 38 <= 255, "{copy}");
            assert_eq!(copy == name, namespace + name.len() + 38 <= 255);
        }
    }

    #[test]
    fn path_tricks_are_not_names() {
        for name in ["", ".", "..", "a/b", "a..b", "A", "-a", "a-", "a b", "a%2f", "é"] {
            assert!(!is_dns_subdomain(name) && !is_dns_label(name), "{name:?}");
        }
        assert!(is_dns_subdomain("web-0.shop") && !is_dns_label("web-0.shop"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn valid_names_give_a_valid_namespace(
            key in "[a-z][a-z0-9-]{0,61}[a-z0-9]",
            namespace in "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?",
        ) {
            prop_assert!(is_dns_label(&super_namespace(&key, &namespace)));
        }

        #[test]
        fn any_text_is_shortened_to_the_limit(name in ".{0,100}") {
            prop_assert!(shorten(name, MAX_NAMESPACE).len() <= MAX_NAMESPACE);
        }
    }
}
