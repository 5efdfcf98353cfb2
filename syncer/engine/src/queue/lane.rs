//! One tenant's jobs and timers. A job is in a lane at most once, and never runs twice at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

use crate::budget::Budget;

/// Objects that come and go quickly leave jobs behind. What a full lane turns away, the scan finds.
pub(super) const MAX_WAITING: usize = 100_000;
/// A parsed object takes some twenty times its size. No job starts while the running ones' objects have this much.
pub(super) const MAX_RUNNING_BYTES: usize = 256 << 10;
/// A job counts as one more for each this many bytes of its object.
const BYTES_PER_JOB: u64 = 16 << 10;
/// A lane with this many jobs ahead of it has a burst.
const BURST: usize = 16;
/// A lane overtakes a burst that is over this many times as long as its own backlog.
const FAR_LONGER: usize = 4;
/// Apiservers whose writes take longer are saturated, and more requests would only wait there.
const SLOW_WRITE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Someone is waiting for it, or something expires.
    Urgent,
    Bulk,
    /// It may as well be lost.
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Nothing is known to have changed.
    Scan,
    /// The object itself has changed, perhaps by the job's own write.
    OwnObject,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub urgency: Urgency,
    pub cause: Cause,
    /// The size of its object.
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub weight: u32,
    pub max_running: usize,
    pub bytes_per_minute: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Idle,
    Busy,
    /// It has a burst, its writes are slow, and nothing urgent waits.
    Congested,
    /// The same, but another lane's burst is far longer. Steady work gets here in a slow moment, and would never catch
    /// up if it had to share that burst's places.
    Overtaking,
    /// One of its running jobs is overdue, or the last to end was.
    Stalled,
    /// The same with nothing running. One job can show that it is well again.
    Recovering,
}

/// Congested lanes compete for places of their own, and so do overtaking ones, so their service is counted apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Clock {
    Common,
    Overtaking,
    Congested,
}

pub struct Started<J> {
    pub job: J,
    pub urgency: Urgency,
    pub waited: Duration,
    /// How often in a row it has failed.
    pub failures: u32,
    /// Whether it is on its way because of a scan.
    pub is_from_scan: bool,
}

/// How a run ended.
#[derive(Default)]
pub struct Ending {
    /// When it runs again at the latest, and how urgent it is then.
    pub next: Option<(Instant, Urgency)>,
    pub failures: u32,
    /// Whether the run has dealt with its object as that is now.
    pub is_up_to_date: bool,
    pub is_from_scan: bool,
    /// If it wrote anything.
    pub time_per_write: Option<Duration>,
}

pub struct Lane<J> {
    share: Share,
    pub budget: Budget,
    /// Jobs and timers go on piling up.
    pub is_paused: bool,
    /// Whether it has turned a job away.
    pub has_overflowed: bool,
    /// How many objects a handler holds back, whose jobs are still to come.
    pub held_back: usize,
    /// What it has had on each [`Clock`].
    pub(super) service: [u64; 3],
    /// The greatest [`Self::burst_length`] of all lanes, when this one last changed.
    pub(super) longest_burst: usize,
    /// A running mean.
    time_per_write: Duration,
    jobs: HashMap<J, Record>,
    waiting: BTreeMap<(Urgency, u64), J>,
    /// Those of the waiting jobs that are [`Urgency::Last`].
    waiting_last: usize,
    pushes: u64,
    timers: BTreeSet<(Instant, J)>,
    running: usize,
    running_bytes: usize,
    pub(super) overdue: usize,
    was_overdue: bool,
}

struct Record {
    state: State,
    urgency: Urgency,
    bytes: u32,
    failures: u32,
    is_from_scan: bool,
}

#[derive(Clone, Copy)]
enum State {
    Waiting { place: u64, since: Instant },
    Running { again: Option<Request>, is_overdue: bool, since: Instant },
    Delayed(Instant),
}

impl Standing {
    pub const ALL: [Self; 6] =
        [Self::Idle, Self::Busy, Self::Congested, Self::Overtaking, Self::Stalled, Self::Recovering];

