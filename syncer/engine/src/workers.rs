//! Starts the jobs of the fair queue, and keeps its time.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;
use syncer_cache::{Entry, Kind, Side, lock};
use syncer_translate::Key;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::metrics::Metrics;
use crate::patience::Patience;
use crate::queue::{Ending, FairQueue, Lane, LaneId, Share, Started};
use crate::tasks::Tasks;

tokio::task_local! {
    /// The version of each side that the running job has written itself.
    pub(crate) static OWN_WRITES: RefCell<[Option<u64>; 2]>;
}

/// Says that the running job has written this state of its own object, and needs no second look because of it.
pub fn note_own_write(side: Side, written: &Entry) {
    let _ = OWN_WRITES.try_with(|versions| versions.borrow_mut()[side as usize] = Some(written.version));
}

/// An object to look at, by the tenant's name for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Job {
    pub kind: Kind,
    pub key: Key,
}

pub type Runner = Box<dyn Fn(Started<Job>) -> BoxFuture<'static, Ending> + Send>;

pub struct Workers {
    state: Mutex<State>,
    alarm_moved: Notify,
    patience: Mutex<Patience>,
    metrics: Metrics,
}

struct State {
    queue: FairQueue<Job>,
    /// For each lane that is not paused.
    runners: HashMap<LaneId, (Runner, Tasks)>,
    /// When the clock's task wakes up.
    alarm: Option<Instant>,
}

/// Hands a job back to its lane, even if its task is ended.
struct Run {
    workers: Arc<Workers>,
    lane: LaneId,
    job: Job,
    ending: Option<Ending>,
    is_over: bool,
}

impl Workers {
    pub fn new(count: usize, metrics: Metrics) -> Arc<Self> {
        let state = State { queue: FairQueue::new(count), runners: HashMap::new(), alarm: None };
        Arc::new(Self { state: state.into(), patience: Mutex::default(), alarm_moved: Notify::new(), metrics })
    }

    pub fn open(&self, lane: LaneId, share: Share) {
        lock(&self.state).queue.open(lane, share, Instant::now());
    }

    pub fn close(self: &Arc<Self>, lane: LaneId) {
        let runner = lock(&self.state).runners.remove(&lane);
        self.change(|queue, _| queue.close(lane));
        drop(runner);
    }

    pub fn resume(self: &Arc<Self>, lane: LaneId, runner: Runner, tasks: Tasks) {
        let earlier = lock(&self.state).runners.insert(lane, (runner, tasks));
        self.edit(lane, |lane, _| lane.is_paused = false);
        drop(earlier);
    }

    pub fn pause(self: &Arc<Self>, lane: LaneId) {
        self.edit(lane, |lane, _| lane.is_paused = true);
        let runner = lock(&self.state).runners.remove(&lane);
        drop(runner);
    }

    pub fn read<T>(&self, lane: LaneId, read: impl FnOnce(&Lane<Job>) -> T) -> Option<T> {
        lock(&self.state).queue.lane(lane).map(read)
    }

    pub fn edit<T>(self: &Arc<Self>, lane: LaneId, edit: impl FnOnce(&mut Lane<Job>, Instant) -> T) -> Option<T> {
        self.change(|queue, now| queue.edit(lane, now, |lane| edit(lane, now)))
    }

    /// Starts the jobs whose timers have run out.
    pub async fn keep_time(self: &Arc<Self>) {
        loop {
            self.change(|_, _| {});
            let alarm = lock(&self.state).alarm;
            match alarm {
                Some(alarm) => drop(tokio::time::timeout_at(alarm, self.alarm_moved.notified()).await),
                None => self.alarm_moved.notified().await,
            }
        }
    }

    /// Whoever changes the queue also starts what that allows, which spares a job the wake-up of a dispatcher.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut FairQueue<Job>, Instant) -> T) -> T {
        let (mut state, now, mut runs) = (lock(&self.state), Instant::now(), Vec::new());
        let result = change(&mut state.queue, now);
        while let Some((lane, started)) = state.queue.pop(now)
            && let Some((runner, tasks)) = state.runners.get(&lane)
        {
            self.metrics.note_wait(started.urgency, started.waited);
            let Started { urgency, failures, is_from_scan, .. } = started;
            let interrupted = Ending { next: Some((now, urgency)), failures, is_from_scan, ..Ending::default() };
            let run = Run {
                workers: self.clone(),
                lane,
                job: started.job.clone(),
                ending: Some(interrupted),
                is_over: false,
            };
            runs.push((tasks.clone(), run, runner(started)));
        }
        let (load, alarm) = (state.queue.load(), state.queue.next_alarm());
        self.metrics.queued.set(load.waiting as i64);
        self.metrics.running.set(load.running as i64);
        let is_sooner = |alarm| state.alarm.is_none_or(|set| alarm < set || set <= now);
        if alarm.is_some_and(is_sooner) || state.alarm.is_some_and(|set| set <= now) {
            state.alarm = alarm;
            self.alarm_moved.notify_one();
        }
        // A run that is dropped takes the lock.
        drop(state);
        for (tasks, run, attempt) in runs {
            tasks.spawn(run.until(attempt));
        }
        result
    }
}

impl Run {
    async fn until(mut self, attempt: BoxFuture<'static, Ending>) {
        let mut attempt = AssertUnwindSafe(attempt).catch_unwind();
        let (started, patience) = (Instant::now(), lock(&self.workers.patience).limit());
        let ending = match tokio::time::timeout(patience, &mut attempt).await {
            Ok(ending) => ending,
            Err(_) => {
                let is_one_too_many = self.workers.change(|queue, now| {
                    queue.edit(self.lane, now, |lane| lane.note_overdue(&self.job));
                    queue.has_too_many_overdue()
                });
                // It starts again when there is room among the stalled.
                if is_one_too_many {
                    self.is_over = true;
                    return;
                }
                attempt.await
            }
        };
        if ending.as_ref().is_ok_and(|ending| ending.failures == 0) {
            lock(&self.workers.patience).note_success(started.elapsed());
        }
        // After a panic it is the scan that brings the job back.
        self.ending = Some(ending.unwrap_or_default());
        self.is_over = true;
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let Some(ending) = self.ending.take() else { return };
        self.workers.edit(self.lane, |lane, now| {
            // Whatever has ended this task would end the next.
            lane.is_paused |= !self.is_over;
            lane.finish(self.job.clone(), ending, now);
        });
    }
}
