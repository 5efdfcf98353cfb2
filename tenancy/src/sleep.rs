//! Tenants that stop while nobody uses them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Sleep {
    /// The tenant sleeps once no client has used the gateway for this long, such as `30m`. Without it, only when asked to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub after: Option<String>,
    /// Only the control plane stops, and the tenant's pods keep running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_workloads: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum SleepStage {
    #[default]
    Awake,
    // Its controllers stop, and then its pods end.
    Draining,
    Asleep,
    // It waits for its turn to wake.
    Called,
    // Its etcd and apiserver start.
    Waking,
}

impl SleepStage {
    /// Whether it stays so, or sinks deeper, unless someone calls.
    pub fn needs_a_call(self) -> bool {
        matches!(self, Self::Draining | Self::Asleep)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SleepStatus {
    pub stage: SleepStage,
    /// When it reached this stage, or was last asked to be awake.
    pub since: Time,
    /// Whether it sleeps because it was asked to, and not because it was idle.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_request: bool,
    /// When it wakes by itself, for a CronJob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake_at: Option<Time>,
    /// Why it is awake although it should sleep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// The last use that the gateway had noted when it fell asleep. Any other wakes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_use: Option<String>,
    /// The last value of the annotation `tenancy.x-k8s.io/sleep-request` that the manager has acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_request: Option<String>,
}

impl SleepStatus {
    pub fn awake(since: Timestamp) -> Self {
        let (wake_at, obstacle, observed_use, observed_request) = Default::default();
        let (stage, since) = (SleepStage::Awake, Time(since));
        Self { stage, since, on_request: false, wake_at, obstacle, observed_use, observed_request }
    }
}

/// `sleep` or `wake`, and then anything that tells it from the request before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SleepRequest {
    Sleep,
    Wake,
}

impl SleepRequest {
    fn word(self) -> &'static str {
        if self == Self::Sleep { "sleep" } else { "wake" }
    }

    pub fn annotation(self, now: Timestamp) -> String {
        format!("{} {now}", self.word())
    }

    pub fn from_annotation(text: &str) -> Option<Self> {
        [Self::Sleep, Self::Wake].into_iter().find(|request| text.starts_with(request.word()))
    }
}
