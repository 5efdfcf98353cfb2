//! What a pod says of itself.

use serde_json::Value;

use crate::json::Json;
use crate::policy;
use crate::policy::quota::Usage;

pub fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

pub fn is_daemon(owner_references: &Value) -> bool {
    !owner_references.find("kind", "DaemonSet").is_null()
}

pub fn account_of(spec: &Value) -> &str {
    spec["serviceAccountName"].as_str().filter(|name| !name.is_empty()).unwrap_or("default")
}

/// Whether a pod has ended is the copy's to say, since a tenant can write any status.
pub fn usage_while(original: &Value, copy: &Value) -> Usage {
    if has_ended(copy) { Usage::default() } else { policy::pod::usage(&original["spec"]).max(policy::pod::held(copy)) }
}
