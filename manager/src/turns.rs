//! Lets a few tenants wake at a time, in the order of their calls, so that a crowd starves neither itself nor others.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use vc_tenancy::{SleepStage, SleepStatus};

/// One that has not woken by now waits for something other than CPU, and gives its place up.
const LONGEST_TURN: Duration = Duration::from_mins(1);
/// One that has not asked for this long has been deleted.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);
const NEXT_IN_LINE: Duration = Duration::from_millis(300);
const LAST_IN_LINE: Duration = Duration::from_secs(10);

/// It holds nothing that the tenants' statuses don't, and a new manager learns it again from them.
pub struct Turns {
    places: usize,
    /// By UID.
    line: Mutex<HashMap<String, Entry>>,
}

struct Entry {
    called_at: Timestamp,
    admitted_at: Option<Timestamp>,
    asked_at: Timestamp,
}

impl Entry {
    /// `None` unless the tenant is in the line.
    fn of(status: &SleepStatus, now: Timestamp) -> Option<Self> {
        let admitted_at = match status.stage {
            SleepStage::Called => None,
            SleepStage::Waking => Some(status.since.0),
            _ => return None,
        };
        Some(Self { called_at: status.since.0, admitted_at, asked_at: now })
    }
}

impl Turns {
    pub fn new(places: NonZeroUsize) -> Self {
        Self { places: places.get(), line: Mutex::default() }
    }

    /// Takes the line over from an earlier manager. Else whoever asked first would find it empty.
    pub fn restore<'a>(&self, tenants: impl Iterator<Item = (&'a str, &'a SleepStatus)>, now: Timestamp) {
        let line = tenants.filter_map(|(uid, status)| Some((uid.to_owned(), Entry::of(status, now)?)));
        *self.line.lock().unwrap_or_else(PoisonError::into_inner) = line.collect();
    }

    /// Notes the tenant's stage, and says when it should ask again. Zero if it need not wait.
    pub fn ask(&self, uid: &str, status: &SleepStatus, now: Timestamp) -> Duration {
        let mut line = self.line.lock().unwrap_or_else(PoisonError::into_inner);
        let known = line.remove(uid);
        let Some(new) = Entry::of(status, now) else { return Duration::ZERO };
        line.retain(|_, other| now < other.asked_at + FORGOTTEN_AFTER);
        let mut entry = known.unwrap_or(new);
        let is_ahead = |(other_uid, other): &(&String, &Entry)| match other.admitted_at {
            Some(since) => now < since + LONGEST_TURN,
            None => (other.called_at, other_uid.as_str()) < (entry.called_at, uid),
        };
        let rounds_ahead = u32::try_from(line.iter().filter(is_ahead).count() / self.places).unwrap_or(u32::MAX);
        entry.admitted_at = entry.admitted_at.or((rounds_ahead == 0).then_some(now));
        entry.asked_at = now;
        let wait = if entry.admitted_at.is_some() { 0 } else { rounds_ahead.saturating_mul(rounds_ahead) };
        line.insert(uid.to_owned(), entry);
        (NEXT_IN_LINE * wait).min(LAST_IN_LINE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn status(stage: SleepStage, second: i64) -> SleepStatus {
        let mut status = SleepStatus::awake(at(second));
        status.stage = stage;
        status
    }

    #[test]
    fn a_new_manager_keeps_the_line_whoever_asks_it_first() {
        let turns = Turns::new(NonZeroUsize::new(2).unwrap());
        let tenants = [
            ("last", status(SleepStage::Called, 3)),
            ("next", status(SleepStage::Called, 2)),
            ("waking", status(SleepStage::Waking, 1)),
            ("asleep", status(SleepStage::Asleep, 0)),
        ];
        turns.restore(tenants.iter().map(|(uid, status)| (*uid, status)), at(20));
        let may_wake = tenants[..2].iter().map(|(uid, status)| turns.ask(uid, status, at(21)).is_zero());
        assert_eq!(Vec::from_iter(may_wake), [false, true]);
    }

    #[test]
    fn tenants_wake_in_the_order_of_their_calls_and_a_stuck_or_deleted_one_holds_up_no_other() {
        let turns = Turns::new(NonZeroUsize::new(2).unwrap());
        let may_wake = |uid: &str, stage, second| turns.ask(uid, &status(stage, second), at(second)).is_zero();
        let called = |uid, second| may_wake(uid, SleepStage::Called, second);
        assert_eq!([called("d", 1), called("c", 2), called("b", 3), called("a", 4)], [true, true, false, false]);
        may_wake("d", SleepStage::Awake, 5);
        assert_eq!([called("a", 6), called("b", 6), called("a", 7)], [false, true, false]);
        // `c` is stuck, and `b` is deleted.
        may_wake("c", SleepStage::Waking, 30);
        assert_eq!([called("a", 35), called("a", 37), called("z", 38)], [false, true, false]);
        may_wake("c", SleepStage::Waking, 55);
        assert_eq!([called("z", 61), called("z", 63)], [false, true]);
    }
}
