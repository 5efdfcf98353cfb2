//! How the product's own programs run inside a tenant's namespaces.

use serde_json::{Value, json};

/// A container's `securityContext` that meets the Pod Security level `restricted`.
pub fn restricted_security_context() -> Value {
    json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
        "runAsNonRoot": true,
        "runAsUser": 65532,
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}
