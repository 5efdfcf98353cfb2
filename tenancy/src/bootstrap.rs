//! Manifests that are applied in a tenant.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BootstrapSource {
    pub kind: BootstrapKind,
    /// Its name, beside the VirtualCluster. Each of its keys holds YAML or JSON documents.
    #[schemars(length(max = 253))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum BootstrapKind {
    ConfigMap,
    Secret,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BootstrapStatus {
    /// A hash of the manifests that these figures are about.
    pub revision: String,
    /// How many documents they have.
    pub documents: u32,
    /// How many of those have been applied, up to the first that has not.
    pub applied: u32,
    /// Whether any revision has been applied whole. Until then the tenant is not ready.
    pub has_succeeded: bool,
}
