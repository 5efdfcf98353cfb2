use std::collections::HashSet;
use std::time::Duration;

use proptest::prelude::*;
use syncer_translate::testing::seeded;

use super::lane::{MAX_RUNNING_BYTES, MAX_WAITING};
use super::*;

const BULK: Request = Request { urgency: Urgency::Bulk, cause: Cause::Other, bytes: 0 };
const DONE: Ending =
    Ending { next: None, failures: 0, is_up_to_date: false, is_from_scan: false, time_per_write: None };
const LAST: Request = Request { urgency: Urgency::Last, ..BULK };
const SLOW: Ending = Ending { time_per_write: Some(Duration::from_millis(500)), ..DONE };

/// A queue at a time that only the test moves.
struct Rig {
    queue: FairQueue<u32>,
    now: Instant,
}

impl Rig {
    /// Each lane has a weight, a limit and a number of jobs.
    fn new(workers: usize, lanes: &[(u32, usize, u32)]) -> Self {
        let mut rig = Self { queue: FairQueue::new(workers), now: Instant::now() };
        for (id, &(weight, max_running, jobs)) in (0..).zip(lanes) {
            rig.queue.open(id, Share { weight, max_running, bytes_per_minute: 6000 }, rig.now);
            rig.edit(id, |lane, _| lane.is_paused = false);
            (0..jobs).for_each(|job| rig.push(id, job, BULK));
        }
        rig
    }

    fn edit(&mut self, id: LaneId, edit: impl FnOnce(&mut Lane<u32>, Instant)) {
        self.queue.edit(id, self.now, |lane| edit(lane, self.now));
    }

    fn push(&mut self, id: LaneId, job: u32, request: Request) {
        self.edit(id, |lane, now| lane.push(job, request, now));
    }

    fn finish(&mut self, (id, job): (LaneId, u32), ending: Ending) {
        self.edit(id, |lane, now| lane.finish(job, ending, now));
    }

    fn start(&mut self, most: usize) -> Vec<(LaneId, u32)> {
        std::iter::from_fn(|| self.queue.pop(self.now)).take(most).map(|(id, started)| (id, started.job)).collect()
    }

    fn start_all(&mut self) -> Vec<(LaneId, u32)> {
        self.start(usize::MAX)
    }
}

fn count_of(lane: LaneId, started: &[(LaneId, u32)]) -> usize {
    started.iter().filter(|(id, _)| *id == lane).count()
}

#[test]
fn turns_follow_the_weights_and_the_sizes() {
    assert_eq!(count_of(0, &Rig::new(99, &[(3, 99, 500), (1, 99, 500)]).start(40)), 30);
    let mut rig = Rig::new(99, &[(1, 99, 0), (1, 99, 500)]);
    (0..500).for_each(|job| rig.push(0, job, Request { bytes: 48 << 10, ..BULK }));
    assert_eq!(count_of(0, &rig.start(20)), 4);
}

#[test]
fn a_quiet_tenant_waits_neither_for_a_backlog_nor_for_a_worker() {
    let mut rig = Rig::new(8, &[(1, 8, 5000), (1, 8, 5000), (1, 8, 0)]);
    let running = rig.start_all();
    (0..2).for_each(|job| rig.push(2, job, BULK));
    assert_eq!((running.len(), rig.start_all()), (8, vec![(2, 0)]));
    rig.finish((2, 0), DONE);
    assert_eq!(rig.start_all(), [(2, 1)]);
}

#[test]
fn a_short_backlog_gets_past_a_burst_and_does_not_starve_it() {
    let starts_of_the_burst = |backlog: usize| {
        let mut rig = Rig::new(999, &[(1, 999, 300), (1, 999, 300)]);
        rig.edit(0, |lane, _| lane.held_back = backlog);
        rig.edit(1, |lane, _| lane.held_back = 5000);
        count_of(1, &rig.start(100))
    };
    assert!((15..=20).contains(&starts_of_the_burst(0)), "{}", starts_of_the_burst(0));
    assert_eq!(starts_of_the_burst(5000), 50);
}

