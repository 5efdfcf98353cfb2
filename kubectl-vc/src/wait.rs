//! Waits for a VirtualCluster, and says what holds it up.

use std::fmt;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::Args;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use vc_tenancy::{ACCEPTED, READY, UP_TO_DATE, VirtualCluster, keys, reasons};

use crate::output::printable;
use crate::super_cluster::Target;

const POLL: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// An image pull or a crash may go well the second time.
const FAILURE_GRACE: Duration = Duration::from_secs(30);
/// An obstacle that lasts this long is worth a warning, even where there is no terminal to show progress.
const WARN_AFTER: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct WaitOptions {
    /// How long to wait, such as 90s or 10m
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    Refused(String),
    Failing(String),
    Unready { reason: String, message: String },
}

/// The error of a wait that ended because the manager refuses what was asked.
#[derive(Debug)]
pub struct Refusal(String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A condition, if it is about the present spec.
pub fn current<'a>(vc: &'a VirtualCluster, type_: &str) -> Option<&'a Condition> {
    vc.condition(type_).filter(|condition| condition.observed_generation == vc.metadata.generation)
}

impl State {
    pub fn of(vc: &VirtualCluster) -> Self {
        match (current(vc, ACCEPTED), current(vc, READY)) {
            (Some(accepted), _) if accepted.status == "False" => Self::Refused(accepted.message.clone()),
            (_, Some(ready)) if ready.status == "True" => Self::Ready,
            (_, Some(ready)) => Self::unready(&ready.reason, &ready.message),
            (_, None) => {
                Self::unready("Unseen", "vc-manager has not seen it yet; `kubectl vc doctor` checks that it runs")
            }
        }
    }

    pub fn unready(reason: &str, message: &str) -> Self {
        Self::Unready { reason: reason.into(), message: message.into() }
    }

    /// This state, unless it is `Ready` too soon.
    pub fn unless_ready(self, message: &str) -> Self {
        if self == Self::Ready { Self::unready("Starting", message) } else { self }
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Ready => "it is ready",
            Self::Refused(message) | Self::Failing(message) | Self::Unready { message, .. } => message,
        }
    }

    fn reason(&self) -> &str {
        match self {
            Self::Ready => "Ready",
            Self::Refused(_) => "Refused",
            Self::Failing(_) => "Failing",
            Self::Unready { reason, .. } => reason,
        }
    }
}

impl Default for WaitOptions {
    fn default() -> Self {
        Self { timeout: Duration::from_mins(5) }
    }
}

impl WaitOptions {
    /// Waits until the tenant is usable, and its pods are those that the spec asks for.
    pub async fn until_ready(&self, target: &Target) -> anyhow::Result<VirtualCluster> {
        let state = |vc: &VirtualCluster| match (State::of(vc), current(vc, UP_TO_DATE)) {
            (state, _) if state.reason() == reasons::PAUSED => State::Refused(state.message().into()),
            (State::Ready, Some(it)) if it.reason == reasons::UPGRADE_REFUSED => State::Refused(it.message.clone()),
            (State::Ready, Some(it)) if it.status != "True" => State::unready(&it.reason, &it.message),
            (state, _) => state,
        };
        self.until(target, state).await
    }

    /// Sets a flag of the spec, and waits for the `Ready` condition to have `reason`. A refusal clears the flag.
    pub async fn until_stopped(&self, target: &Target, flag: &str, reason: &str) -> anyhow::Result<()> {
        target.patch(json!({"spec": {flag: true}})).await?;
        let outcome = self.until_reason(target, reason).await;
        if outcome.as_ref().is_err_and(|error| error.is::<Refusal>()) {
            target.patch(json!({"spec": {flag: null}})).await?;
        }
        outcome.map(drop)
    }

    /// Waits for the `Ready` condition to be false with this reason.
    pub async fn until_reason(&self, target: &Target, reason: &str) -> anyhow::Result<VirtualCluster> {
        let state = |vc: &VirtualCluster| match State::of(vc) {
            state if state.reason() == reason => State::Ready,
            state => state.unless_ready("the control plane is still running"),
        };
        self.until(target, state).await
    }

