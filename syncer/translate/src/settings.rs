//! What the operator has set in the chart's values, which are also the only place for defaults.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use anyhow::{Context, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use crate::policy::Policy;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub workers: NonZeroUsize,
    scan_seconds: NonZeroU64,
    pub ingress: bool,
    pub node_labels: Vec<String>,
    pub dns: Dns,
    /// The product's image, for the init containers that the syncer adds.
    pub image: String,
    /// The RuntimeClasses whose pods wait at the start gate for their routes.
    pub gated_runtime_classes: Vec<String>,
    /// Whether pods wait there for their firewall.
    #[serde(default)]
    pub firewall_gate: bool,
    /// The super cluster's, for one that has no ServiceCIDRs.
    #[serde(default)]
    pub service_ranges: Vec<IpNet>,
    policy: Value,
    /// Merge patches of the policy, by `NAMESPACE/NAME`.
    tenants: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dns {
    pub image: String,
    pub replicas: u16,
    pub resources: Value,
}

impl Settings {
    pub fn parse(json: &[u8]) -> anyhow::Result<Self> {
        serde_json::from_slice::<Self>(json)?.validated()
    }

    fn validated(self) -> anyhow::Result<Self> {
        self.policy_for("", "").context("the policy is not valid")?;
        for tenant in self.tenants.keys() {
            let (namespace, name) = tenant.split_once('/').unwrap_or_default();
            ensure!(!name.is_empty(), "tenants has the key {tenant:?}, which is not NAMESPACE/NAME");
            self.policy_for(namespace, name).with_context(|| format!("the policy for {tenant} is not valid"))?;
        }
        Ok(self)
    }

    pub fn scan_interval(&self) -> Duration {
        Duration::from_secs(self.scan_seconds.get())
    }

    /// Without grants.
    pub fn policy_for(&self, namespace: &str, name: &str) -> anyhow::Result<Policy> {
        self.patched_policy(namespace, name, &[])
    }

    pub fn patched_policy(&self, namespace: &str, name: &str, patches: &[Value]) -> anyhow::Result<Policy> {
        let mut merged = self.policy.clone();
        for changes in self.tenants.get(&format!("{namespace}/{name}")).into_iter().chain(patches) {
            json_patch::merge(&mut merged, changes);
        }
        let mut policy: Policy = serde_json::from_value(merged)?;
        ensure!(!policy.own_scheduler || !policy.node_pool.is_empty(), "ownScheduler takes a nodePool");
        for domain in &mut policy.ingress_domains {
            *domain = domain.replace("$(NAMESPACE)", namespace).replace("$(NAME)", name);
        }
        Ok(policy)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::settings;

    #[test]
    fn a_grant_reaches_one_tenant() {
        let settings = settings(json!({"tenants": {"a/red": {"nodePorts": true, "ingressDomains": ["$(NAME).test"]}}}));
        let policy = |name| settings.policy_for("a", name).unwrap();
        assert!(policy("red").node_ports && !policy("blue").node_ports);
        assert_eq!(policy("red").ingress_domains, ["red.test"]);
    }

    #[test]
    fn a_mistake_is_named_at_the_start() {
        for (tenants, cause) in [
            (json!({"a/red": {"nodePort": true}}), "a/red is not valid: unknown field `nodePort`"),
            (json!({"a/red": {"quota": {"cpu": "lots"}}}), "\"lots\" is not a quantity"),
            (json!({"a/red": {"ownScheduler": true}}), "a/red is not valid: ownScheduler takes a nodePool"),
            (json!({"red": {}}), "not NAMESPACE/NAME"),
        ] {
            let error = settings(json!({"tenants": tenants})).validated().err().unwrap();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }
}
