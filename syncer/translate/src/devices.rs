//! Dynamic resource allocation: what a tenant's ResourceClaim may ask for, and what it counts as.

use serde_json::{Value, json};
use vc_tenancy::SharedKind;

use crate::json::{Json, is_set};
use crate::policy::quantity::Quantity;
use crate::policy::quota::{Amount, Usage};
use crate::{Key, Profile, Refusal, refuse};

/// The most that Kubernetes allocates to one claim, and so what a request for all devices counts as.
const ALL_DEVICES: u64 = 32;

/// The ways in which one request can be met.
fn alternatives(request: &Value) -> impl Iterator<Item = &Value> {
    request.get("exactly").into_iter().chain(request["firstAvailable"].items())
}

pub fn check(profile: &Profile, spec: &Value) -> Result<(), Refusal> {
    for request in spec["devices"]["requests"].items().iter().flat_map(alternatives) {
        let class = request["deviceClassName"].text();
        if profile.grants.source_of(SharedKind::DeviceClass, &Key::global(class)).is_none() {
            refuse!("the DeviceClass {class:?} has not been granted to this cluster");
        }
        if request["adminAccess"] == true {
            refuse!("adminAccess is not allowed: it reaches devices that others are using");
        }
        if is_set(&request["tolerations"]) {
            refuse!("tolerations are not allowed: a device's taints are the operator's");
        }
    }
    Ok(())
}

pub fn usage(claim: &Value) -> Usage {
    let count =
        |it: &Value| if it["allocationMode"] == "All" { ALL_DEVICES } else { it["count"].as_u64().unwrap_or(1) };
    let requests = claim["spec"]["devices"]["requests"].items().iter();
    let devices = requests.filter_map(|request| alternatives(request).map(count).max()).fold(0, u64::saturating_add);
    Usage::default().with(Amount::Devices, Quantity(devices.saturating_mul(1000)))
}

/// The next status of a tenant's claim on its way to `wanted`. An apiserver lets an allocation go, but not change.
pub fn next_status(present: &Value, mut wanted: Value) -> Value {
    // An older apiserver drops the other fields.
    let devices = |status: &Value| -> Vec<[Value; 4]> {
        let results = status["allocation"]["devices"]["results"].items().iter();
        results.map(|result| ["request", "driver", "pool", "device"].map(|field| result[field].clone())).collect()
    };
    if wanted["allocation"].is_null() || (!present["allocation"].is_null() && devices(present) != devices(&wanted)) {
        return json!({});
    }
    if !present["allocation"].is_null() {
        wanted.copy_from(present, &["allocation"]);
    }
    wanted
}

/// A pod's `resourceClaims`, with the claim that the tenant's controller-manager has made in place of each template.
/// The error names one that it has yet to make.
pub fn claims_of(pod: &Value) -> Result<Vec<Value>, &str> {
    let resolved = pod["spec"]["resourceClaims"].items().iter().map(|entry| {
        let made = pod["status"]["resourceClaimStatuses"].find("name", entry["name"].text());
        let claim = entry["resourceClaimName"].as_str().or(made["resourceClaimName"].as_str());
        claim.map(|claim| json!({"name": entry["name"], "resourceClaimName": claim})).ok_or(entry["name"].text())
    });
    resolved.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::granted;

    fn claim(requests: Value) -> Value {
        json!({"spec": {"devices": {"requests": requests}}})
    }

    #[test]
    fn only_granted_classes_are_allowed_and_no_admin_access() {
        let profile = granted(json!({}), json!({"up": [{"kind": "DeviceClass", "from": "gpu"}]}));
        let verdict = |request: Value| check(&profile, &claim(json!([request]))["spec"]).map_err(|refusal| refusal.0);
        assert_eq!(verdict(json!({"exactly": {"deviceClassName": "gpu"}})), Ok(()));
        let either = json!({"firstAvailable": [{"deviceClassName": "gpu"}, {"deviceClassName": "tpu"}]});
        assert!(verdict(either).unwrap_err().contains(r#""tpu" has not been granted"#));
        assert!(
            verdict(json!({"exactly": {"deviceClassName": "gpu", "adminAccess": true}}))
                .unwrap_err()
                .contains("adminAccess")
        );
    }

    #[test]
    fn another_device_takes_two_writes_and_a_field_that_the_tenant_drops_none() {
        let status = |result: Value| json!({"allocation": {"devices": {"results": [result]}}});
        let (first, second) = (status(json!({"device": "a"})), status(json!({"device": "b"})));
        assert_eq!(next_status(&first, second.clone()), json!({}));
        assert_eq!(next_status(&json!({}), second.clone()), second);
        assert_eq!(next_status(&first, status(json!({"device": "a", "shareID": "x"}))), first);
    }

    #[test]
    fn a_claim_counts_as_the_most_that_it_could_get() {
        let requests = json!([{"exactly": {}}, {"firstAvailable": [{"count": 2}, {"count": 4}]}, {"exactly": {"allocationMode": "All"}}]);
        assert_eq!(usage(&claim(requests)).get(&Amount::Devices).whole(), 1 + 4 + 32);
    }
}
