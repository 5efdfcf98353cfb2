//! When a tenant's next backup is due.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use vc_tenancy::{BackupStatus, VirtualCluster};

use crate::cron;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_mins(1);

pub fn is_wanted(vc: &VirtualCluster) -> bool {
    let spec = &vc.spec;
    let is_stopped = spec.paused || spec.restoring || spec.recovering || vc.metadata.deletion_timestamp.is_some();
    spec.backup.is_some() && vc.has_run() && !is_stopped
}

fn next(vc: &VirtualCluster, after: Timestamp) -> Option<Timestamp> {
    cron::next(&vc.spec.backup.as_ref()?.schedule, "UTC", after).ok().flatten()
}

/// The first is due at once, which shows whether the storage works. Of several that were missed, one is made up for.
/// With a schedule that can't be read one stays due, so that the alert fires.
pub fn status(vc: &VirtualCluster, now: Timestamp) -> Option<BackupStatus> {
    let mut status = vc.backup().cloned().or_else(|| vc.spec.backup.as_ref().map(|_| BackupStatus::default()))?;
    let scheduled =
        status.last_success.as_ref().and_then(|last| Some(next(vc, last.0)?.max(last.0 + SHORTEST_INTERVAL)));
    let due = is_wanted(vc).then(|| scheduled.or(status.due_at.as_ref().map(|due| due.0)).unwrap_or(now));
    status.due_at = due.map(Time);
    status.started_at = status.started_at.filter(|_| due.is_some_and(|due| due <= now));
    Some(status)
}

/// Since when it could have been taken, if it could be now.
pub fn waiting_since(vc: &VirtualCluster, now: Timestamp) -> Option<Timestamp> {
    let status = vc.backup().filter(|_| is_wanted(vc))?;
    let retry = status.failed_at.as_ref().map(|failed| failed.0 + RETRY);
    Some(status.due_at.as_ref()?.0.max(retry.unwrap_or(Timestamp::MIN)))
        .filter(|time| *time <= now && next(vc, now).is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{object, virtual_cluster};

    fn at(time: &str) -> String {
        format!("2026-01-01T{time}Z")
    }

    /// When it is due, and whether it is begun at ten past noon.
    fn decide(paused: bool, backup: Value) -> (Option<String>, bool) {
        let mut vc = virtual_cluster("red", json!({"paused": paused, "backup": {"schedule": "0 * * * *"}}));
        vc.status = object(json!({"phase": "Sleeping", "backup": backup}));
        let now = at("12:10:00").parse().unwrap();
        vc.status.as_mut().unwrap().backup = status(&vc, now);
        (vc.backup().unwrap().due_at.as_ref().map(|due| due.0.to_string()), waiting_since(&vc, now).is_some())
    }

    #[test]
    fn a_mistyped_schedule_leaves_one_overdue() {
        let mut vc = virtual_cluster("red", json!({"backup": {"schedule": "nightly"}}));
        vc.status =
            object(json!({"phase": "Running", "backup": {"lastSuccess": at("08:00:00"), "dueAt": at("09:00:00")}}));
        assert_eq!(status(&vc, Timestamp::now()).as_ref(), vc.backup());
        assert_eq!(waiting_since(&vc, Timestamp::MAX), None);
    }

    #[test]
    fn a_backup_stays_due_until_one_has_succeeded() {
        assert_eq!(decide(false, json!(null)), (Some(at("12:10:00")), true));
        assert_eq!(decide(false, json!({"lastSuccess": at("12:00:01")})), (Some(at("13:00:00")), false));
        for (failed, is_begun) in [("12:09:30", false), ("12:09:00", true)] {
            let status = json!({"lastSuccess": at("08:00:01"), "failedAt": at(failed)});
            assert_eq!(decide(false, status), (Some(at("09:00:00")), is_begun));
        }
        assert_eq!(decide(true, json!({"dueAt": at("09:00:00")})), (None, false));
    }
}
