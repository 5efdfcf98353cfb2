//! Prints each check as it ends.

use crate::output::print;

#[derive(Default)]
pub struct Report {
    failures: usize,
}

/// What a check that has not failed has to say.
pub enum Finding {
    Sound(String),
    /// It may be what the operator meant.
    Doubtful(String),
}

impl Report {
    /// Returns whether the check passed.
    pub fn add(&mut self, check: &str, outcome: anyhow::Result<String>, fix: &str) -> anyhow::Result<bool> {
        self.weigh(check, outcome.map(Finding::Sound), fix)
    }

    pub fn weigh(&mut self, check: &str, outcome: anyhow::Result<Finding>, fix: &str) -> anyhow::Result<bool> {
        match &outcome {
            Ok(Finding::Sound(finding)) => print(&format!("  ok    {check}: {finding}"))?,
            Ok(Finding::Doubtful(finding)) => print(&format!("  warn  {check}: {finding}"))?,
            Err(fault) => print(&format!("  FAIL  {check}: {fault:#}\n        Fix: {fix}"))?,
        }
        self.failures += usize::from(outcome.is_err());
        Ok(outcome.is_ok())
    }

    pub fn conclude(self) -> anyhow::Result<()> {
        anyhow::ensure!(self.failures == 0, "{} of the checks failed", self.failures);
        Ok(())
    }
}
