//! Waiting for a condition.

use std::fmt::{Debug, Display};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for anything on a loaded machine, so that running into it means a fault.
pub const DEADLINE: Duration = Duration::from_secs(180);

/// Repeats `attempt` until it succeeds. After [`DEADLINE`], panics with `what` and the last error.
#[track_caller]
pub fn eventually<T, E: Display>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> T {
    eventually_within(DEADLINE, what, attempt)
}

/// [`eventually`], with a deadline of its own.
#[track_caller]
pub fn eventually_within<T, E: Display>(limit: Duration, what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if start.elapsed() > limit => panic!("timed out after {limit:?} waiting for {what}: {error}"),
            // Most attempts start a kubectl, so a long wait backs off and leaves the CPU to what it waits for.
            Err(_) => sleep((start.elapsed() / 5).clamp(Duration::from_millis(100), Duration::from_secs(2))),
        }
    }
}

/// Repeats `observe` until it gives `wanted`.
#[track_caller]
pub fn eventually_eq<W: Debug, T: PartialEq<W> + Debug>(what: &str, wanted: W, mut observe: impl FnMut() -> T) {
    eventually(what, || match observe() {
        seen if seen == wanted => Ok(()),
        seen => Err(format!("wanted {wanted:?}, saw {seen:?}")),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_until_the_value_is_right() {
        let mut values = 1..;
        eventually_eq("three", Some(3), || values.next());
        assert_eq!(values.next(), Some(4));
    }

    #[test]
    #[should_panic(expected = "waiting for the pod: still Pending")]
    fn a_timeout_names_the_last_error() {
        eventually_within(Duration::ZERO, "the pod", || Err::<(), _>("still Pending"));
    }
}
