//! Measurements of the syncer's process itself: idling, scanning, restarting and taking over.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use syncer_integration::{Metrics, Replica, Scaled};
use tokio::time::sleep;
use vc_harness::{Cluster, DEADLINE, Process, SYSTEM_NAMESPACE};
use vc_tenancy::keys;

use crate::usage::{Meter, Spent};

const POLL: Duration = Duration::from_millis(25);
/// Long enough for a write that a restart causes late.
const AFTERMATH: Duration = Duration::from_secs(3);

/// Longer than taking a tenant that was given up, and shorter than a Lease lasts.
const HANDOVERS: Duration = Duration::from_secs(4);

pub struct Restart {
    pub seconds: f64,
    pub writes: f64,
}

pub fn process(syncer: &Replica) -> Result<Process> {
    syncer.process().context("the syncer is not running")
}

pub async fn idle(duration: Duration) -> Spent {
    let (meter, mut spent) = (Meter::start(), Spent::default());
    sleep(duration).await;
    meter.add_to(&mut spent);
    spent
}

async fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return Ok(found);
        }
        ensure!(started.elapsed() < DEADLINE, "timed out waiting for {what}");
        sleep(POLL).await;
    }
}

async fn metrics_when(syncer: &Replica, what: &str, holds: impl Fn(&Metrics) -> bool) -> Result<Metrics> {
    until(what, || syncer.metrics().ok().filter(&holds)).await
}

pub async fn drained(syncer: &Replica) -> Result<Metrics> {
    metrics_when(syncer, "an empty queue", |metrics| metrics.sum("queued", &[]) == 0.0).await
}

/// How long the next periodic scan takes, in seconds.
pub async fn next_scan(syncer: &Replica) -> Result<f64> {
    let scans = |metrics: &Metrics| metrics.sum("scan_duration_seconds_count", &[]);
    let seconds = |metrics: &Metrics| metrics.sum("scan_duration_seconds_sum", &[]);
    let before = drained(syncer).await?;
    let after = metrics_when(syncer, "a scan", |metrics| scans(metrics) > scans(&before)).await?;
    Ok(seconds(&after) - seconds(&before))
}

/// Whether a new replica has every tenant, has looked at every pod and has nothing queued.
fn serves(metrics: &Metrics, tenants: f64, pods: usize) -> bool {
    metrics.sum("tenants", &[]) == tenants
        && metrics.sum("reconciles_total", &["Pod", "ok"]) >= pods as f64
        && metrics.sum("queued", &[]) == 0.0
}

/// From the start of the new process until it serves.
pub async fn restart(syncer: &Replica, pods: usize) -> Result<Restart> {
    let (old, tenants) = (process(syncer)?, drained(syncer).await?.sum("tenants", &[]));
    old.signal(Signal::TERM)?;
    until("the kubelet to restart the syncer", || syncer.process().filter(|new| *new != old)).await?;
    let started = Instant::now();
    metrics_when(syncer, "the syncer to serve", |metrics| serves(metrics, tenants, pods)).await?;
    let seconds = started.elapsed().as_secs_f64();
    sleep(AFTERMATH).await;
    let metrics = syncer.metrics()?;
    for (labels, count) in metrics.series("writes_total") {
        eprintln!("  writes since the restart: {count} {labels}");
    }
    Ok(Restart { seconds, writes: metrics.writes() })
}

fn holds_a_tenant(syncer: &Replica) -> bool {
    let query = ["get", "leases", "--selector", keys::TENANT, "--output=jsonpath={.items[*].spec.holderIdentity}"];
    Cluster::super_cluster().within(SYSTEM_NAMESPACE).kubectl(&query).contains(&syncer.pod)
}

/// Starts a second replica and freezes the first, which unlike a killed one is not restarted. Returns the seconds from
/// the end of the wait for the first's Lease until the second serves, or NaN if there was nothing to take over.
pub async fn takeover(first: &Replica, pods: usize) -> Result<f64> {
    let tenants = drained(first).await?.sum("tenants", &[]);
    let _two = Scaled::to(2);
    let second =
        Replica::all::<2>().into_iter().find(|replica| replica.pod != first.pod).context("no second replica")?;
    let _frozen = process(first)?.freeze();
    if !holds_a_tenant(first) {
        eprintln!("  no takeover to measure: every tenant had moved to the second replica before the freeze");
        return Ok(f64::NAN);
    }
    sleep(HANDOVERS).await;
    let held = second.metrics()?.sum("tenants", &[]);
    metrics_when(&second, "the Lease to expire", |metrics| metrics.sum("tenants", &[]) > held).await?;
    let started = Instant::now();
    metrics_when(&second, "the takeover", |metrics| serves(metrics, tenants, pods)).await?;
    Ok(started.elapsed().as_secs_f64())
}
