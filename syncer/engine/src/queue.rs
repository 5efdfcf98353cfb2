//! The fair queue: a lane for each tenant, served by weighted round-robin.
//!
//! A job is in a lane at most once, and never runs twice at a time.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::Hash;
use std::time::Instant;

pub type LaneId = u64;

/// Objects that come and go quickly leave jobs behind. What a full lane turns away, the scan finds.
const MAX_WAITING: usize = 100_000;

pub struct FairQueue<J> {
    lanes: HashMap<LaneId, Lane<J>>,
    /// The lanes that can start a job, in the order of their turns.
    turns: VecDeque<LaneId>,
    timers: BTreeSet<(Instant, LaneId, J)>,
    queued: usize,
}

struct Lane<J> {
    weight: u32,
    max_running: usize,
    /// How many more jobs it may start in this turn.
    credit: u32,
    running: usize,
    has_turn: bool,
    waiting: VecDeque<J>,
    jobs: HashMap<J, Record>,
}

struct Record {
    state: State,
    failures: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Running { again: bool },
    Delayed(Instant),
}

impl<J> Lane<J> {
    fn can_start(&self) -> bool {
        !self.waiting.is_empty() && self.running < self.max_running
    }
}

impl<J> Default for FairQueue<J> {
    fn default() -> Self {
        Self { lanes: HashMap::new(), turns: VecDeque::new(), timers: BTreeSet::new(), queued: 0 }
    }
}

impl<J: Clone + Ord + Hash> FairQueue<J> {
    pub fn open(&mut self, id: LaneId, weight: u32, max_running: usize) {
        let (waiting, jobs, weight) = (VecDeque::new(), HashMap::new(), weight.max(1));
        self.lanes.insert(id, Lane { weight, max_running, credit: weight, running: 0, has_turn: false, waiting, jobs });
    }

    pub fn close(&mut self, id: LaneId) {
        self.queued -= self.lanes.remove(&id).map_or(0, |lane| lane.waiting.len());
        self.turns.retain(|lane| *lane != id);
        self.timers.retain(|(_, lane, _)| *lane != id);
    }

    pub fn queued(&self) -> usize {
        self.queued
    }

    /// Whether the job is waiting, running or due later.
    pub fn knows(&self, id: LaneId, job: &J) -> bool {
        self.lanes.get(&id).is_some_and(|lane| lane.jobs.contains_key(job))
    }

