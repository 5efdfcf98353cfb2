//! One run of a job.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use syncer_cache::Side;
use syncer_cache::api::counting_writes;
use tokio::time::Instant;
use vc_daemon::Backoff;

use crate::context::{Context, Handler};
use crate::outcome::{Next, Outcome, Problem};
use crate::queue::{Ending, Started, Urgency};
use crate::scan::Sides;
use crate::warning::warn_as;
use crate::workers::{Job, OWN_WRITES};

const RETRY: Backoff = Backoff::new(Duration::from_millis(150), Duration::from_secs(60));

pub async fn run(tenant: &Context, started: Started<Job>) -> Ending {
    let Started { job, urgency, failures, mut is_from_scan, .. } = started;
    let Some(handler) = tenant.platform.registry.get(job.kind) else {
        return Ending { is_up_to_date: true, ..Ending::default() };
    };
    let (began, before, metrics) = (Instant::now(), Sides::of(tenant, &handler, &job.key), &tenant.platform.metrics);
    let noting = async { (reconcile(tenant, &handler, &job).await, OWN_WRITES.with(RefCell::take)) };
    let ((outcome, own_writes), written) = counting_writes(OWN_WRITES.scope(RefCell::default(), noting)).await;
    tenant.spend(written.bytes_to_super);
    let took = began.elapsed();

    let (kind, label) = (("kind", job.kind.resource().kind), outcome.as_ref().map_or_else(Problem::label, |_| "ok"));
    metrics.reconciles.get_or_create(&[kind, ("outcome", label)]).inc();
    metrics.reconcile_seconds.observe(took.as_secs_f64());
    if is_from_scan && written.requests > 0 {
        metrics.scan_found.get_or_create(&[kind]).inc();
    }
    is_from_scan &= written.requests == 0 && outcome.is_err();

    let after = Sides::of(tenant, &handler, &job.key);
    let is_up_to_date = outcome.is_ok() && after.follow_from(&before, own_writes);
    // An object with a timer is left unmarked, so that the scan would bring back a timer that was lost.
    if is_up_to_date && matches!(outcome, Ok(Next::Rest)) && handler.applies_to(tenant) {
        after.note_checked();
    }
    let (failures, next) = match outcome {
        Ok(Next::Rest) => (0, None),
        Ok(Next::After(delay)) => (0, Some((delay, handler.urgency))),
        // The lane holds back what is not urgent.
        Err(Problem::OverBudget) => (failures, Some((Duration::ZERO, Urgency::Bulk))),
        Err(problem) => {
            let failures = failures.saturating_add(1);
            report(tenant, &job, &problem, failures).await;
            (failures, Some((RETRY.after(failures), urgency)))
        }
    };
    Ending {
        next: next.map(|(delay, urgency)| (Instant::now() + delay, urgency)),
        failures,
        is_up_to_date,
        is_from_scan,
        time_per_write: took.checked_div(written.requests.try_into().unwrap_or(u32::MAX)),
    }
}

async fn reconcile(tenant: &Context, handler: &Handler, job: &Job) -> Outcome {
    let applies = handler.applies_to(tenant);
    // What limits a tenant must not depend on a kind that it can break.
    if applies && handler.is_granted.is_some() && !tenant.cluster.is_listed(job.kind) {
        (handler.without_grant)(tenant, handler.kind, &job.key).await?;
    }
    for (side, cluster) in [(Side::Tenant, &tenant.cluster), (Side::Super, &tenant.super_cluster)] {
        if applies && handler.filter(side).is_some() && !cluster.is_listed(job.kind) {
            return Err(Problem::Waiting(format!("both clusters to serve {}", job.kind.resource().plural)));
        }
    }
    let reconcile = if applies { handler.reconcile } else { handler.without_grant };
    // A bug that one object triggers must not take its tenant's lane with it.
    let outcome = AssertUnwindSafe(reconcile(tenant, handler.kind, &job.key)).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(Problem::Refused("the syncer hit an internal error".into())))
}

async fn report(tenant: &Context, job: &Job, problem: &Problem, failures: u32) {
    if problem.is_worth_a_warning(failures) {
        tracing::warn!(tenant = %tenant.profile, kind = ?job.kind, key = %job.key, %problem, "can't sync");
        // Boxed, so that a job that succeeds keeps no room for it.
        Box::pin(warn_as(tenant, job.kind, &job.key, "SyncFailed", &problem.to_string())).await;
    } else {
        tracing::debug!(tenant = %tenant.profile, kind = ?job.kind, key = %job.key, %problem, "retrying");
    }
}
