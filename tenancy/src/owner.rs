//! Whose a super namespace is, by its annotations.

use std::collections::BTreeMap;

use crate::keys;

/// The VirtualCluster that a super namespace belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub vc_uid: String,
    pub vc_namespace: String,
    pub vc_name: String,
    pub purpose: Purpose,
}

/// What a VirtualCluster keeps in a super namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The control plane. The tenant has no access to it.
    Root,
    /// The copies from one of the tenant's namespaces, which has this name and UID.
    Tenant { cluster_key: String, namespace: String, uid: String },
}

impl Owner {
    /// Reads a namespace's annotations. `None` means that it belongs to no tenant.
    pub fn from_annotations(annotations: &BTreeMap<String, String>) -> Option<Self> {
        let get = |key: &str| annotations.get(key).cloned();
        let purpose = if annotations.contains_key(keys::ROOT_NAMESPACE) {
            Purpose::Root
        } else {
            Purpose::Tenant { cluster_key: get(keys::CLUSTER)?, namespace: get(keys::NAMESPACE)?, uid: get(keys::UID)? }
        };
        Some(Self {
            vc_uid: get(keys::VC_UID)?,
            vc_namespace: get(keys::VC_NAMESPACE)?,
            vc_name: get(keys::VC_NAME)?,
            purpose,
        })
    }

    /// The annotations that mark a namespace as this owner's.
    pub fn annotations(&self) -> BTreeMap<String, String> {
        let mut pairs: Vec<(&str, &str)> = vec![
            (keys::VC_UID, &self.vc_uid),
            (keys::VC_NAMESPACE, &self.vc_namespace),
            (keys::VC_NAME, &self.vc_name),
        ];
        match &self.purpose {
            Purpose::Root => pairs.push((keys::ROOT_NAMESPACE, "true")),
            Purpose::Tenant { cluster_key, namespace, uid } => {
                pairs.extend([(keys::CLUSTER, cluster_key.as_str()), (keys::NAMESPACE, namespace), (keys::UID, uid)]);
            }
        }
        pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// The tenant's name for this namespace; `None` for a root namespace.
    pub fn tenant_namespace(&self) -> Option<&str> {
        match &self.purpose {
            Purpose::Root => None,
            Purpose::Tenant { namespace, .. } => Some(namespace),
        }
    }

    /// Whether this namespace holds `namespace` of the VirtualCluster with `vc_uid`.
    /// Ask before anything in it is written, deleted or proxied.
    pub fn holds(&self, vc_uid: &str, namespace: &str) -> bool {
        self.vc_uid == vc_uid && self.tenant_namespace() == Some(namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(purpose: Purpose) -> Owner {
        Owner { vc_uid: "u1".into(), vc_namespace: "default".into(), vc_name: "red".into(), purpose }
    }

    fn shop() -> Owner {
        owner(Purpose::Tenant { cluster_key: "key".into(), namespace: "shop".into(), uid: "n1".into() })
    }

    #[test]
    fn annotations_are_read_back() {
        for owner in [shop(), owner(Purpose::Root)] {
            assert_eq!(Owner::from_annotations(&owner.annotations()), Some(owner));
        }
    }

    #[test]
    fn a_missing_annotation_means_no_owner() {
        for key in shop().annotations().keys() {
            let mut annotations = shop().annotations();
            annotations.remove(key);
            assert_eq!(Owner::from_annotations(&annotations), None, "without {key}");
        }
    }

    #[test]
    fn holding_takes_both_the_uid_and_the_name() {
        assert!(shop().holds("u1", "shop"));
        assert!(!shop().holds("u2", "shop"));
        assert!(!shop().holds("u1", "other"));
        assert!(!owner(Purpose::Root).holds("u1", ""));
    }
}