#[test]
fn bursts_hold_back_while_their_writes_are_slow() {
    let mut rig = Rig::new(32, &[&[(1, 8, 0)][..], &[(1, 8, 5000); 19]].concat());
    let mut running = rig.start_all();
    let mut after_writes_of = |rig: &mut Rig, millis| {
        for _ in 0..500 {
            rig.finish(running.remove(0), Ending { time_per_write: Some(Duration::from_millis(millis)), ..DONE });
            running.extend(rig.start_all());
        }
        running.len()
    };
    assert_eq!(after_writes_of(&mut rig, 500), 4);
    (0..8).for_each(|job| rig.push(0, job, BULK));
    let quiet = rig.start_all();
    assert_eq!(count_of(0, &quiet), 8);
    quiet.into_iter().for_each(|job| rig.finish(job, DONE));
    assert!(after_writes_of(&mut rig, 10) >= 32);
}

#[test]
fn a_far_slower_burst_takes_only_its_share_of_the_few_places_and_holds_up_nothing_urgent() {
    const WRITE_TIMES: [Duration; 2] = [Duration::from_millis(1900), Duration::from_millis(200)];
    let mut rig = Rig::new(32, &[(1, 8, 5000); 2]);
    let (mut running, mut held, start) = (BTreeSet::new(), [Duration::ZERO; 2], rig.now);
    while rig.now < start + Duration::from_secs(120) {
        running.extend(rig.start_all().into_iter().map(|job| (rig.now + WRITE_TIMES[job.0 as usize], job)));
        let (end, job) = running.pop_first().unwrap();
        let took = WRITE_TIMES[job.0 as usize];
        (rig.now, held[job.0 as usize]) = (end, held[job.0 as usize] + took);
        rig.finish(job, Ending { time_per_write: Some(took), ..DONE });
    }
    assert!(held[1] > held[0] * 2 / 3, "{held:?}");
    rig.start_all();
    rig.push(1, 9999, Request { urgency: Urgency::Urgent, ..BULK });
    assert_eq!(rig.start_all(), [(1, 9999)]);
}

#[test]
fn steady_work_keeps_up_beside_slow_bursts_and_takes_none_of_their_places() {
    // Each job takes ten ticks, so the steady lane needs five places, and a sixth for what goes last.
    const TICK: Duration = Duration::from_millis(30);
    let mut rig = Rig::new(32, &[(1, 8, 40), (1, 8, 1000), (1, 8, 1000)]);
    (0..300).for_each(|job| rig.push(0, 10_000 + job, LAST));
    let (mut running, mut of_bursts) = (BTreeSet::new(), 0);
    for tick in 0..2000 {
        if tick % 2 == 0 {
            rig.push(0, 100 + tick, BULK);
        }
        if tick % 10 == 0 {
            rig.push(0, 20_000 + tick, LAST);
        }
        running.extend(rig.start_all().into_iter().map(|job| (tick + 9, job)));
        rig.now += TICK;
        for (_, job) in Vec::from_iter(running.extract_if(.., |(end, _)| *end == tick)) {
            of_bursts += usize::from(job.0 != 0);
            rig.finish(job, Ending { time_per_write: Some(10 * TICK), ..DONE });
        }
    }
    assert!(!rig.queue.lane(0).unwrap().has_burst());
    assert!(of_bursts >= 4 * 2000 / 10 - 8, "{of_bursts}");
}

