//! One tenant's share of the agent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::StatusCode;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use vn_agent_protocol::{Refusal, Violation};

use crate::counters::Counters;
use crate::end::End;
use crate::options::Limits;
use vc_daemon::Bucket;

const MIB: u64 = 1 << 20;
/// Connections beyond the session limit, on which a tenant can still be told 429.
const SPARE_CONNECTIONS: usize = 1024;
/// What a tenant may put through the interactive thread in a second: a few percent of its time.
const INTERACTIVE_BYTES: u64 = 8 * MIB;
/// Reports that are being made or sent. Each may be megabytes long.
const MAX_REPORTS: u32 = 16;
/// Requests with a URL of up to 1 MiB that are being read or answered. Others wait.
const MAX_LONG_URLS: usize = 4;
/// Memory for the incomplete messages of all of a tenant's sessions.
const MAX_HELD: usize = 64 << 20;

#[derive(Debug)]
pub struct Tenant {
    /// The VirtualCluster, as `namespace/name`.
    pub name: String,
    pub uid: String,
    pub cluster_key: String,
    pub counters: Counters,
    /// Cancelled when the tenant is no longer served, or the drain's time is up.
    pub cut_off: CancellationToken,
    /// Held while a report is filtered, so that a tenant takes one thread at most.
    pub filtering: Arc<Mutex<()>>,
    pub connections: Semaphore,
    pub long_urls: Semaphore,
    pub interactive_bytes: Bucket,
    pub recorded_bytes: Bucket,
    expired: CancellationToken,
    limits: Limits,
    sessions: Arc<Semaphore>,
    reports: Arc<Semaphore>,
    openings: Bucket,
    bandwidth: Option<Bucket>,
    held: AtomicUsize,
}

impl Tenant {
    pub fn new(name: String, uid: String, cluster_key: String, limits: Limits, expired: &CancellationToken) -> Self {
        let bandwidth = u64::from(limits.max_mib_per_second) * MIB;
        Self {
            name,
            uid,
            cluster_key,
            counters: Counters::default(),
            cut_off: expired.child_token(),
            filtering: Arc::default(),
            connections: Semaphore::new(limits.max_sessions as usize + SPARE_CONNECTIONS),
            long_urls: Semaphore::new(MAX_LONG_URLS),
            interactive_bytes: Bucket::new(INTERACTIVE_BYTES, Duration::from_millis(50)),
            recorded_bytes: Bucket::new(
                u64::from(limits.max_recording_mib_per_hour) * MIB / 3600,
                Duration::from_hours(1),
            ),
            expired: expired.clone(),
            limits,
            sessions: Arc::new(Semaphore::new(limits.max_sessions as usize)),
            reports: Arc::new(Semaphore::new(MAX_REPORTS as usize)),
            openings: Bucket::new(limits.max_sessions_per_second.into(), Duration::from_secs(2)),
            bandwidth: (bandwidth > 0).then(|| Bucket::new(bandwidth, Duration::from_millis(250))),
            held: AtomicUsize::new(0),
        }
    }

    /// Why `cut_off` was cancelled.
    pub fn cut_off_cause(&self) -> End {
        if self.expired.is_cancelled() { End::Drained } else { End::Revoked }
    }

    pub fn admit_session(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.admit(&self.sessions, self.limits.max_sessions, "open sessions")
    }

    pub fn admit_report(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.admit(&self.reports, MAX_REPORTS, "reports at once")
    }

    fn admit(&self, places: &Arc<Semaphore>, limit: u32, what: &str) -> Result<OwnedSemaphorePermit, Refusal> {
        if !self.openings.try_take(1) {
            return Err(too_many(self.limits.max_sessions_per_second, "new sessions a second"));
        }
        places.clone().try_acquire_owned().map_err(|_| too_many(limit, what))
    }

    pub fn open_sessions(&self) -> usize {
        self.limits.max_sessions as usize - self.sessions.available_permits()
    }

    /// Counts bytes that were read. If they overdraw the bandwidth, returns when reading may go on.
    pub fn spend(&self, from_client: usize, from_pod: usize) -> Option<Instant> {
        self.counters.count_bytes(from_client, from_pod);
        self.bandwidth.as_ref()?.borrow(from_client + from_pod)
    }

    /// Notes that a session holds `now` bytes where it held `before`.
    pub fn hold(&self, before: usize, now: usize) -> Result<(), Violation> {
        let change = now.wrapping_sub(before);
        let total = self.held.fetch_add(change, Ordering::Relaxed).wrapping_add(change);
        if now > before && total > MAX_HELD {
            return Err(Violation::OverLimit { what: "this tenant's memory for incomplete messages", limit: MAX_HELD });
        }
        Ok(())
    }
}

fn too_many(limit: u32, what: &str) -> Refusal {
    Refusal::new(
        StatusCode::TOO_MANY_REQUESTS,
        format!("this cluster has reached its limit of {limit} {what} on this node"),
    )
}
