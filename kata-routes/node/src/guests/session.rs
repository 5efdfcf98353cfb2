//! One guest's task. It shares no queue with any other, so a slow or hostile guest harms only itself.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, MissedTickBehavior};
use vc_daemon::Backoff;
use vc_proto::Ack;

use super::link::{Driver, Link};
use super::tls::Certificate;
use super::{Node, events, tame};
use crate::routing::{Key, Scope};

/// Retries are quick at first, since a pod waits for them: the pause doubles only after this many.
const TRIES_PER_PAUSE: u32 = 10;
const RETRY: Backoff = Backoff::new(Duration::from_millis(60), Duration::from_secs(5));
/// A guest gets this long to boot before its owner hears of a failure.
const GRACE: Duration = Duration::from_secs(5);
/// Events expire, so a lasting failure is told again. A new cause is told sooner.
const REPEAT_EVENT: Duration = Duration::from_mins(10);
const NEW_EVENT: Duration = Duration::from_secs(30);
/// A connection that lasts this long counts as a recovery. A guest can't earn quick retries by hanging up after each.
const STABLE: Duration = Duration::from_secs(2);
/// A guest turns connections away when eight are open or in their handshake.
const MAX_HANDSHAKES: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: String,
    pub runtime_uid: String,
    pub driver: Driver,
}

pub struct Guest {
    pub pod: Pod,
    pub scope: Scope,
    /// Or why the container runtime could not name it.
    pub sandbox: Result<String, String>,
    pub found: Instant,
    pub(super) pin: OnceLock<Certificate>,
    /// For port-forward sessions.
    pub(super) handshakes: Semaphore,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
pub struct State {
    /// There while the guest is connected and has acknowledged a snapshot.
    pub link: Option<Link>,
    pub generation: Option<u64>,
    pub last_error: Option<String>,
    pub repairs: u64,
    /// From dialling to the first acknowledgement.
    pub setup: Option<Duration>,
    /// From when the last scan was due to its answer.
    pub scan: Option<Duration>,
}

impl Guest {
    pub fn new(pod: Pod, scope: Scope, sandbox: Result<String, String>) -> Self {
        let (pin, handshakes) = (OnceLock::new(), Semaphore::new(MAX_HANDSHAKES));
        Self { pod, scope, sandbox, found: Instant::now(), pin, handshakes, state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs until it is aborted.
    pub async fn keep_current(self: Arc<Self>, node: Arc<Node>) {
        let mut changes = node.catalog.lock().view(&self.scope).subscribe();
        let (mut failing_since, mut failures, mut told) = (Instant::now(), 0u32, None::<(Instant, String)>);
        loop {
            let attempted = Instant::now();
            let Err(error) = self.serve(&node, &mut changes).await;
            let cause = tame(&format!("{error:#}"));
            node.metrics.failures.inc();
            if self.state().link.take().is_some() && attempted.elapsed() > STABLE {
                (failing_since, failures) = (Instant::now(), 0);
            }
            failures = failures.saturating_add(1);
            self.state().last_error = Some(cause.clone());
            let due =
                |(at, what): &(Instant, String)| at.elapsed() > if *what == cause { REPEAT_EVENT } else { NEW_EVENT };
            if failing_since.elapsed() > GRACE && told.as_ref().is_none_or(due) {
                tracing::warn!(pod = %self.pod.key, cause, "can't install a guest's rules");
                let message = format!("Can't install the pod's Service rules: {cause}");
                events::warn(&node, &self.pod.key, &self.pod.uid, vc_tenancy::gate::FAILURE, message).await;
                told = Some((Instant::now(), cause));
            }
            tokio::time::sleep(RETRY.after(failures.div_ceil(TRIES_PER_PAUSE))).await;
        }
    }

    async fn serve(&self, node: &Node, changes: &mut watch::Receiver<u64>) -> anyhow::Result<Infallible> {
        let dialled = Instant::now();
        let sandbox = self.sandbox.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))?;
        let link = Link::open(node, self.pod.driver, sandbox, &self.pin).await?;
        let mut held = self.push(node, &link, None).await?;
        let state = State { link: Some(link.clone()), setup: Some(dialled.elapsed()), ..self.state().clone() };
        *self.state() = state;
        tracing::debug!(pod = %self.pod.key, "installed a guest's rules");

        // All guests are scanned at the same moments, so the daemon is idle in between.
        let rounds = node.started.elapsed().div_duration_f64(node.scan_interval).floor() + 1.0;
        let mut scans = tokio::time::interval_at(node.started + node.scan_interval.mul_f64(rounds), node.scan_interval);
        scans.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let generation = held.generation;
            tokio::select! {
                () = link.closed() => bail!("the guest closed the connection"),
                true = async { changes.wait_for(|wanted| *wanted != generation).await.is_ok() } => {
                    held = self.push(node, &link, Some(generation)).await?;
                }
                due = scans.tick() => {
                    let wanted = || {
                        let mut catalog = node.catalog.lock();
                        Some(catalog.view(&self.scope)).filter(|it| it.generation() == generation).map(|it| it.table().clone())
                    };
                    let ack = self.note(node, link.scan(&held, wanted).await?);
                    self.state().scan = Some(due.elapsed());
                    if ack != held {
                        held = self.push(node, &link, None).await?;
                    }
                }
            }
        }
    }

    /// Sends a delta from `held`, and a snapshot if there is none or the guest does not end up where it should.
    async fn push(&self, node: &Node, link: &Link, mut held: Option<u64>) -> anyhow::Result<Ack> {
        let since = held.and_then(|held| node.catalog.lock().view(&self.scope).stale_since(held));
        loop {
            let update = node.catalog.lock().view(&self.scope).update(held.take().filter(|_| link.takes_deltas()));
            let commit = update.commit;
            let ack = self.note(node, link.apply(update).await?);
            if (ack.generation, ack.digest) == (commit.generation, commit.digest) {
                let kind = if commit.base.is_some() { "delta" } else { "snapshot" };
                node.metrics.updates.get_or_create(&[("kind", kind)]).inc();
                since.inspect(|since| node.metrics.update_seconds.observe(since.elapsed().as_secs_f64()));
                self.state().generation = Some(ack.generation);
                return Ok(ack);
            }
            ensure!(commit.base.is_some(), "the guest did not acknowledge its snapshot");
        }
    }

    /// Records an acknowledgement's news, and returns the rest.
    fn note(&self, node: &Node, ack: Ack) -> Ack {
        let mut state = self.state();
        // The number is the guest's word, and must not swamp the node's metric.
        let repaired = u64::from(ack.repairs > 0);
        state.repairs += repaired;
        node.metrics.repairs.inc_by(repaired);
        if !ack.warning.is_empty() {
            state.last_error = Some(tame(&ack.warning));
        }
        Ack { generation: ack.generation, digest: ack.digest, ..Ack::default() }
    }
}
