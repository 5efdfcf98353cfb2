//! Leader election by Lease.
//!
//! No clock is compared with another machine's: a Lease has expired when this process has seen it unchanged for
//! its whole duration.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// The timing of Kubernetes' own controllers. A leader gives up well before anyone may take its place.
const DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// One process's candidacy for one Lease.
pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// What the Lease last said, and since when.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Election {
    /// No two live processes may share an `identity`. A pod's name will do, and a restarted container then leads
    /// again at once.
    pub fn new(client: Client, namespace: &str, name: &str, identity: &str) -> Self {
        Self { leases: Api::namespaced(client, namespace), name: name.into(), identity: identity.into(), seen: None }
    }

    /// Waits for the Lease, then runs `work` while it holds it. If the Lease is lost, `work` is dropped and the
    /// answer is `None`.
    pub async fn lead<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut expiry = self.claim().await;
        tracing::info!(lease = self.name, "leading");
        tokio::pin!(work);
        loop {
            let renewal = async {
                sleep(RETRY_PERIOD).await;
                self.claim().await
            };
            tokio::select! {
                // The deadline first, so that a process that was suspended does no more work.
                biased;
                renewed = timeout_at(expiry, renewal) => match renewed {
                    Ok(later) => expiry = later,
                    Err(_) => break,
                },
                outcome = &mut work => return Some(outcome),
            }
        }
        tracing::warn!(lease = self.name, "lost the Lease");
        None
    }

    /// Frees the Lease if this process holds it, so that a successor need not wait.
    pub async fn resign(self) {
        let release = async {
            if let Some(mut lease) = self.leases.get_opt(&self.name).await?
                && let Some(spec) = &mut lease.spec
                && spec.holder_identity.take().as_ref() == Some(&self.identity)
            {
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(RETRY_PERIOD, release).await, Ok(Ok(()))) {
            tracing::warn!(lease = self.name, "can't free the Lease; it will expire");
        }
    }

    /// Tries until the Lease is ours, and tells until when it is safe to act on that.
    async fn claim(&mut self) -> Instant {
        loop {
            let expiry = Instant::now() + RENEW_DEADLINE;
            match timeout_at(expiry, self.try_claim()).await {
                Ok(Ok(true)) => return expiry,
                Ok(Ok(false)) => {}
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                Ok(Err(error)) => tracing::warn!(lease = self.name, %error, "can't claim the Lease"),
                Err(_) => tracing::warn!(lease = self.name, "claiming the Lease timed out"),
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    async fn try_claim(&mut self) -> kube::Result<bool> {
        let found = self.leases.get_opt(&self.name).await?;
        let spec = found.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let since = self.seen.take().filter(|(seen, _)| *seen == spec).map_or_else(Instant::now, |(_, since)| since);
        let claim = claimed(&spec, &self.identity, since.elapsed(), Timestamp::now());
        self.seen = Some((spec, since));
        let Some(spec) = claim else { return Ok(false) };
        match found {
            // The resourceVersion in the metadata lets only one claimant win.
            Some(lease) => {
                self.leases.replace(&self.name, &PostParams::default(), &Lease { spec: Some(spec), ..lease }).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                self.leases.create(&PostParams::default(), &Lease { metadata, spec: Some(spec) }).await?
            }
        };
        Ok(true)
    }
}

/// The Lease as `identity` would write it, or `None` while another holds it.
fn claimed(spec: &LeaseSpec, identity: &str, unchanged_for: Duration, now: Timestamp) -> Option<LeaseSpec> {
    let holder = spec.holder_identity.as_deref().unwrap_or_default();
    let mut next = spec.clone();
    if holder != identity {
        let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        if !holder.is_empty() && unchanged_for < seconds.map_or(DURATION, Duration::from_secs) {
            return None;
        }
        next.holder_identity = Some(identity.into());
        next.acquire_time = Some(MicroTime(now));
        next.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    next.lease_duration_seconds = Some(DURATION.as_secs() as i32);
    next.renew_time = Some(MicroTime(now));
    Some(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(identity: &str) -> LeaseSpec {
        claimed(&LeaseSpec::default(), identity, Duration::ZERO, Timestamp::UNIX_EPOCH).unwrap()
    }

    #[test]
    fn the_holder_renews_without_a_transition() {
        let now = Timestamp::now();
        let renewed = claimed(&held_by("a"), "a", Duration::ZERO, now).unwrap();
        assert_eq!(renewed, LeaseSpec { renew_time: Some(MicroTime(now)), ..held_by("a") });
    }

    #[test]
    fn a_rival_waits_out_the_duration_whatever_the_timestamps_say() {
        assert_eq!(claimed(&held_by("a"), "b", DURATION - Duration::from_millis(1), Timestamp::now()), None);
        let taken = claimed(&held_by("a"), "b", DURATION, Timestamp::now()).unwrap();
        assert_eq!((taken.holder_identity.as_deref(), taken.lease_transitions), (Some("b"), Some(1)));
    }

    #[test]
    fn a_freed_lease_is_taken_at_once() {
        let freed = LeaseSpec { holder_identity: None, ..held_by("a") };
        assert!(claimed(&freed, "b", Duration::ZERO, Timestamp::now()).is_some());
    }
}