    pub fn clock(self) -> Clock {
        match self {
            Self::Congested => Clock::Congested,
            Self::Overtaking => Clock::Overtaking,
            _ => Clock::Common,
        }
    }
}

impl<J: Clone + Ord + Hash> Lane<J> {
    pub(super) fn new(share: Share, now: Instant) -> Self {
        Self {
            share,
            budget: Budget::new(share.bytes_per_minute, now),
            is_paused: true,
            has_overflowed: false,
            held_back: 0,
            service: [0; 3],
            longest_burst: 0,
            time_per_write: Duration::ZERO,
            jobs: HashMap::new(),
            waiting: BTreeMap::new(),
            waiting_last: 0,
            pushes: 0,
            timers: BTreeSet::new(),
            running: 0,
            running_bytes: 0,
            overdue: 0,
            was_overdue: false,
        }
    }

    pub fn set_share(&mut self, share: Share) {
        (self.share, self.budget.bytes_per_minute) = (share, share.bytes_per_minute);
    }

    /// Whether the job is waiting, running or due later.
    pub fn knows(&self, job: &J) -> bool {
        self.jobs.contains_key(job)
    }

    /// Has the job run soon, and once more if it is running now.
    pub fn push(&mut self, job: J, request: Request, now: Instant) {
        let (urgency, bytes) = (request.urgency, request.bytes);
        if !self.knows(&job) && self.waiting.len() >= MAX_WAITING {
            self.has_overflowed = true;
            return;
        }
        let is_from_scan = request.cause == Cause::Scan;
        let new = Record { state: State::Delayed(now), urgency, bytes, failures: 0, is_from_scan };
        let record = self.jobs.entry(job.clone()).or_insert(new);
        let since = match &mut record.state {
            State::Running { again, .. } => {
                let earlier = again.unwrap_or(request);
                *again = Some(Request {
                    urgency: earlier.urgency.min(urgency),
                    cause: earlier.cause.max(request.cause),
                    bytes,
                });
                return;
            }
            State::Waiting { .. } if record.urgency <= urgency => return record.bytes = bytes,
            State::Waiting { place, since } => {
                self.waiting.remove(&(record.urgency, *place));
                self.waiting_last -= usize::from(record.urgency == Urgency::Last);
                *since
            }
            State::Delayed(due) => {
                self.timers.remove(&(*due, job.clone()));
                now
            }
        };
        self.pushes += 1;
        (record.state, record.urgency, record.bytes) = (State::Waiting { place: self.pushes, since }, urgency, bytes);
        self.waiting.insert((urgency, self.pushes), job);
        self.waiting_last += usize::from(urgency == Urgency::Last);
    }

    pub fn note_overdue(&mut self, job: &J) {
        if let Some(Record { state: State::Running { is_overdue, .. }, .. }) = self.jobs.get_mut(job) {
            self.overdue += usize::from(!std::mem::replace(is_overdue, true));
        }
    }

    pub fn finish(&mut self, job: J, ending: Ending, now: Instant) {
        let Some(Record { state: State::Running { again, is_overdue, since }, urgency, bytes, .. }) =
            self.jobs.remove(&job)
        else {
            return;
        };
        if let Some(standing) = self.congestion() {
            // Those places are few, so a lane pays for how long it holds one.
            let slow_writes = (now - since).as_millis() / SLOW_WRITE.as_millis();
            self.charge(standing.clock(), urgency, BYTES_PER_JOB * slow_writes as u64);
        }
        self.running -= 1;
        self.running_bytes -= bytes as usize;
        self.overdue -= usize::from(is_overdue);
        self.was_overdue = is_overdue;
        let Ending { next, failures, is_up_to_date, is_from_scan, time_per_write } = ending;
        if let Some(took) = time_per_write {
            self.time_per_write = (self.time_per_write * 3 + took.min(SLOW_WRITE * 3)) / 4;
        }
        if let Some((due, urgency)) = next {
            self.jobs
                .insert(job.clone(), Record { state: State::Delayed(due), urgency, bytes, failures, is_from_scan });
            self.timers.insert((due, job.clone()));
        }
        if let Some(request) = again.filter(|request| request.cause != Cause::OwnObject || !is_up_to_date) {
            self.push(job, request, now);
        }
        // A burst must not leave its table behind.
        if self.jobs.capacity() > 4 * self.jobs.len() + 64 {
            self.jobs.shrink_to_fit();
        }
    }

