//! The time until which this replica may write.

use tokio::sync::watch::Receiver;
use tokio::time::Instant;

/// Once it has closed, it never opens again.
#[derive(Clone)]
pub struct Fence(Receiver<Instant>);

impl Fence {
    pub fn new(open_until: Receiver<Instant>) -> Self {
        Self(open_until)
    }

    pub fn is_open(&self) -> bool {
        Instant::now() < *self.0.borrow()
    }
}
