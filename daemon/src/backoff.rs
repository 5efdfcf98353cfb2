//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Pauses that double from `first` to `longest`. Each is cut by up to half at random, so that what failed together does
/// not come back together.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

/// More doublings than any pause has room for.
const MAX_DOUBLINGS: u32 = 32;

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    /// The pause after this many failures in a row.
    pub fn after(&self, failures: u32) -> Duration {
        // The crate's jitter adds up to as much again.
        let halves = ExponentialBuilder::new().with_min_delay(self.first / 2).with_max_delay(self.longest / 2);
        let mut pauses = halves.with_jitter().without_max_times().build();
        pauses.nth(failures.saturating_sub(1).min(MAX_DOUBLINGS) as usize).unwrap_or(self.longest)
    }

    /// Counts a failure, and waits.
    pub async fn wait(&mut self) {
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(self.after(self.failures)).await;
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_differ() {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        for (failures, most) in [(1, 1.0), (2, 2.0), (5, 16.0), (8, 60.0), (u32::MAX, 60.0)] {
            let pauses: HashSet<_> = (0..20).map(|_| backoff.after(failures)).collect();
            assert!(pauses.iter().all(|pause| (most * 0.499..=most * 1.001).contains(&pause.as_secs_f64())));
            assert!(pauses.len() > 1);
        }
    }
}
