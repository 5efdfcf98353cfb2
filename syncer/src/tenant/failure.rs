//! How a call to the syncer fails.

use http::StatusCode;
use serde_json::{Value, json};

pub struct Failure(pub StatusCode, pub String);

impl Failure {
    pub fn status(&self) -> Value {
        let reason = self.0.canonical_reason().unwrap_or_default().replace(' ', "");
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": self.0.as_u16(), "reason": reason, "message": self.1})
    }
}
