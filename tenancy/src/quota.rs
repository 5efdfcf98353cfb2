//! Amounts of what a tenant can use up, summed over all of its namespaces.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A quota, in which a missing amount is no limit, or the usage that counts against one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Amounts {
    /// The CPU requests of the pods that have not ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    /// The memory requests of the pods that have not ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// The storage requests of all claims.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<Quantity>,
    /// The pods that have not ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<Quantity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub services: Option<Quantity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Quantity>,
    /// The size of all objects that are copied to the super cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub synced_bytes: Option<Quantity>,
    /// The ephemeral storage requests of the pods that have not ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ephemeral_storage: Option<Quantity>,
    /// The devices that ResourceClaims ask for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<Quantity>,
    /// Pods' requests of other resources, such as `nvidia.com/gpu`, and as `count/CRD` the objects of a granted kind.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extended: BTreeMap<String, Quantity>,
}
