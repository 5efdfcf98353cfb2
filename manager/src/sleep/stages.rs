//! When a tenant wakes, and when it should sleep.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use vc_tenancy::{API_SERVER_READY, SleepRequest, SleepStage, SleepStatus, VirtualCluster, keys};

use crate::tenant::{Mode, Tenant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urge {
    Request,
    Idleness,
}

pub fn enter(status: &mut SleepStatus, stage: SleepStage, now: Timestamp) {
    (status.stage, status.since, status.wake_at, status.obstacle) = (stage, Time(now), None, None);
}

fn new_request(vc: &VirtualCluster, status: &SleepStatus) -> Option<SleepRequest> {
    let request = vc.annotations().get(keys::SLEEP_REQUEST).filter(|it| Some(*it) != status.observed_request.as_ref());
    SleepRequest::from_annotation(request?)
}

/// The status once all that wakes a tenant has been heard. `last_use` is what the gateway has noted.
pub fn after_calls(vc: &VirtualCluster, tenant: &Tenant, last_use: Option<Timestamp>, now: Timestamp) -> SleepStatus {
    let mut status = vc.sleep_status().cloned().unwrap_or_else(|| SleepStatus::awake(now));
    let (request, is_stopped) = (new_request(vc, &status), tenant.mode != Mode::Running);
    // A request to sleep is answered by the attempt, unless there is nothing to attempt.
    if request == Some(SleepRequest::Wake) || is_stopped || status.stage.needs_a_call() {
        status.observed_request = vc.annotations().get(keys::SLEEP_REQUEST).cloned();
        status.on_request |= request == Some(SleepRequest::Sleep);
    }
    let running = vc.status.as_ref().and_then(|status| status.cluster_version_name.as_ref());
    let is_called = request == Some(SleepRequest::Wake)
        || last_use.is_some_and(|time| Some(time.to_string()) != status.observed_use)
        || status.wake_at.as_ref().is_some_and(|at| at.0 <= now)
        || (!status.on_request && tenant.idle_time.is_none())
        || running.is_some_and(|name| *name != vc.spec.cluster_version_name)
        || vc.labels().get(keys::READY_FOR_UPGRADE).is_some_and(|value| value == "true");
    match status.stage {
        SleepStage::Awake if request == Some(SleepRequest::Wake) => enter(&mut status, SleepStage::Awake, now),
        SleepStage::Awake => {}
        // It runs again when the pause or the restore ends, and not before.
        _ if is_stopped => enter(&mut status, SleepStage::Awake, now),
        SleepStage::Draining if is_called => enter(&mut status, SleepStage::Awake, now),
        SleepStage::Asleep if is_called => enter(&mut status, SleepStage::Called, now),
        _ => {}
    }
    status
}

/// When the tenant will have been idle for long enough. The time in which it did not serve does not count.
pub fn idle_at(
    vc: &VirtualCluster,
    status: &SleepStatus,
    idle_time: Duration,
    last_use: Option<Timestamp>,
) -> Option<Timestamp> {
    let serving = vc.condition(API_SERVER_READY).filter(|it| it.status == "True")?.last_transition_time.0;
    last_use.unwrap_or(serving).max(serving).max(status.since.0).checked_add(idle_time).ok()
}

/// Why a tenant that is awake should sleep now, if it should.
pub fn urge(
    vc: &VirtualCluster,
    status: &SleepStatus,
    idle_time: Option<Duration>,
    last_use: Option<Timestamp>,
    now: Timestamp,
) -> Option<Urge> {
    if new_request(vc, status) == Some(SleepRequest::Sleep) {
        return Some(Urge::Request);
    }
    (idle_at(vc, status, idle_time?, last_use)? <= now).then_some(Urge::Idleness)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{object, policy, virtual_cluster};

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    /// It has served since minute 1, reached `stage` at minute 2, and was last used at minute 0.
    fn tenant_in(stage: &str, edit: impl FnOnce(&mut Value)) -> VirtualCluster {
        let mut vc = json!(virtual_cluster("red", json!({"exposure": {"type": "Gateway"}, "sleep": {"after": "10m"}})));
        let serving = json!({"type": API_SERVER_READY, "status": "True", "reason": "", "message": "", "lastTransitionTime": at(1)});
        let sleep = json!({"stage": stage, "since": at(2), "observedUse": at(0), "observedRequest": "wake 1"});
        vc["status"] =
            json!({"phase": "Running", "clusterVersionName": "default", "conditions": [serving], "sleep": sleep});
        vc["metadata"]["annotations"] = json!({keys::SLEEP_REQUEST: "wake 1"});
        edit(&mut vc);
        object(vc)
    }

    fn next(stage: &str, last_use: i64, edit: impl FnOnce(&mut Value)) -> SleepStage {
        let vc = tenant_in(stage, edit);
        after_calls(&vc, &Tenant::new(&vc, &policy()).unwrap(), Some(at(last_use)), at(30)).stage
    }

    #[test]
    fn each_call_wakes_a_sleeper_and_ends_a_drain() {
        let calls: [fn(&mut Value); 5] = [
            |vc| vc["metadata"]["annotations"][keys::SLEEP_REQUEST] = json!("wake 2"),
            |vc| vc["status"]["sleep"]["wakeAt"] = json!(at(30)),
            |vc| vc["spec"]["sleep"] = Value::Null,
            |vc| vc["spec"]["clusterVersionName"] = json!("newer"),
            // A gateway whose clock is behind.
            |vc| vc["status"]["sleep"]["observedUse"] = json!(at(1)),
        ];
        for call in calls {
            assert_eq!([next("Asleep", 0, call), next("Draining", 0, call)], [SleepStage::Called, SleepStage::Awake]);
        }
        assert_eq!(next("Asleep", 29, |_| {}), SleepStage::Called);
        assert_eq!(next("Asleep", 0, |vc| vc["status"]["sleep"]["wakeAt"] = json!(at(31))), SleepStage::Asleep);
    }

    #[test]
    fn a_pause_takes_the_place_of_sleep() {
        assert_eq!(next("Asleep", 29, |vc| vc["spec"]["paused"] = json!(true)), SleepStage::Awake);
    }

    #[test]
    fn idleness_counts_from_the_latest_of_use_waking_and_serving() {
        let urge_at = |minute, last_use, edit: fn(&mut Value)| {
            let vc = tenant_in("Awake", edit);
            urge(&vc, vc.sleep_status().unwrap(), Some(Duration::from_mins(10)), Some(at(last_use)), at(minute))
        };
        assert_eq!([11, 12].map(|minute| urge_at(minute, 0, |_| {})), [None, Some(Urge::Idleness)]);
        assert_eq!([14, 15].map(|minute| urge_at(minute, 5, |_| {})), [None, Some(Urge::Idleness)]);
        assert_eq!(urge_at(20, 0, |vc| vc["status"]["conditions"][0]["lastTransitionTime"] = json!(at(19))), None);
        let asked = |vc: &mut Value| vc["metadata"]["annotations"][keys::SLEEP_REQUEST] = json!("sleep 2");
        assert_eq!(urge_at(3, 3, asked), Some(Urge::Request));
    }
}
