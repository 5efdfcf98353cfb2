//! How long a job may take before its tenant is taken to hang.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_secs(2);
/// Well below a request's timeout, and all that a slow tenant can raise it to.
const LONGEST: Duration = Duration::from_secs(20);
/// Most jobs have nothing to do, so one with several requests takes many times the mean.
const TIMES_THE_MEAN: u32 = 16;
/// About how many jobs the mean remembers.
const MEMORY: u32 = 16;

/// When every job is slow, the machine is busy and no tenant hangs. Cancelling those jobs would only add to its load.
#[derive(Default)]
pub struct Patience {
    mean: Duration,
}

impl Patience {
    pub fn note_success(&mut self, took: Duration) {
        // So that one tenant's few slow jobs can't raise it among others' quick ones.
        let took = took.min(self.limit() / 2);
        self.mean = (self.mean * (MEMORY - 1) + took) / MEMORY;
    }

    pub fn limit(&self) -> Duration {
        (self.mean * TIMES_THE_MEAN).clamp(SHORTEST, LONGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_while_jobs_are_slow_and_shrinks_afterwards() {
        let mut patience = Patience::default();
        let mut after = |millis: &[u64]| {
            millis.iter().cycle().take(120).for_each(|it| patience.note_success(Duration::from_millis(*it)));
            patience.limit()
        };
        assert_eq!(after(&[20]), SHORTEST);
        assert_eq!(after(&[&[19_000][..], &[20; 11]].concat()), SHORTEST);
        assert!(after(&[3000, 0, 0, 0]) > Duration::from_secs(6));
        assert_eq!(after(&[29_000]), LONGEST);
        assert_eq!(after(&[20]), SHORTEST);
    }
}
