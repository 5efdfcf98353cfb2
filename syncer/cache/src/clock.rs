//! Times as Kubernetes writes them.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::json::Json;

pub fn timestamp(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// The present, for a Lease.
pub fn micro_time() -> String {
    format!("{:.6}", Timestamp::now())
}

/// The whole seconds since a Kubernetes time.
pub fn seconds_since(time: &Value) -> Option<i64> {
    Some(Timestamp::now().as_second() - time.text().parse::<Timestamp>().ok()?.as_second())
}
