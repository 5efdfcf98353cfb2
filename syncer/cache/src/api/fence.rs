//! The time until which this replica may write. Once it has passed, the fence never opens again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long a renewal holds, from when it was sent.
pub const VALIDITY: Duration = Duration::from_secs(7);

#[derive(Clone)]
pub struct Fence {
    start: Instant,
    open_millis: Arc<AtomicU64>,
}

impl Fence {
    pub fn new() -> Self {
        Self { start: Instant::now(), open_millis: Arc::new(AtomicU64::new(VALIDITY.as_millis() as u64)) }
    }

    pub fn is_open(&self) -> bool {
        Instant::now() < self.deadline()
    }

    pub fn deadline(&self) -> Instant {
        self.start + Duration::from_millis(self.open_millis.load(SeqCst))
    }

    pub fn note_renewal(&self, sent: Instant) {
        if self.is_open() {
            self.open_millis.store((sent + VALIDITY - self.start).as_millis() as u64, SeqCst);
        }
    }

    pub fn close(&self) {
        self.open_millis.store(0, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_renewal_does_not_reopen_it() {
        let fence = Fence::new();
        let first = fence.deadline();
        fence.note_renewal(Instant::now() + Duration::from_secs(1));
        assert!(fence.deadline() > first);
        fence.close();
        fence.note_renewal(Instant::now());
        assert!(!fence.is_open());
    }
}
