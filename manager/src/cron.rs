//! Schedules, as Kubernetes reads them.

use std::time::Duration;

use croner::parser::{CronParser, Seconds, Year};
use k8s_openapi::jiff::Timestamp;

const MAX_SCHEDULE: usize = 512;

/// For a schedule such as `@every 90m`.
pub fn interval(schedule: &str) -> anyhow::Result<Option<Duration>> {
    anyhow::ensure!(schedule.len() <= MAX_SCHEDULE, "it is too long");
    Ok(schedule.strip_prefix("@every ").map(humantime::parse_duration).transpose()?)
}

/// The first time after `start` that a schedule names. `Ok(None)` if there is none.
pub fn next(schedule: &str, time_zone: &str, start: Timestamp) -> anyhow::Result<Option<Timestamp>> {
    if let Some(interval) = interval(schedule)? {
        return Ok(start.checked_add(interval).ok());
    }
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    // This crate has another version of jiff than Kubernetes' types.
    let start = jiff::Timestamp::from_second(start.as_second())?.in_tz(time_zone)?;
    let next = parser.parse(schedule)?.find_next_occurrence(&start, false).ok();
    Ok(next.map(|next| Timestamp::from_second(next.timestamp().as_second())).transpose()?)
}
