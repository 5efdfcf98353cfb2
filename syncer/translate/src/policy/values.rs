//! The policy as the operator has set it.

use std::num::NonZeroUsize;

use ipnet::IpNet;
use serde::Deserialize;

use super::pod_security::Level;
use super::quantity::Quantity;
use super::quota::Limits;
use crate::json::{Json, Strings};
use crate::metadata;

/// The chart's values explain each field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    pub pod_security: Level,
    pub volume_types: Allowlist,
    pub runtime_classes: Allowlist,
    pub forced_runtime_class: String,
    pub priority_classes: Allowlist,
    pub storage_classes: Allowlist,
    pub tolerations: Allowlist,
    pub node_selector_keys: Allowlist,
    pub node_selector: Strings,
    pub node_pool: Strings,
    #[serde(default)]
    pub own_scheduler: bool,
    pub node_ports: bool,
    pub load_balancers: bool,
    pub ingress_domains: Vec<String>,
    pub metadata: metadata::Rules,
    pub max_grace_period_seconds: u32,
    pub max_drain_delay_seconds: u32,
    pub max_weight: u32,
    pub requests_in_flight: NonZeroUsize,
    pub cache_bytes: Quantity,
    /// `helm upgrade --reuse-values` brings no default for it.
    #[serde(default = "usual_write_budget")]
    pub write_bytes_per_minute: Quantity,
    pub quota: Limits,
    pub network: Network,
}

fn usual_write_budget() -> Quantity {
    Quantity::of(&"16Mi".into())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Network {
    pub isolated: bool,
    pub cluster_ranges: Vec<IpNet>,
    pub allowed_ranges: Vec<IpNet>,
    pub resolvers: Vec<IpNet>,
    pub control_plane_ranges: Vec<IpNet>,
    /// `helm upgrade --reuse-values` brings no default for it.
    #[serde(default)]
    pub issuer_ranges: Vec<IpNet>,
    pub ingress_namespaces: Vec<String>,
}

#[derive(Deserialize)]
pub struct Allowlist(Vec<String>);

impl Allowlist {
    pub fn names(&self) -> &[String] {
        &self.0
    }

    pub fn allows(&self, name: &str) -> bool {
        self.0.iter().any(|allowed| allowed == name || allowed == "*")
    }
}

impl std::fmt::Display for Allowlist {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0.is_empty() { f.write_str("none") } else { f.write_str(&self.0.join(", ")) }
    }
}

impl Policy {
    pub fn allows_runtime_class(&self, name: &str) -> bool {
        if self.forced_runtime_class.is_empty() {
            self.runtime_classes.allows(name)
        } else {
            self.forced_runtime_class == name
        }
    }

    /// Whether a scheduler of the tenant's places this pod, and not the super cluster's.
    pub fn leaves_to_tenant(&self, spec: &serde_json::Value) -> bool {
        self.own_scheduler || !matches!(spec["schedulerName"].text(), "" | "default-scheduler")
    }

    /// Whether a node with these labels is in the tenant's pool.
    pub fn pools(&self, labels: &serde_json::Value) -> bool {
        !self.node_pool.is_empty() && self.node_pool.iter().all(|(key, value)| labels[key] == **value)
    }
}
