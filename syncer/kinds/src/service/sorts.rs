//! The Services that have no address.

use serde_json::Value;
use syncer_translate::json::is_set;
use syncer_translate::policy::quota::{Amount, Usage};
use vc_tenancy::keys;

/// The tenant's DNS answers for these.
pub fn is_only_a_name(service: &Value) -> bool {
    service["spec"]["type"] == "ExternalName"
}

/// The shape counts too, since an original with the annotation alone must not escape the quota.
pub fn is_alias(service: &Value) -> bool {
    let spec = &service["spec"];
    service["metadata"]["annotations"][keys::EXTERNAL_NAME].is_string()
        && spec["clusterIP"] == "None"
        && !is_set(&spec["ports"])
        && spec["selector"].is_null()
}

pub fn usage(service: &Value) -> Usage {
    if is_only_a_name(service) || is_alias(service) { Usage::default() } else { Usage::one(Amount::Services) }
}
