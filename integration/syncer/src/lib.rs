//! What the syncer's end-to-end tests and benchmarks share.

mod client;
pub mod manifest;
mod replica;
mod site;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
pub use client::{Client, items};
pub use replica::{Metrics, Replica, Scaled};
use serde_json::Value;
pub use site::{Site, Temporary, old_tenant};
pub use vc_harness::assert_contains;

/// A script for a container that only has to be there.
pub const IDLE: &str = "sleep 3600";
/// Where a pod finds its ServiceAccount's files.
pub const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Runs each function on a [`Site`] in a tenant. The slow tests also run it in the super cluster, which shows that it
/// expects what Kubernetes does, and unless a tenant is named, in [`old_tenant`].
#[macro_export]
macro_rules! like_kubernetes {
    (in "alpha": $($behaviour:ident),+ $(,)?) => {
        $($crate::like_kubernetes!(@tests $behaviour, "alpha", [],);)+
    };
    (in $tenant:literal: $($behaviour:ident),+ $(,)?) => {
        $($crate::like_kubernetes!(@tests $behaviour, $tenant, [#[ignore = "slow: a tenant of its own"]],);)+
    };
    (@tests $behaviour:ident, $tenant:literal, [$(#[$attribute:meta])?], $($more:item)?) => {
        mod $behaviour {
            #[test]
            #[ignore = "slow: checks the test, not the syncer"]
            fn in_the_super_cluster() {
                super::$behaviour(&$crate::Site::in_super_cluster());
            }

            #[test]
            $(#[$attribute])?
            fn in_a_tenant() {
                super::$behaviour(&$crate::Site::in_tenant($tenant));
            }

            $($more)?
        }
    };
    ($($behaviour:ident),+ $(,)?) => {
        $($crate::like_kubernetes!(@tests $behaviour, "alpha", [],
            #[test]
            #[ignore = "slow: version skew"]
            fn in_an_old_tenant() {
                super::$behaviour(&$crate::Site::of($crate::old_tenant()));
            }
        );)+
    };
}

/// The payload of a ServiceAccount token.
#[track_caller]
pub fn claims(token: &str) -> Value {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).expect("a JWT")).expect("base64");
    serde_json::from_slice(&payload).expect("JSON")
}
