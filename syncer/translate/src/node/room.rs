//! The room that other tenants' pods, and the super cluster's own, leave on a node.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::Json;
use crate::policy::pod::requests;
use crate::policy::quantity::Quantity;

/// What a pod takes of its node, in a form that is short enough to keep for every pod: `cpu=100,memory=…`.
pub fn share_of(spec: &Value) -> String {
    Vec::from_iter(requests(spec).into_iter().map(|(name, amount)| format!("{name}={}", amount.0))).join(",")
}

/// Takes these pods' shares out of what a node's status calls allocatable.
pub fn deduct(status: &mut Value, shares: &[String]) {
    let mut taken = BTreeMap::from([("pods", Quantity::ONE.0 * shares.len() as u64)]);
    for (name, amount) in shares.iter().flat_map(|share| share.split(',')).filter_map(|item| item.split_once('=')) {
        let sum = taken.entry(name).or_default();
        *sum = sum.saturating_add(amount.parse().unwrap_or(0));
    }
    for (name, amount) in taken.into_iter().filter(|(_, amount)| *amount > 0) {
        let Some(whole) = Quantity::parse(&status["allocatable"][name]) else { continue };
        let left = Quantity(whole.0.saturating_sub(amount));
        let is_bytes = matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
        status.at("allocatable").set(name, if is_bytes { left.binary() } else { left.decimal() });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn every_resource_is_deducted_and_none_below_nothing() {
        let resources =
            json!({"requests": {"cpu": "250m", "memory": "1Gi"}, "limits": {"vendor.test/gpu": "2", "unknown": "1"}});
        let share = share_of(&json!({"containers": [{"resources": resources}], "overhead": {"cpu": "50m"}}));
        let mut status = json!({"allocatable": {"cpu": "2", "memory": "8Gi", "pods": "110", "vendor.test/gpu": "3"}});
        deduct(&mut status, &[share.clone(), share, share_of(&json!({}))]);
        assert_eq!(
            status["allocatable"],
            json!({"cpu": "1400m", "memory": "6Gi", "pods": "107", "vendor.test/gpu": "0"})
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_left_and_what_is_taken_make_the_whole(millicores in prop::collection::vec(0..1000u64, 0..20)) {
            let spec = |amount| json!({"containers": [{"resources": {"requests": {"cpu": format!("{amount}m")}}}]});
            let mut status = json!({"allocatable": {"cpu": "20"}});
            deduct(&mut status, &Vec::from_iter(millicores.iter().map(|amount| share_of(&spec(amount)))));
            prop_assert_eq!(Quantity::of(&status["allocatable"]["cpu"]).0 + millicores.iter().sum::<u64>(), 20_000);
        }
    }
}
