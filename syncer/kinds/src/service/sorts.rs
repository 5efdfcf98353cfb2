//! The Services that have no address.

use serde_json::Value;
use syncer_translate::json::Json;
use syncer_translate::json::is_set;
use syncer_translate::policy::quota::{Amount, Usage};
use syncer_translate::withheld::SOURCE_RANGES;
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

pub fn is_load_balancer(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer"
}

/// With the source ranges that only the older annotation names.
pub fn whole_spec(service: &Value) -> Value {
    let mut spec = service["spec"].clone();
    if is_load_balancer(service) && spec["loadBalancerSourceRanges"].items().is_empty() {
        let ranges = service["metadata"]["annotations"][SOURCE_RANGES].text().split(',').map(str::trim);
        spec.set_or_omit("loadBalancerSourceRanges", ranges.filter(|range| !range.is_empty()).collect::<Value>());
    }
    spec
}
