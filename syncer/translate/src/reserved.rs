//! Names that the syncer or Kubernetes needs for itself in a super namespace.

use std::borrow::Cow;

use vc_tenancy::BOUNDARY;

/// Goes before a tenant's name that is reserved.
const ESCAPE: &str = "tenant-";

/// What the reserved names of one kind start with.
#[derive(Clone, Copy, Debug)]
pub struct Reserved(Option<&'static str>);

pub const TOKENS_PREFIX: &str = "vc-tokens-";

impl Reserved {
    pub const NONE: Self = Self(None);
    pub const CONFIG_MAPS: Self = Self(Some("kube-root-ca.crt"));
    pub const SECRETS: Self = Self(Some(TOKENS_PREFIX));
    pub const NETWORK_POLICIES: Self = Self(Some(BOUNDARY));

    /// The name of a copy. It is the original's, unless that is reserved or looks like an escaped one.
    pub fn copy_name(self, name: &str) -> Cow<'_, str> {
        if self.needs_escape(name) { format!("{ESCAPE}{name}").into() } else { name.into() }
    }

    /// The inverse of [`Self::copy_name`]; `None` for a reserved name.
    pub fn original_name(self, name: &str) -> Option<&str> {
        if self.needs_escape(name) { name.strip_prefix(ESCAPE) } else { Some(name) }
    }

    fn needs_escape(self, name: &str) -> bool {
        self.0.is_some_and(|reserved| name.trim_start_matches(ESCAPE).starts_with(reserved))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_root_ca_makes_way_for_the_super_clusters() {
        assert_eq!(Reserved::CONFIG_MAPS.copy_name("kube-root-ca.crt"), "tenant-kube-root-ca.crt");
        assert_eq!(Reserved::CONFIG_MAPS.copy_name("tenant-settings"), "tenant-settings");
        assert_eq!(Reserved::CONFIG_MAPS.original_name("kube-root-ca.crt"), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn copy_names_are_never_reserved_and_lead_back(name in "(tenant-){0,3}(vc-tokens-)?[a-z]{1,3}") {
            let copy = Reserved::SECRETS.copy_name(&name);
            prop_assert!(!copy.starts_with("vc-tokens-"));
            prop_assert_eq!(Reserved::SECRETS.original_name(&copy), Some(name.as_str()));
        }
    }
}
