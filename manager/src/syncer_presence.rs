//! Whether any replica of the syncer is alive. A tenant's Lease can't tell, since nobody renews it.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::ListParams;
use tokio::time::{Instant, sleep, timeout};
use vc_daemon::lease::Observer;
use vc_tenancy::keys;

const POLL: Duration = Duration::from_secs(2);
/// Long enough for a lone replica to restart, or to come back after an outage of the super apiserver.
const GRACE: Duration = Duration::from_secs(15);
/// For a Lease that names no duration.
const LEASE_DURATION: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    /// A new leader can't tell a dead replica's Lease from a living one's yet.
    #[default]
    Unknown,
    Present,
    Absent,
}

/// Calls `changed` with each new verdict.
pub async fn follow(leases: Api<Lease>, mut changed: impl FnMut(Presence)) {
    let (replicas, mut tracker) = (ListParams::default().labels(keys::SYNCER_REPLICA), Tracker::default());
    loop {
        let before = tracker.presence;
        match timeout(GRACE, leases.list(&replicas)).await {
            Ok(Ok(list)) => tracker.observe(list.items),
            // The syncer could not have renewed its Lease either.
            _ => tracker.none_since = None,
        }
        if tracker.presence != before {
            tracing::info!(presence = ?tracker.presence, "vc-syncer");
            changed(tracker.presence);
        }
        sleep(POLL).await;
    }
}

#[derive(Default)]
struct Tracker {
    observer: Observer,
    /// The Leases as they were first read, which proves no life.
    first: Option<Vec<Lease>>,
    none_since: Option<Instant>,
    presence: Presence,
}

impl Tracker {
    fn observe(&mut self, leases: Vec<Lease>) {
        let first = self.first.get_or_insert_with(|| leases.clone());
        let (living, _) = self.observer.sort(leases, LEASE_DURATION);
        if living.iter().any(|lease| !first.contains(lease)) {
            self.presence = Presence::Present;
        }
        if !living.is_empty() {
            self.none_since = None;
        } else if self.none_since.get_or_insert_with(Instant::now).elapsed() >= GRACE {
            self.presence = Presence::Absent;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Presence::{Absent, Present, Unknown};
    use super::*;
    use crate::fixtures::object;

    /// Polls for so many seconds, and sees a Lease that has been renewed so often, or none.
    async fn see(tracker: &mut Tracker, renewals: Option<u8>, seconds: u64) -> Presence {
        let lease = |count| object(json!({"spec": {"renewTime": format!("2026-01-01T00:00:0{count}.000000Z")}}));
        for _ in 0..seconds {
            tracker.observe(renewals.into_iter().map(lease).collect());
            sleep(Duration::from_secs(1)).await;
        }
        tracker.presence
    }

    #[tokio::test(start_paused = true)]
    async fn a_restart_is_no_absence() {
        let tracker = &mut Tracker::default();
        see(tracker, Some(0), 2).await;
        for renewals in 1..3 {
            assert_eq!(see(tracker, Some(renewals), 1).await, Present);
            assert_eq!(see(tracker, None, 14).await, Present);
        }
        assert_eq!(see(tracker, None, 2).await, Absent);
        assert_eq!(see(tracker, Some(3), 1).await, Present);
    }

    #[tokio::test(start_paused = true)]
    async fn a_dead_replicas_lease_never_passes_for_life() {
        let tracker = &mut Tracker::default();
        assert_eq!(see(tracker, Some(0), 30).await, Unknown);
        assert_eq!(see(tracker, Some(0), 1).await, Absent);
    }
}
