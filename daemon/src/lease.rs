//! Holding a Lease, and telling whether another's has expired.
//!
//! No clock is compared with another machine's: a Lease has expired when this process has seen it unchanged for
//! its whole duration.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout_at};

use crate::Backoff;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// For how long others must see no renewal.
    pub duration: Duration,
    /// For how long a renewal lets the holder act, from when it was sent. The rest of `duration` is for requests that
    /// were sent at the last moment.
    pub renew_deadline: Duration,
    pub renew_interval: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Lost {
    #[error("the Lease was taken away")]
    Taken,
    #[error("the Lease could not be renewed within {0:?}")]
    Lapsed(Duration),
}

pub struct Held {
    leases: Api<Lease>,
    timing: Timing,
    lease: Mutex<Lease>,
    valid_until: watch::Sender<Instant>,
}

impl Held {
    /// Writes `identity` into the Lease as it was read, or creates one that has no version. Only one claimant wins.
    pub async fn take(leases: Api<Lease>, mut lease: Lease, identity: &str, timing: Timing) -> kube::Result<Self> {
        let (valid_until, post) = (Instant::now() + timing.renew_deadline, PostParams::default());
        lease.spec = Some(claimed(lease.spec.unwrap_or_default(), identity, timing.duration, Timestamp::now()));
        let lease = match lease.resource_version() {
            Some(_) => leases.replace(&lease.name_any(), &post, &lease).await?,
            None => leases.create(&post, &lease).await?,
        };
        Ok(Self { leases, timing, lease: lease.into(), valid_until: watch::Sender::new(valid_until) })
    }

    /// Until when the holder may act. Once that has passed, it never moves again.
    pub fn valid_until(&self) -> watch::Receiver<Instant> {
        self.valid_until.subscribe()
    }

    /// Renews the Lease until it is lost.
    pub async fn keep(&self) -> Lost {
        let Timing { renew_interval, renew_deadline, .. } = self.timing;
        loop {
            let renewal = async {
                sleep(renew_interval).await;
                let mut backoff = Backoff::new(renew_interval / 8, renew_interval / 2);
                loop {
                    match self.renew(|_| {}).await {
                        Err(error) if !is_overtaken(&error) => tracing::debug!(%error, "can't renew a Lease"),
                        outcome => return outcome,
                    }
                    backoff.wait().await;
                }
            };
            let deadline = *self.valid_until.borrow();
            match timeout_at(deadline, renewal).await {
                Ok(Err(_)) => return self.give_up(Lost::Taken),
                _ if Instant::now() >= *self.valid_until.borrow() => return self.give_up(Lost::Lapsed(renew_deadline)),
                _ => {}
            }
        }
    }

    /// Renews it now, with a change to its metadata.
    pub async fn renew(&self, edit: impl Fn(&mut ObjectMeta)) -> kube::Result<()> {
        let mut lease = self.lease.lock().await;
        let sent = Instant::now();
        *lease = match self.write(lease.clone(), &edit).await {
            // The answer to an earlier renewal may have been lost.
            Err(error) if is_overtaken(&error) => {
                let present = self.leases.get(&lease.name_any()).await?;
                if holder(&present) != holder(&lease) || present.uid() != lease.uid() {
                    return Err(error);
                }
                self.write(present, &edit).await?
            }
            written => written?,
        };
        if Instant::now() < *self.valid_until.borrow() {
            self.valid_until.send_replace(sent + self.timing.renew_deadline);
        }
        Ok(())
    }

    /// Ends the right to act now, and returns the Lease as last written.
    pub async fn stop(&self) -> Lease {
        self.give_up(());
        self.lease.lock().await.clone()
    }

    fn give_up<T>(&self, outcome: T) -> T {
        self.valid_until.send_modify(|until| *until = Instant::now().min(*until));
        outcome
    }

    async fn write(&self, mut lease: Lease, edit: impl Fn(&mut ObjectMeta)) -> kube::Result<Lease> {
        edit(&mut lease.metadata);
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        self.leases.replace(&lease.name_any(), &PostParams::default(), &lease).await
    }
}

/// Empty for a free Lease.
pub fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

fn is_overtaken(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409))
}

fn claimed(mut spec: LeaseSpec, identity: &str, duration: Duration, now: Timestamp) -> LeaseSpec {
    if spec.holder_identity.as_deref() != Some(identity) {
        spec.holder_identity = Some(identity.into());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    spec.lease_duration_seconds = duration.as_secs().try_into().ok();
    spec.renew_time = Some(MicroTime(now));
    spec
}

/// Since when each of some Leases has been seen as it is.
#[derive(Default)]
pub struct Observer(HashMap<String, (Option<LeaseSpec>, Instant)>);

impl Observer {
    /// Takes in all of the Leases, as just read, and returns the living ones and the expired ones.
    pub fn sort(&mut self, leases: impl IntoIterator<Item = Lease>, usual: Duration) -> (Vec<Lease>, Vec<Lease>) {
        let (mut before, now) = (std::mem::take(&mut self.0), Instant::now());
        leases.into_iter().partition(|lease| {
            let unchanged = before.remove(&lease.name_any()).filter(|(spec, _)| *spec == lease.spec);
            let since = unchanged.map_or(now, |(_, since)| since);
            self.0.insert(lease.name_any(), (lease.spec.clone(), since));
            let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
            now - since < seconds.map_or(usual, Duration::from_secs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DURATION: Duration = Duration::from_secs(15);

    fn held_by(identity: &str) -> LeaseSpec {
        claimed(LeaseSpec::default(), identity, DURATION, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn only_a_new_holder_is_a_transition() {
        let now = Timestamp::now();
        let renewed = claimed(held_by("a"), "a", DURATION, now);
        assert_eq!(renewed, LeaseSpec { renew_time: Some(MicroTime(now)), ..held_by("a") });
        let taken = claimed(held_by("a"), "b", DURATION, now);
        assert_eq!((taken.holder_identity.as_deref(), taken.lease_transitions), (Some("b"), Some(1)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_rival_waits_out_the_duration_whatever_the_timestamps_say() {
        let mut observer = Observer::default();
        let mut has_expired =
            |spec| !observer.sort([Lease { spec: Some(spec), ..Lease::default() }], DURATION).1.is_empty();
        assert!(!has_expired(held_by("a")));
        sleep(DURATION - Duration::from_millis(1)).await;
        assert!(!has_expired(held_by("a")));
        sleep(Duration::from_millis(1)).await;
        assert!(has_expired(held_by("a")));
        assert!(!has_expired(claimed(held_by("a"), "a", DURATION, Timestamp::now())));
    }
}