#[test]
fn short_backlogs_share_a_quarter_of_the_workers_for_as_long_as_a_far_longer_one_runs() {
    let mut rig = Rig::new(32, &[&[(1, 8, 5000)][..], &[(1, 8, 500); 60]].concat());
    let mut running = rig.start_all();
    // The long burst's jobs, all jobs, and the most there were.
    let mut after_slow_writes = |rig: &mut Rig| {
        let mut most = 0;
        for _ in 0..400 {
            rig.finish(running.remove(0), SLOW);
            running.extend(rig.start_all());
            most = most.max(running.len());
        }
        (count_of(0, &running), running.len(), most)
    };
    after_slow_writes(&mut rig);
    assert_eq!(after_slow_writes(&mut rig), (4, 4 + 8, 4 + 8));
    rig.edit(0, |lane, _| lane.is_paused = true);
    let (_, all, most) = after_slow_writes(&mut rig);
    assert!(all == 4 && most <= 4 + 8, "{all}, and {most} at most");
    rig.edit(0, |lane, _| lane.is_paused = false);
    let (long, all, most) = after_slow_writes(&mut rig);
    // The four that were running go on beside.
    assert!((long, all) == (4, 4 + 8) && most <= 4 + 4 + 8, "{long} of {all}, and {most} at most");
}

#[test]
fn waiting_events_make_only_events_count_for_more() {
    let mut rig = Rig::new(999, &[(1, 999, 15), (1, 999, 0)]);
    (0..500).for_each(|job| (0..2).for_each(|id| rig.push(id, 1000 + job, LAST)));
    assert_eq!(count_of(0, &rig.start(17)), 15);
}

#[test]
fn urgent_jobs_go_first_and_a_waiting_job_can_become_one() {
    let mut rig = Rig::new(9, &[(1, 9, 0)]);
    for (job, urgency) in
        [(1, Urgency::Last), (2, Urgency::Bulk), (3, Urgency::Bulk), (3, Urgency::Urgent), (3, Urgency::Last)]
    {
        rig.push(0, job, Request { urgency, ..BULK });
    }
    assert_eq!(rig.start_all(), [(0, 3), (0, 2), (0, 1)]);
}

#[test]
fn hanging_tenants_neither_raise_the_bound_nor_keep_the_workers() {
    let mut rig = Rig::new(8, &[&[(1, 8, 0)][..], &[(1, 8, 500); 100]].concat());
    // Each round's jobs hang, and then time out.
    for _ in 0..20 {
        let hanging = rig.start_all();
        hanging.iter().for_each(|(id, job)| rig.edit(*id, |lane, _| lane.note_overdue(job)));
        let more = rig.start_all();
        assert!(rig.queue.load().running <= 16);
        more.iter().for_each(|(id, job)| rig.edit(*id, |lane, _| lane.note_overdue(job)));
        hanging.into_iter().chain(more).for_each(|job| rig.finish(job, DONE));
    }
    assert_eq!(rig.start_all().len(), 6);
    (0..50).for_each(|job| rig.push(0, job, BULK));
    assert_eq!(count_of(0, &rig.start_all()), 8);
}

#[test]
fn one_slow_job_does_not_put_a_tenant_behind_hanging_ones() {
    let mut rig = Rig::new(8, &[(1, 8, 1), (1, 4, 500)]);
    rig.start_all().iter().for_each(|(id, job)| rig.edit(*id, |lane, _| lane.note_overdue(job)));
    rig.finish((0, 0), DONE);
    (1..9).for_each(|job| rig.push(0, job, BULK));
    assert_eq!(rig.start_all(), [(0, 1)]);
    rig.finish((0, 1), DONE);
    assert_eq!(count_of(0, &rig.start_all()), 7);
}

#[test]
fn large_objects_are_worked_on_one_at_a_time() {
    let mut rig = Rig::new(9, &[(1, 9, 0)]);
    (0..3).for_each(|job| rig.push(0, job, Request { bytes: MAX_RUNNING_BYTES as u32, ..BULK }));
    assert_eq!(rig.start_all(), [(0, 0)]);
    rig.finish((0, 0), DONE);
    assert_eq!(rig.start_all(), [(0, 1)]);
}

