//! When a CronJob next falls due.

use std::time::Duration;

use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::jiff::Timestamp;

use crate::cron;

/// A run that is this recent may not have its Job yet.
const JUST_MISSED: Duration = Duration::from_secs(10);

/// `Ok(None)` if it never does.
pub fn next_run(job: &CronJob, now: Timestamp) -> anyhow::Result<Option<Timestamp>> {
    let Some(spec) = job.spec.as_ref().filter(|spec| spec.suspend != Some(true)) else { return Ok(None) };
    let last = job.status.as_ref().and_then(|status| status.last_schedule_time.as_ref());
    let last = last.or(job.metadata.creation_timestamp.as_ref()).map_or(now, |time| time.0);
    let start = if cron::interval(&spec.schedule)?.is_some() { last } else { last.max(now - JUST_MISSED) };
    // The time zone of a controller-manager is UTC.
    cron::next(&spec.schedule, spec.time_zone.as_deref().unwrap_or("UTC"), start)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{object, seeded};

    /// At noon on Thursday, 1 January 2026, an hour after its last run.
    fn next(mut spec: Value) -> anyhow::Result<Option<String>> {
        spec["jobTemplate"] = json!({});
        let job = object(json!({"metadata": {}, "spec": spec, "status": {"lastScheduleTime": "2026-01-01T11:00:00Z"}}));
        Ok(next_run(&job, "2026-01-01T12:00:05Z".parse()?)?.map(|time| time.strftime("%d %H:%M").to_string()))
    }

    #[test]
    fn schedules_are_read_as_kubernetes_reads_them() {
        for (schedule, expected) in [
            ("30 2 * * *", "02 02:30"),
            ("0 * * * *", "01 12:00"),
            ("5/20 * * * *", "01 12:05"),
            ("0 9 ? * mon-wed", "05 09:00"),
            // A day of the month or of the week, unless one of them is a bare star.
            ("0 9 15 * 5", "02 09:00"),
            ("0 9 */10 * 6", "03 09:00"),
            ("@midnight", "02 00:00"),
            ("@weekly", "04 00:00"),
            ("@every 1h30m", "01 12:30"),
        ] {
            assert_eq!(next(json!({"schedule": schedule})).unwrap().as_deref(), Some(expected), "{schedule}");
        }
        assert_eq!(
            next(json!({"schedule": "0 9 * * *", "timeZone": "America/New_York"})).unwrap().unwrap(),
            "01 14:00"
        );
        assert_eq!(next(json!({"schedule": "* * * * *", "suspend": true})).unwrap(), None);
        assert!(next(json!({"schedule": "* * * * *", "timeZone": "Nowhere"})).is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_daily_run_is_at_its_time_within_a_day(hour in 0..24, minute in 0..60) {
            let day = if hour < 12 { 2 } else { 1 };
            let found = next(json!({"schedule": format!("{minute} {hour} * * *")})).unwrap();
            prop_assert_eq!(found, Some(format!("0{day} {hour:02}:{minute:02}")));
        }

        #[test]
        fn a_schedule_with_a_stray_word_is_an_error(schedule in r"([-0-9*/,?é]{1,4} ){4}x") {
            prop_assert!(next(json!({"schedule": schedule})).is_err(), "{}", schedule);
        }
    }
}
