//! What the manager and the plugin both ask about a pod.

use k8s_openapi::api::core::v1::Pod;

/// A pod that is being deleted is not, whatever its conditions say.
pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}