    pub(super) fn wake(&mut self, now: Instant) {
        while self.timers.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, job)) = self.timers.pop_first()
            && let Some(&Record { urgency, bytes, .. }) = self.jobs.get(&job)
        {
            self.push(job, Request { urgency, cause: Cause::Other, bytes }, now);
        }
    }

    /// What has spent its budget does only what is urgent.
    pub(super) fn can_start(&self, now: Instant) -> bool {
        let may_run =
            |(urgency, _): &(Urgency, u64)| *urgency == Urgency::Urgent || self.budget.overdrawn_until(now).is_none();
        !self.is_paused
            && self.running < self.share.max_running
            && self.running_bytes < MAX_RUNNING_BYTES
            && self.waiting.keys().next().is_some_and(may_run)
    }

    pub(super) fn start(&mut self, now: Instant) -> Option<Started<J>> {
        let Record { urgency, bytes, .. } = *self.jobs.get(self.waiting.values().next()?)?;
        self.charge(self.standing().clock(), urgency, BYTES_PER_JOB + u64::from(bytes));
        let (_, job) = self.waiting.pop_first()?;
        self.waiting_last -= usize::from(urgency == Urgency::Last);
        let record = self.jobs.get_mut(&job)?;
        let State::Waiting { since, .. } = record.state else { return None };
        record.state = State::Running { again: None, is_overdue: false, since: now };
        self.running += 1;
        self.running_bytes += record.bytes as usize;
        let Record { failures, is_from_scan, .. } = *record;
        Some(Started { job, urgency, waited: now - since, failures, is_from_scan })
    }

    /// A job counts for more the longer the backlog behind it, so steady work gets past long bursts even where an equal
    /// share would be too little for it. The root keeps the longest from starving.
    fn charge(&mut self, clock: Clock, urgency: Urgency, cost: u64) {
        let backlog = if urgency == Urgency::Last { self.backlog() } else { self.backlog_but_last() };
        let factor = (4 * backlog / BURST).isqrt().max(1) as u64;
        self.service[clock as usize] += factor * cost / u64::from(self.share.weight.max(1));
    }

    pub(super) fn alarm(&self, now: Instant) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due).into_iter().chain(self.budget.overdrawn_until(now)).min()
    }

    pub(super) fn standing(&self) -> Standing {
        let has_urgent_job = self.waiting.keys().next().is_some_and(|(urgency, _)| *urgency == Urgency::Urgent);
        match self.running {
            0 if self.was_overdue => Standing::Recovering,
            _ if self.overdue > 0 || self.was_overdue => Standing::Stalled,
            running => {
                let unhindered = if running == 0 { Standing::Idle } else { Standing::Busy };
                self.congestion().filter(|_| !has_urgent_job).unwrap_or(unhindered)
            }
        }
    }

    /// Whose places its jobs count against, if it has a burst and its writes are slow.
    pub(super) fn congestion(&self) -> Option<Standing> {
        let is_short = self.burst_length()? * FAR_LONGER < self.longest_burst;
        Some(if is_short { Standing::Overtaking } else { Standing::Congested })
    }

    /// `None` unless it has one, and its writes are slow.
    pub(super) fn burst_length(&self) -> Option<usize> {
        (self.has_burst() && self.time_per_write > SLOW_WRITE).then(|| self.backlog_but_last())
    }

    pub fn has_burst(&self) -> bool {
        self.backlog() >= BURST
    }

    fn backlog(&self) -> usize {
        self.waiting.len() + self.held_back
    }

    /// What goes last piles up in any lane that is at all behind, and so does not tell a burst from steady work.
    fn backlog_but_last(&self) -> usize {
        self.backlog() - self.waiting_last
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn running(&self) -> usize {
        self.running
    }
}
