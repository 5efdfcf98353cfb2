//! The replacement of a tenant's CA and its key for tokens.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rotation {
    /// Any text, such as a date. Each new value starts a rotation, once the one before is done.
    #[schemars(length(min = 1, max = 64))]
    pub request: String,
    /// For how long the old certificates and tokens go on working: `10m` or more. The default is `24h`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub overlap: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum RotationStage {
    // The control plane comes to trust the new keys too.
    Announcing,
    // It comes to sign with them.
    Switching,
    // Only the new ones sign, and both are trusted.
    Overlapping,
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RotationStatus {
    /// The request that this is about.
    pub request: String,
    pub stage: RotationStage,
    /// When it reached this stage.
    pub since: Time,
    /// How often new keys have taken over. At each change, pods get new tokens.
    pub count: u32,
}

impl RotationStatus {
    pub fn new(request: &str, stage: RotationStage, since: Timestamp, count: u32) -> Self {
        Self { request: request.into(), stage, since: Time(since), count }
    }
}
