//! The stages in which a tenant's CA and its key for tokens are replaced. See docs/identity.md.
//!
//! The stage is in the status. A pass makes the Secrets what the stored stage says, and goes on to the next only once
//! every pod has them.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use vc_tenancy::{Phase, Rotation, RotationStage, RotationStatus, SYNCER_ATTACHED, VirtualCluster};

const USUAL_OVERLAP: Duration = Duration::from_hours(24);
const SHORTEST_OVERLAP: Duration = Duration::from_mins(10);
/// The syncer issues pods' tokens anew, a kubelet takes two minutes to see that, and a client one more.
const TOKEN_RENEWAL: Duration = Duration::from_mins(5);

pub fn overlap(rotation: &Rotation) -> Result<Duration, String> {
    let Some(text) = &rotation.overlap else { return Ok(USUAL_OVERLAP) };
    let time = humantime::parse_duration(text).ok().filter(|time| *time >= SHORTEST_OVERLAP);
    time.ok_or_else(|| format!("spec.rotation has the overlap {text:?}, not a time of 10m or more"))
}

/// `is_settled` says that the whole control plane runs, with the Secrets of the stored stage.
pub fn next(vc: &VirtualCluster, is_settled: bool, now: Timestamp) -> Option<RotationStatus> {
    let (stored, wish) = (vc.rotation(), vc.spec.rotation.as_ref());
    let count = stored.map_or(0, |stored| stored.count);
    let Some(under_way) = stored.filter(|stored| stored.stage != RotationStage::Done) else {
        let is_new = |wish: &&Rotation| stored.is_none_or(|it| it.request != wish.request) && overlap(wish).is_ok();
        // A new tenant has new keys anyway.
        let stage = if vc.has_run() { RotationStage::Announcing } else { RotationStage::Done };
        return wish
            .filter(is_new)
            .map(|wish| RotationStatus::new(&wish.request, stage, now, count))
            .or(stored.cloned());
    };
    let has_lasted = |since: Timestamp, time| since.checked_add(time).is_ok_and(|end| end <= now);
    let overlap = wish.and_then(|wish| overlap(wish).ok()).unwrap_or(USUAL_OVERLAP);
    let attached = vc.condition(SYNCER_ATTACHED).filter(|it| it.status == "True");
    let has_no_pods = vc.phase() == Phase::Sleeping && vc.spec.sleep.as_ref().is_none_or(|it| !it.keep_workloads);
    let has_new_tokens = has_no_pods || attached.is_some_and(|it| has_lasted(it.last_transition_time.0, TOKEN_RENEWAL));
    let (stage, count) = match under_way.stage {
        RotationStage::Announcing if is_settled => (RotationStage::Switching, count),
        RotationStage::Switching if is_settled => (RotationStage::Overlapping, count.saturating_add(1)),
        RotationStage::Overlapping if has_lasted(under_way.since.0, overlap) && has_new_tokens => {
            (RotationStage::Done, count)
        }
        _ => return stored.cloned(),
    };
    Some(RotationStatus::new(&under_way.request, stage, now, count))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{object, virtual_cluster};

    fn minute(number: i64) -> Timestamp {
        Timestamp::from_second(number * 60).unwrap()
    }

    fn tenant(phase: &str, attached_at: i64) -> VirtualCluster {
        let mut vc = virtual_cluster("red", json!({"rotation": {"request": "first", "overlap": "1h"}}));
        let attached =
            json!({"type": SYNCER_ATTACHED, "status": "True", "lastTransitionTime": minute(attached_at).to_string()});
        vc.status = object(json!({"phase": phase, "conditions": [attached]}));
        vc
    }

    fn pass(vc: &mut VirtualCluster, is_settled: bool, at: i64) -> String {
        let status = next(vc, is_settled, minute(at)).unwrap();
        vc.status.as_mut().unwrap().rotation = Some(status.clone());
        format!("{} {:?} {}", status.request, status.stage, status.count)
    }

    #[test]
    fn each_stage_waits_for_the_pods_and_a_second_request_for_the_first() {
        let vc = &mut tenant("Running", 0);
        assert_eq!([true, false].map(|settled| pass(vc, settled, 0)), ["first Announcing 0"; 2]);
        assert_eq!([true, false].map(|settled| pass(vc, settled, 1)), ["first Switching 0"; 2]);
        vc.spec.rotation.as_mut().unwrap().request = "second".into();
        assert_eq!([2, 61].map(|at| pass(vc, true, at)), ["first Overlapping 1"; 2]);
        assert_eq!([62, 63].map(|at| pass(vc, true, at)), ["first Done 1", "second Announcing 1"]);
    }

    #[test]
    fn the_old_key_stays_until_the_syncer_has_had_time_for_the_tokens() {
        let vc = &mut tenant("Running", 100);
        let stages = [0, 1, 2, 104, 105, 999].map(|at| pass(vc, true, at));
        assert_eq!(stages[3..], ["first Overlapping 1", "first Done 1", "first Done 1"]);
    }

    #[test]
    fn a_request_that_a_tenant_is_created_with_rotates_nothing() {
        let vc = &mut tenant("Pending", 0);
        pass(vc, false, 0);
        vc.status.as_mut().unwrap().phase = Phase::Running;
        assert_eq!(pass(vc, true, 1), "first Done 0");
    }
}