#[test]
fn a_spent_budget_holds_up_all_but_what_is_urgent_until_it_is_earned() {
    let mut rig = Rig::new(9, &[(1, 9, 1), (1, 9, 1)]);
    rig.edit(0, |lane, now| lane.budget.spend(6000, now));
    rig.push(0, 7, Request { urgency: Urgency::Urgent, ..BULK });
    assert_eq!(rig.start_all(), [(0, 7), (1, 0)]);
    assert_eq!(rig.queue.next_alarm(), Some(rig.now + Duration::from_secs(45)));
    rig.now += Duration::from_secs(45);
    assert_eq!(rig.start_all(), [(0, 0)]);
}

#[test]
fn a_flood_fills_only_its_own_lane() {
    let rig = Rig::new(1, &[(1, 1, MAX_WAITING as u32 + 9), (1, 1, 2)]);
    assert_eq!(rig.queue.load().waiting, MAX_WAITING + 2);
    assert_eq!([0, 1].map(|id| rig.queue.lane(id).unwrap().has_overflowed), [true, false]);
}

#[test]
fn a_timer_outlives_a_pause_and_a_push_cuts_it_short() {
    let mut rig = Rig::new(1, &[(1, 1, 1)]);
    let later = |rig: &Rig| Ending { next: Some((rig.now + Duration::from_secs(5), Urgency::Bulk)), ..DONE };
    rig.start_all();
    rig.finish((0, 0), later(&rig));
    rig.edit(0, |lane, _| lane.is_paused = true);
    rig.now += Duration::from_secs(9);
    assert_eq!(rig.start_all(), []);
    rig.edit(0, |lane, _| lane.is_paused = false);
    assert_eq!(rig.start_all(), [(0, 0)]);
    rig.finish((0, 0), later(&rig));
    assert_eq!(rig.start_all(), []);
    rig.push(0, 0, BULK);
    assert_eq!((rig.start_all(), rig.queue.next_alarm()), (vec![(0, 0)], None));
}

#[test]
fn a_jobs_own_write_does_not_bring_it_back() {
    for (causes, runs_again) in [(&[Cause::OwnObject][..], false), (&[Cause::Other, Cause::OwnObject], true)] {
        let mut rig = Rig::new(1, &[(1, 1, 1)]);
        rig.start_all();
        causes.iter().for_each(|&cause| rig.push(0, 0, Request { cause, ..BULK }));
        rig.finish((0, 0), Ending { is_up_to_date: true, ..DONE });
        assert_eq!(!rig.start_all().is_empty(), runs_again);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_push_is_lost_and_no_job_runs_twice_at_once(steps in prop::collection::vec((0..5u8, 0..2u64, 0..4u32, 0..3usize), 0..80)) {
        let mut rig = Rig::new(2, &[(2, 2, 0), (1, 3, 0)]);
        let (mut owed, mut running) = (HashSet::new(), Vec::new());
        let drain = std::iter::repeat_n([(1, 0, 0, 0), (2, 0, 0, 0)], 30).flatten();
        for (action, lane, job, variant) in steps.into_iter().chain(drain) {
            if action == 0 {
                rig.push(lane, job, Request { urgency: [Urgency::Urgent, Urgency::Bulk, Urgency::Last][variant], ..BULK });
                owed.insert((lane, job));
            } else if action == 1 && let Some(started) = rig.start(1).pop() {
                prop_assert!(owed.remove(&started) && !running.contains(&started));
                running.push(started);
            } else if action == 2 && let Some(started) = running.pop() {
                rig.finish(started, if variant == 0 { DONE } else { SLOW });
            } else if action == 3 {
                rig.edit(lane, |lane, _| lane.note_overdue(&job));
            } else if action == 4 {
                rig.edit(lane, |lane, _| lane.held_back = [0, 20, 500][variant]);
            }
        }
        prop_assert!(owed.is_empty() && rig.queue.load() == Load::default());
        (0..2).for_each(|id| rig.edit(id, |lane, _| lane.held_back = 0));
        prop_assert!(rig.queue.bursts.is_empty());
    }
}