    pub async fn until(
        &self,
        target: &Target,
        state: impl Fn(&VirtualCluster) -> State,
    ) -> anyhow::Result<VirtualCluster> {
        let mut progress = Progress::new(target, self.timeout);
        let request = Timestamp::now().to_string();
        loop {
            let state = match target.find().await {
                Ok(Some(vc)) if vc.metadata.deletion_timestamp.is_none() => match state(&vc) {
                    State::Ready => return Ok(vc),
                    State::Refused(why) => confirm(target, &vc, &request, why).await?,
                    state => state,
                },
                Ok(_) => bail!("{target} was deleted"),
                Err(error) => unknown(&error),
            };
            progress.pause(&state).await?;
        }
    }

    pub async fn until_gone(&self, target: &Target, deleted: &VirtualCluster) -> anyhow::Result<()> {
        let mut progress = Progress::new(target, self.timeout);
        loop {
            let state = match target.find().await {
                Ok(Some(vc)) if vc.metadata.uid == deleted.metadata.uid => State::of(&vc),
                Ok(_) => return Ok(()),
                Err(error) => unknown(&error),
            };
            progress.pause(&state).await?;
        }
    }
}

/// A refusal may date from before its cause was mended, so it counts only once the manager has looked again.
async fn confirm(target: &Target, vc: &VirtualCluster, request: &str, why: String) -> anyhow::Result<State> {
    if vc.status.as_ref().and_then(|status| status.observed_request.as_deref()) == Some(request) {
        bail!(Refusal(format!("{target} is refused: {why}")));
    }
    if vc.annotations().get(keys::REQUEST).is_none_or(|present| present != request) {
        target.patch(json!({"metadata": {"annotations": {keys::REQUEST: request}}})).await?;
    }
    Ok(State::Refused(why))
}

/// A wait outlasts a restart of the super apiserver.
fn unknown(error: &anyhow::Error) -> State {
    State::unready("Unknown", &error.to_string())
}

struct Progress<'a> {
    target: &'a Target,
    timeout: Duration,
    start: Instant,
    /// The present reason, and since when it has held.
    reason: (String, Instant),
    /// What was last printed.
    shown: String,
}

impl<'a> Progress<'a> {
    fn new(target: &'a Target, timeout: Duration) -> Self {
        let start = Instant::now();
        Self { target, timeout, start, reason: (String::new(), start), shown: String::new() }
    }

    /// Reports `state` and sleeps, or fails if there is no point in waiting longer.
    async fn pause(&mut self, state: &State) -> anyhow::Result<()> {
        let (target, reason, message) = (self.target, state.reason(), &*printable(state.message()));
        if self.reason.0 != reason {
            self.reason = (reason.into(), Instant::now());
        }
        let lasted = self.reason.1.elapsed();
        if matches!(state, State::Failing(_)) && lasted >= FAILURE_GRACE {
            bail!("{target}: {message}");
        }
        if self.start.elapsed() >= self.timeout {
            bail!("timed out after {} waiting for {target}: {message}", humantime::format_duration(self.timeout));
        }
        if io::stderr().is_terminal() {
            if self.shown != message {
                eprintln!("{:>4}s  {}: {message}", self.start.elapsed().as_secs(), target.name);
                self.shown = message.into();
            }
        } else if lasted >= WARN_AFTER
            && self.shown != reason
            && !matches!(reason, "Starting" | "WaitingToWake" | "Stopping" | "Restarting" | "Deleting")
        {
            eprintln!("warning: still waiting for {target}: {message}");
            self.shown = reason.into();
        }
        // A long wait often means a busy cluster, and many who wait on it.
        tokio::time::sleep((self.start.elapsed() / 60).clamp(POLL, SLOWEST_POLL)).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(type_: &str, status: &str, observed_generation: i64) -> State {
        let condition = json!({
            "type": type_, "status": status, "reason": "Why", "message": "because",
            "observedGeneration": observed_generation, "lastTransitionTime": "2025-01-01T00:00:00Z",
        });
        let vc = json!({
            "metadata": {"generation": 2},
            "spec": {"clusterVersionName": "default"},
            "status": {"conditions": [condition]},
        });
        State::of(&serde_json::from_value(vc).unwrap())
    }

    #[test]
    fn only_conditions_about_the_present_spec_count() {
        assert_eq!(state(READY, "True", 2), State::Ready);
        assert_eq!(state(READY, "False", 2).message(), "because");
        assert_eq!(state(ACCEPTED, "False", 2), State::Refused("because".into()));
        assert_eq!(state(READY, "True", 1).reason(), "Unseen");
        assert_eq!(state(ACCEPTED, "False", 1).reason(), "Unseen");
    }
}
