//! Runs the jobs of the fair queue.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::outcome::backoff;
use super::queue::{FairQueue, LaneId};
use super::{Next, Outcome, Problem, scan, warn};
use crate::api::Key;
use crate::kinds::Kind;
use crate::lock;
use crate::tenant::Tenant;

/// A job that takes longer gives its worker back and goes on within its tenant's own limit, so that
/// apiservers which hang can't use up the workers.
const PATIENCE: Duration = Duration::from_millis(500);

tokio::task_local! {
    static HAS_WRITTEN: Cell<bool>;
}

/// Notes that the job which runs in this task, if any, has sent a write.
pub fn note_write() {
    let _ = HAS_WRITTEN.try_with(|has_written| has_written.set(true));
}

/// An object to look at, by the tenant's name for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Job {
    pub kind: Kind,
    pub key: Key,
}

#[derive(Default)]
pub struct Workers {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    queue: FairQueue<Job>,
    tenants: HashMap<LaneId, Arc<Tenant>>,
    /// The jobs that only a scan has asked for.
    suspects: HashSet<(LaneId, Job)>,
}

impl Workers {
    pub fn open(&self, tenant: &Arc<Tenant>) {
        let mut state = lock(&self.state);
        state.queue.open(tenant.lane, tenant.profile.weight, tenant.profile.policy.requests_in_flight.get());
        state.tenants.insert(tenant.lane, tenant.clone());
    }

    pub fn close(&self, tenant: &Tenant) {
        let mut state = lock(&self.state);
        state.queue.close(tenant.lane);
        state.tenants.remove(&tenant.lane);
        state.suspects.retain(|(lane, _)| *lane != tenant.lane);
    }

    pub fn push(&self, tenant: &Tenant, job: Job) {
        lock(&self.state).queue.push(tenant.lane, job);
        self.changed.notify_one();
    }

    /// Pushes a scan's job, unless it is waiting, running or backing off.
    pub fn push_suspect(&self, tenant: &Tenant, job: Job) {
        let mut state = lock(&self.state);
        if state.tenants.contains_key(&tenant.lane) && !state.queue.knows(tenant.lane, &job) {
            state.suspects.insert((tenant.lane, job.clone()));
            state.queue.push(tenant.lane, job);
            self.changed.notify_one();
        }
    }

    /// Says whether the job was a suspect, which it is no longer.
    fn clear(&self, tenant: &Tenant, job: &Job) -> bool {
        let suspects = &mut lock(&self.state).suspects;
        let was_suspect = !suspects.is_empty() && suspects.remove(&(tenant.lane, job.clone()));
        if was_suspect && suspects.is_empty() {
            suspects.shrink_to_fit();
        }
        was_suspect
    }

    pub fn queued(&self) -> usize {
        lock(&self.state).queue.queued()
    }

    pub async fn run(&self, count: usize) {
        let workers = Arc::new(Semaphore::new(count));
        while let Ok(worker) = workers.clone().acquire_owned().await {
            let (tenant, job, failures) = self.next().await;
            tenant.clone().spawn(work(tenant, job, failures, worker));
        }
    }

    async fn next(&self) -> (Arc<Tenant>, Job, u32) {
        loop {
            let due = {
                let mut state = lock(&self.state);
                if let Some((lane, job, failures)) = state.queue.pop(Instant::now())
                    && let Some(tenant) = state.tenants.get(&lane)
                {
                    return (tenant.clone(), job, failures);
                }
                state.queue.next_due()
            };
            match due {
                Some(due) => drop(tokio::time::timeout_at(due.into(), self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }
}

async fn work(tenant: Arc<Tenant>, job: Job, failures: u32, worker: OwnedSemaphorePermit) {
    let started = Instant::now();
    let mut attempt = std::pin::pin!(attempt(&tenant, &job, failures + 1));
    let in_time = tokio::time::timeout(PATIENCE, &mut attempt).await;
    drop(worker);
    let outcome = match in_time {
        Ok(outcome) => outcome,
        Err(_) => attempt.await,
    };

    let metrics = &tenant.shared.metrics;
    let label = outcome.as_ref().map_or_else(Problem::label, |_| "ok");
    metrics.reconciles.get_or_create(&[("kind", job.kind.resource().kind), ("outcome", label)]).inc();
    metrics.reconcile_seconds.observe(started.elapsed().as_secs_f64());
    let (failures, delay) = match outcome {
        Ok(Next::Rest) => (0, None),
        Ok(Next::After(delay)) => (0, Some(delay)),
        Err(_) => (failures.saturating_add(1), Some(backoff(failures + 1))),
    };
    let workers = &tenant.shared.workers;
    lock(&workers.state).queue.finish(tenant.lane, job.clone(), failures, delay.map(|delay| Instant::now() + delay));
    workers.changed.notify_one();
}

async fn attempt(tenant: &Tenant, job: &Job, attempt: u32) -> Outcome {
    let before = scan::observe(tenant, job);
    // A bug that one object triggers must not take its tenant's lane with it.
    let reconcile = AssertUnwindSafe((job.kind.handler().reconcile)(tenant, &job.key)).catch_unwind();
    let (outcome, has_written) =
        HAS_WRITTEN.scope(Cell::new(false), async { (reconcile.await, HAS_WRITTEN.with(Cell::get)) }).await;
    let outcome = outcome.unwrap_or_else(|_| Err(Problem::Refused("the syncer hit an internal error".into())));
    let was_suspect = (has_written || outcome.is_ok()) && tenant.shared.workers.clear(tenant, job);
    if was_suspect && has_written {
        tenant.shared.metrics.scan_found.get_or_create(&[("kind", job.kind.resource().kind)]).inc();
    }
    match &outcome {
        Ok(_) => scan::note_checked(before),
        Err(problem) if problem.is_worth_a_warning(attempt) => {
            tracing::warn!(tenant = %tenant.profile, kind = ?job.kind, key = %job.key, %problem, "can't sync");
            warn(tenant, job.kind, &job.key, &problem.to_string()).await;
        }
        Err(problem) => {
            tracing::debug!(tenant = %tenant.profile, kind = ?job.kind, key = %job.key, %problem, "retrying")
        }
    }
    outcome
}
