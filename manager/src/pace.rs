//! When a tenant gets its next pass.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use vc_tenancy::{BOOTSTRAPPED, Phase, READY, SleepStage, UP_TO_DATE, VirtualCluster, reasons};

/// Certificates and deleted Secrets or Services are noticed by this alone.
const SETTLED: Duration = Duration::from_secs(60);
const STUCK: Duration = Duration::from_secs(10);
/// Watches report progress. This is for the causes of a lack of it.
pub const UNDER_WAY: Duration = Duration::from_secs(2);
pub const ANY_MOMENT: Duration = Duration::from_millis(250);
/// A tenant that has not been ready for this long is stuck.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);
/// One that has not come up for this long waits for something other than CPU.
const LONGEST_START: SignedDuration = SignedDuration::from_mins(10);

/// How many of these tenants are coming up for the first time.
pub fn count_starting(tenants: &[Arc<VirtualCluster>], now: Timestamp) -> u32 {
    let is_new = |vc: &VirtualCluster| {
        vc.metadata.creation_timestamp.as_ref().is_some_and(|created| now.duration_since(created.0) < LONGEST_START)
    };
    tenants.iter().map(|vc| u32::from(vc.phase() == Phase::Pending && is_new(vc))).sum()
}

/// How long until the next pass, unless a watch brings one sooner. No watch tells when a pod gets a node, when the
/// apiserver can be reached or when DNS is up, so the manager looks: the less often the longer it has waited, and the
/// more tenants are `starting`, since each look is a dozen requests to the super cluster.
pub fn next_pass(vc: &VirtualCluster, starting: u32, now: Timestamp) -> Duration {
    let conditions = vc.status.iter().flat_map(|status| &status.conditions);
    let unmet =
        conditions.filter(|it| [READY, UP_TO_DATE, BOOTSTRAPPED].contains(&it.type_.as_str()) && it.status != "True");
    let lacks_syncer = vc.condition(READY).is_some_and(|ready| ready.reason == reasons::NO_SYNCER);
    match unmet.map(|condition| now.duration_since(condition.last_transition_time.0)).min() {
        None => SETTLED,
        Some(_) if vc.phase() == Phase::Paused && vc.spec.paused => SETTLED,
        // It holds up every tenant at once, and its end brings each a pass.
        Some(_) if vc.phase() == Phase::Running && lacks_syncer => SETTLED,
        Some(waited) if waited > PATIENCE || vc.phase() == Phase::Error => STUCK,
        Some(waited) => ((waited.unsigned_abs() / 30).clamp(ANY_MOMENT, UNDER_WAY) * starting.max(1)).min(STUCK),
    }
}

/// A tenant that sleeps, or waits for its turn to wake, has nothing else to look at.
pub fn with_sleep(vc: &VirtualCluster, usual: Duration, for_sleep: Option<Duration>) -> Duration {
    let is_at_rest = vc.condition(READY).is_some_and(|ready| ready.reason == reasons::SLEEPING);
    match for_sleep {
        Some(due) if is_at_rest || vc.sleep_stage() == SleepStage::Called => due.max(ANY_MOMENT),
        due => usual.min(due.unwrap_or(usual).max(ANY_MOMENT)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::object;

    const CREATED: &str = "2026-01-01T00:00:00Z";

    fn tenant(phase: &str, ready: &str) -> VirtualCluster {
        let ready = json!({"type": READY, "status": ready, "reason": "", "message": "", "lastTransitionTime": CREATED});
        object(json!({
            "metadata": {"creationTimestamp": CREATED},
            "spec": {"clusterVersionName": "default"},
            "status": {"phase": phase, "conditions": [ready]},
        }))
    }

    fn after(seconds: i64) -> Timestamp {
        CREATED.parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds)
    }

    #[test]
    fn looks_are_rarer_after_a_long_wait_and_in_a_crowd() {
        let pause = |waited, starting| next_pass(&tenant("Pending", "False"), starting, after(waited)).as_millis();
        assert_eq!([1, 30, 90, 121].map(|waited| pause(waited, 1)), [250, 1000, 2000, 10_000]);
        assert_eq!([0, 10, 1000].map(|starting| pause(1, starting)), [250, 2500, 10_000]);
        assert_eq!(next_pass(&tenant("Running", "True"), 10, after(1)), SETTLED);
    }

    #[test]
    fn running_refused_and_long_stuck_tenants_are_not_starting() {
        let tenants = ["Pending", "Pending", "Running", "Error"].map(|phase| Arc::new(tenant(phase, "False")));
        assert_eq!([5, 600].map(|age| count_starting(&tenants, after(age))), [2, 0]);
    }
}
