//! Cluster Autoscaler knows nothing of a tenant's controllers, so it is told what it would have concluded from them.

use serde_json::Value;

use crate::json::Json;

pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

pub fn is_safe_to_evict(pod: &Value) -> bool {
    let (metadata, volumes) = (&pod["metadata"], pod["spec"]["volumes"].items());
    let is_replaced = metadata["ownerReferences"].items().iter().any(|owner| owner["controller"] == true);
    let is_local = |volume: &Value| {
        !volume["hostPath"].is_null() || (!volume["emptyDir"].is_null() && volume["emptyDir"]["medium"] != "Memory")
    };
    match metadata["annotations"][SAFE_TO_EVICT].text() {
        "true" => true,
        "false" => false,
        _ => is_replaced && !volumes.iter().any(is_local),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_may_go_if_it_is_replaced_and_loses_no_data_or_says_so() {
        let (owned, scratch) = (json!([{"controller": true}]), json!({"volumes": [{"emptyDir": {}}]}));
        for (pod, expected) in [
            (json!({}), false),
            (json!({"metadata": {"ownerReferences": owned}}), true),
            (json!({"metadata": {"ownerReferences": owned}, "spec": scratch}), false),
            (json!({"metadata": {"ownerReferences": owned, "annotations": {SAFE_TO_EVICT: "false"}}}), false),
            (json!({"metadata": {"annotations": {SAFE_TO_EVICT: "true"}}, "spec": scratch}), true),
        ] {
            assert_eq!(is_safe_to_evict(&pod), expected, "{pod}");
        }
    }
}
