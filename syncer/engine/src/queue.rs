//! The fair queue: which tenant's job runs next. It keeps no time of its own, and does no I/O.
//!
//! Each tenant has a lane. The lane that has had the least service for its weight goes first, so one that asks for
//! less than its share never waits behind a backlog.

mod lane;
mod load;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use tokio::time::Instant;

pub use self::lane::{Cause, Ending, Lane, Request, Share, Started, Urgency};
use self::lane::{Clock, Standing};
pub use self::load::Load;

pub type LaneId = u64;

pub struct FairQueue<J> {
    workers: usize,
    lanes: HashMap<LaneId, Placed<J>>,
    /// For each [`Standing`], the lanes that could start a job, by the service that they have had.
    ready: [BTreeSet<(u64, LaneId)>; Standing::ALL.len()],
    /// When a lane has to be looked at again.
    alarms: BTreeSet<(Instant, LaneId)>,
    /// The lanes that have a burst while their writes are slow, by its length.
    bursts: BTreeSet<(usize, LaneId)>,
    /// On each clock, the service of the lane that last started a job. An idle lane saves up no more than that.
    service: [u64; 3],
    load: Load,
}

struct Placed<J> {
    lane: Lane<J>,
    turn: Option<(Standing, u64)>,
    alarm: Option<Instant>,
}

impl<J: Clone + Ord + Hash> FairQueue<J> {
    pub fn new(workers: usize) -> Self {
        let (lanes, ready, alarms, bursts) = Default::default();
        Self { workers, lanes, ready, alarms, bursts, service: [0; 3], load: Load::default() }
    }

    /// It starts paused.
    pub fn open(&mut self, id: LaneId, share: Share, now: Instant) {
        self.lanes.insert(id, Placed { lane: Lane::new(share, now), turn: None, alarm: None });
    }

    pub fn close(&mut self, id: LaneId) {
        self.unplace(id);
        self.lanes.remove(&id);
    }

    pub fn load(&self) -> Load {
        self.load
    }

    pub fn lane(&self, id: LaneId) -> Option<&Lane<J>> {
        self.lanes.get(&id).map(|placed| &placed.lane)
    }

    /// Every change to a lane goes through here, since any can change its place.
    pub fn edit<T>(&mut self, id: LaneId, now: Instant, edit: impl FnOnce(&mut Lane<J>) -> T) -> Option<T> {
        self.unplace(id);
        let placed = self.lanes.get_mut(&id)?;
        let (result, lane) = (edit(&mut placed.lane), &mut placed.lane);
        self.bursts.extend(lane.burst_length().filter(|_| !lane.is_paused).map(|length| (length, id)));
        lane.longest_burst = longest(&self.bursts);
        placed.turn = lane.can_start(now).then(|| {
            let (standing, clock) = (lane.standing(), lane.standing().clock() as usize);
            lane.service[clock] = lane.service[clock].max(self.service[clock]);
            (standing, lane.service[clock])
        });
        placed.alarm = lane.alarm(now);
        if let Some((standing, service)) = placed.turn {
            self.ready[standing as usize].insert((service, id));
        }
        self.alarms.extend(placed.alarm.map(|alarm| (alarm, id)));
        self.load.add(lane);
        Some(result)
    }

    pub fn pop(&mut self, now: Instant) -> Option<(LaneId, Started<J>)> {
        while let Some(&(_, id)) = self.alarms.first().filter(|(alarm, _)| *alarm <= now) {
            self.edit(id, now, |lane| lane.wake(now));
        }
        let (mut clock, (mut service, mut id)) = self.first_in_line()?;
        // The longest burst may have changed since a lane was placed, and with it the places that its jobs take.
        while self.lane(id)?.longest_burst != longest(&self.bursts) {
            self.edit(id, now, |_| {});
            (clock, (service, id)) = self.first_in_line()?;
        }
        self.service[clock as usize] = self.service[clock as usize].max(service);
        Some((id, self.edit(id, now, |lane| lane.start(now))??))
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(alarm, _)| *alarm)
    }

    fn first_in_line(&self) -> Option<(Clock, (u64, LaneId))> {
        let admitted = Standing::ALL.into_iter().filter(|standing| self.has_room_for(*standing));
        admitted.filter_map(|standing| Some((standing.clock(), *self.ready[standing as usize].first()?))).min()
    }

    /// At most twice as many jobs run as there are workers. The second half is for stalled lanes, so that they hold no
    /// worker, and for idle ones, so that they wait for none.
    fn has_room_for(&self, standing: Standing) -> bool {
        let (Load { running, congested, overtaking, stalled, .. }, workers) = (self.load, self.workers);
        match standing {
            Standing::Idle => running < 2 * workers,
            _ if running >= 2 * workers - workers.div_ceil(4) => false,
            Standing::Busy => running - stalled < workers,
            // Whatever they send beyond this, everyone else's requests would have to wait for.
            Standing::Congested => congested < workers.div_ceil(8),
            Standing::Overtaking => overtaking < workers.div_ceil(4),
            Standing::Stalled => stalled < self.room_for_stalled(),
            // No job keeps one of these places for longer than it takes to become overdue.
            Standing::Recovering => stalled < self.room_for_stalled() + workers.div_ceil(4),
        }
    }

    /// Whether more jobs are overdue than stalled lanes have room for. Jobs become overdue unasked.
    pub fn has_too_many_overdue(&self) -> bool {
        self.load.overdue > self.room_for_stalled()
    }

    fn room_for_stalled(&self) -> usize {
        self.workers.div_ceil(2)
    }

    fn unplace(&mut self, id: LaneId) {
        let Some(placed) = self.lanes.get_mut(&id) else { return };
        if let Some((standing, service)) = placed.turn.take() {
            self.ready[standing as usize].remove(&(service, id));
        }
        if let Some(alarm) = placed.alarm.take() {
            self.alarms.remove(&(alarm, id));
        }
        if let Some(length) = placed.lane.burst_length() {
            self.bursts.remove(&(length, id));
        }
        self.load.remove(&placed.lane);
    }
}

fn longest(bursts: &BTreeSet<(usize, LaneId)>) -> usize {
    bursts.last().map_or(0, |(length, _)| *length)
}