    /// Has the job run soon, and once more if it is running now.
    pub fn push(&mut self, id: LaneId, job: J) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        match lane.jobs.get_mut(&job) {
            Some(Record { state: State::Waiting, .. }) => return,
            Some(Record { state: State::Running { again }, .. }) => return *again = true,
            Some(Record { state: state @ State::Delayed(_), .. }) => {
                if let State::Delayed(due) = std::mem::replace(state, State::Waiting) {
                    self.timers.remove(&(due, id, job.clone()));
                }
            }
            None if lane.waiting.len() >= MAX_WAITING => return,
            None => drop(lane.jobs.insert(job.clone(), Record { state: State::Waiting, failures: 0 })),
        }
        lane.waiting.push_back(job);
        self.queued += 1;
        self.offer_turn(id);
    }

    /// The next job to run, with the number of times in a row that it has failed.
    pub fn pop(&mut self, now: Instant) -> Option<(LaneId, J, u32)> {
        while self.next_due().is_some_and(|due| due <= now) {
            let (_, id, job) = self.timers.pop_first()?;
            self.push(id, job);
        }
        let id = *self.turns.front()?;
        let lane = self.lanes.get_mut(&id)?;
        let job = lane.waiting.pop_front()?;
        let record = lane.jobs.get_mut(&job)?;
        record.state = State::Running { again: false };
        let failures = record.failures;
        self.queued -= 1;
        lane.running += 1;
        lane.credit -= 1;
        if lane.credit == 0 || !lane.can_start() {
            (lane.credit, lane.has_turn) = (lane.weight, false);
            self.turns.pop_front();
            self.offer_turn(id);
        }
        Some((id, job, failures))
    }

    /// Ends a run. The job runs again at `due`, or at once if it was pushed meanwhile.
    pub fn finish(&mut self, id: LaneId, job: J, failures: u32, due: Option<Instant>) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        lane.running -= 1;
        let again = lane.jobs.remove(&job).is_some_and(|record| record.state == State::Running { again: true });
        if let Some(due) = due {
            lane.jobs.insert(job.clone(), Record { state: State::Delayed(due), failures });
            self.timers.insert((due, id, job.clone()));
        }
        if again {
            self.push(id, job);
        }
        self.offer_turn(id);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.timers.first().map(|(due, ..)| *due)
    }

    fn offer_turn(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes.get_mut(&id).filter(|lane| !lane.has_turn && lane.can_start()) {
            lane.has_turn = true;
            self.turns.push_back(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn queue(lanes: &[(u32, usize, u32)]) -> FairQueue<u32> {
        let mut queue = FairQueue::default();
        for (id, &(weight, max_running, jobs)) in (0..).zip(lanes) {
            queue.open(id, weight, max_running);
            (0..jobs).for_each(|job| queue.push(id, job));
        }
        queue
    }

    fn lanes_served(queue: &mut FairQueue<u32>, count: usize) -> Vec<LaneId> {
        std::iter::from_fn(|| queue.pop(Instant::now())).take(count).map(|(id, ..)| id).collect()
    }

    #[test]
    fn turns_follow_the_weights() {
        assert_eq!(lanes_served(&mut queue(&[(3, 99, 50), (1, 99, 50)]), 8), [0, 0, 0, 1, 0, 0, 0, 1]);
    }

    #[test]
    fn a_quiet_tenant_does_not_wait_for_a_backlog() {
        assert_eq!(lanes_served(&mut queue(&[(1, 99, 5000), (1, 99, 1)]), 3), [0, 1, 0]);
    }

    #[test]
    fn a_tenant_whose_jobs_hang_starts_no_more_than_its_limit() {
        assert_eq!(lanes_served(&mut queue(&[(1, 2, 50), (1, 99, 3)]), 99), [0, 1, 0, 1, 1]);
    }

    #[test]
    fn a_flood_fills_only_its_own_lane() {
        assert_eq!(queue(&[(1, 1, MAX_WAITING as u32 + 9), (1, 1, 2)]).queued(), MAX_WAITING + 2);
    }

    #[test]
    fn a_failed_job_returns_when_due_or_when_pushed() {
        let (mut queue, now) = (queue(&[(1, 1, 1)]), Instant::now());
        let due = now + Duration::from_secs(5);
        queue.pop(now);
        queue.finish(0, 0, 1, Some(due));
        assert_eq!((queue.pop(now), queue.pop(due)), (None, Some((0, 0, 1))));
        queue.finish(0, 0, 2, Some(due));
        queue.push(0, 0);
        assert_eq!((queue.pop(now), queue.next_due()), (Some((0, 0, 2)), None));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_push_is_lost_and_no_job_runs_twice_at_once(steps in prop::collection::vec((0..3u8, 0..2u64, 0..4u32), 0..80)) {
            let mut queue = queue(&[(2, 2, 0), (1, 3, 0)]);
            let (mut owed, mut running) = (HashSet::new(), Vec::new());
            let drain = std::iter::repeat_n([(1, 0, 0), (2, 0, 0)], 30).flatten();
            for (action, lane, job) in steps.into_iter().chain(drain) {
                if action == 0 {
                    queue.push(lane, job);
                    owed.insert((lane, job));
                } else if action == 1 && let Some((lane, job, _)) = queue.pop(Instant::now()) {
                    prop_assert!(owed.remove(&(lane, job)) && !running.contains(&(lane, job)));
                    running.push((lane, job));
                } else if action == 2 && let Some((lane, job)) = running.pop() {
                    queue.finish(lane, job, 0, None);
                }
            }
            prop_assert!(owed.is_empty() && queue.queued() == 0);
        }
    }
}
