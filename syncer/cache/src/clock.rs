//! Times as Kubernetes writes them.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use syncer_translate::json::Json;

/// The time of day. It keeps step with the runtime's clock, which tests pause and move on.
pub fn now() -> Timestamp {
    let skipped = tokio::time::Instant::now().into_std().saturating_duration_since(std::time::Instant::now());
    Timestamp::now() + skipped
}

pub fn timestamp(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// The present, for a Lease.
pub fn micro_time() -> String {
    format!("{:.6}", now())
}

/// The whole seconds since a Kubernetes time.
pub fn seconds_since(time: &Value) -> Option<i64> {
    Some(now().as_second() - time.text().parse::<Timestamp>().ok()?.as_second())
}
