//! A token bucket.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

#[derive(Debug)]
pub struct Bucket {
    per_second: f64,
    /// How long an empty bucket takes to fill.
    depth: Duration,
    full_at: Mutex<Instant>,
}

impl Bucket {
    pub fn new(per_second: u64, depth: Duration) -> Self {
        Self { per_second: per_second as f64, depth, full_at: Mutex::new(Instant::now()) }
    }

    /// Takes `amount` if it is there.
    pub fn try_take(&self, amount: usize) -> bool {
        self.take(amount, false).is_none()
    }

    /// Takes `amount` on credit. If that leaves a debt, returns when it will be paid.
    pub fn borrow(&self, amount: usize) -> Option<Instant> {
        self.take(amount, true)
    }

    /// Whether it is as good as new.
    pub fn is_full(&self) -> bool {
        *self.full_at.lock().unwrap_or_else(PoisonError::into_inner) <= Instant::now()
    }

    fn take(&self, amount: usize, on_credit: bool) -> Option<Instant> {
        let now = Instant::now();
        let mut full_at = self.full_at.lock().unwrap_or_else(PoisonError::into_inner);
        let after = now.max(*full_at) + Duration::from_secs_f64(amount as f64 / self.per_second);
        let paid_at = (after > now + self.depth).then(|| after - self.depth);
        if on_credit || paid_at.is_none() {
            *full_at = after;
        }
        paid_at
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn gives_its_depth_at_once_and_then_its_rate() {
        let bucket = Bucket::new(10, 2 * SECOND);
        let granted = || (0..100).filter(|_| bucket.try_take(1)).count();
        assert_eq!(granted(), 20);
        advance(SECOND / 2).await;
        assert_eq!(granted(), 5);
        advance(60 * SECOND).await;
        assert_eq!(granted(), 20);
    }

    #[tokio::test(start_paused = true)]
    async fn debts_add_up() {
        let (bucket, start) = (Bucket::new(100, SECOND), Instant::now());
        assert_eq!(bucket.borrow(100), None);
        assert_eq!(bucket.borrow(300), Some(start + 3 * SECOND));
        assert_eq!(bucket.borrow(100), Some(start + 4 * SECOND));
    }
}
