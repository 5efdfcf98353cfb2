//! Wakes a tenant for a command, and keeps it awake meanwhile. The gateway does not see what goes through a port-forward.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::task::JoinSet;
use vc_tenancy::{Phase, SleepRequest, SleepStage, VirtualCluster, keys};

use crate::super_cluster::Target;
use crate::wait::{State, WaitOptions};

/// Well below the shortest `sleep.after`.
const REMINDER: Duration = Duration::from_secs(30);

/// The tenant does not fall asleep by itself until this is dropped.
pub struct Awake {
    _reminders: JoinSet<()>,
}

impl Awake {
    /// Leaves in `vc` how the tenant is then. A paused one stays as it is.
    pub async fn keep(target: &Target, vc: &mut VirtualCluster) -> anyhow::Result<Self> {
        let (mut reminders, is_awake) = (JoinSet::new(), vc.sleep_stage() == SleepStage::Awake);
        if is_awake && vc.spec.sleeps_after().is_none() || vc.spec.paused || vc.spec.restoring {
            return Ok(Self { _reminders: reminders });
        }
        let asked = ask(target, SleepRequest::Wake).await;
        // Whoever may only read a VirtualCluster can still use one that is awake.
        if !is_awake {
            asked?;
            *vc = until_awake(target, &WaitOptions::default()).await?;
        }
        let target = target.clone();
        reminders.spawn(async move {
            loop {
                tokio::time::sleep(REMINDER).await;
                // The next may succeed.
                let _ = ask(&target, SleepRequest::Wake).await;
            }
        });
        Ok(Self { _reminders: reminders })
    }
}

/// Returns what the status will show as its `observedRequest`.
pub async fn ask(target: &Target, request: SleepRequest) -> anyhow::Result<String> {
    let value = request.annotation(Timestamp::now());
    target.patch(json!({"metadata": {"annotations": {keys::SLEEP_REQUEST: value}}})).await.map(|_| value)
}

pub async fn until_awake(target: &Target, wait: &WaitOptions) -> anyhow::Result<VirtualCluster> {
    let state = |vc: &VirtualCluster| match State::of(vc) {
        // It runs in spite of a bad field, which the command may be about to mend.
        State::Refused(_) if vc.phase() == Phase::Running => State::Ready,
        State::Refused(_) => State::unready("Starting", "the tenant is waking"),
        state if vc.sleep_stage() == SleepStage::Awake => state,
        state => state.unless_ready("the tenant is waking"),
    };
    wait.until(target, state).await
}
