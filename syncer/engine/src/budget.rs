//! How many bytes a tenant may have written to the super cluster.

use std::time::Duration;

use tokio::time::Instant;

/// A tenant that has written little lately may spend this much of its future at once.
const ADVANCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub bytes_per_minute: usize,
    /// When all that it has written will have been earned.
    earned_at: Instant,
}

impl Budget {
    pub fn new(bytes_per_minute: usize, now: Instant) -> Self {
        Self { bytes_per_minute, earned_at: now }
    }

    pub fn spend(&mut self, bytes: usize, now: Instant) {
        let minutes = (bytes as f64 / self.bytes_per_minute.max(1) as f64).min(60.0);
        self.earned_at = self.earned_at.max(now) + Duration::from_mins(1).mul_f64(minutes);
    }

    pub fn overdrawn_until(&self, now: Instant) -> Option<Instant> {
        (self.earned_at > now + ADVANCE).then(|| self.earned_at - ADVANCE)
    }
}
