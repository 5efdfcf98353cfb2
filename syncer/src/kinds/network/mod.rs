//! NetworkPolicies: the boundary around each tenant, and the tenant's own policies within it.
//!
//! Policies only ever add up, so a tenant's could not narrow a boundary that selected all pods. The boundary's
//! permissions therefore skip the pods that a tenant's policy selects, which carry a label saying so, and each rule
//! of that policy is cut down to the boundary.

mod boundary;
#[cfg(test)]
mod properties;
mod rules;

use std::sync::Arc;

use serde_json::{Value, json};

use self::boundary::Direction;
use super::{Handler, Kind};
use crate::api::{Deletion, Key, Resource};
use crate::cache::{Change, Entry, Part, Side};
use crate::engine::{Next, Outcome, Pair, Problem};
use crate::json::{Json, Strings};
use crate::policy::{Refusal, refuse};
use crate::tenant::Tenant;

/// Each look at a pod reads all the policies of its namespace.
const MAX_NAMESPACE_BYTES: usize = 1 << 20;

pub static HANDLER: Handler = Handler {
    reserved: Some(boundary::PREFIX),
    wake,
    check,
    ..Handler::down(Resource::new("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"), |tenant, key| {
        Box::pin(reconcile(tenant, key))
    })
};

fn check(tenant: &Tenant, policy: &Value) -> Result<(), Refusal> {
    let key = Key::of(policy);
    let mut others = tenant.cluster.in_namespace(Kind::NetworkPolicy, key.namespace());
    others.retain(|other| other.key != key);
    if size(&others) + policy.to_string().len() > MAX_NAMESPACE_BYTES {
        refuse!("the NetworkPolicies of a namespace can have at most {MAX_NAMESPACE_BYTES} bytes together");
    }
    rules::check(&policy["spec"])
}

fn size(policies: &[Arc<Entry>]) -> usize {
    policies.iter().map(|policy| policy.size).sum()
}

fn wake(tenant: &Tenant, key: &Key, change: &Change) {
    if change.side == Side::Tenant {
        tenant
            .cluster
            .in_namespace(Kind::Pod, key.namespace())
            .iter()
            .for_each(|pod| tenant.enqueue(Kind::Pod, pod.key.clone()));
    }
}

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, Kind::NetworkPolicy, key);
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let policy = original.value();
    check(tenant, &policy)?;
    let mut desired = pair.blank_copy(&policy);
    desired.set("spec", rules::translate(&tenant.profile, &policy["spec"]));
    // A rule without peers grows when they are spelled out.
    pair.charge_usage(Kind::NetworkPolicy.usage(&original, &policy).with_bytes(desired.to_string().len()))?;
    pair.apply(&desired, &["spec"]).await?;
    Ok(Next::Rest)
}

/// The labels that take a pod out of the boundary's permissions, as far as the tenant's own policies select it.
pub fn isolation_labels(tenant: &Tenant, namespace: &str, pod: &Value) -> Vec<&'static str> {
    labels_under(&tenant.cluster.in_namespace(Kind::NetworkPolicy, namespace), pod)
}

fn labels_under(policies: &[Arc<Entry>], pod: &Value) -> Vec<&'static str> {
    if policies.is_empty() {
        return Vec::new();
    }
    // Any of them might select the pod.
    if size(policies) > MAX_NAMESPACE_BYTES {
        return Direction::BOTH.map(Direction::label).to_vec();
    }
    let (specs, labels): (Vec<Value>, Strings) =
        (policies.iter().map(|policy| policy.value().unset("spec")).collect(), pod["metadata"]["labels"].strings());
    rules::isolation_labels(&specs, &labels)
}

pub fn has_boundary(tenant: &Tenant, super_namespace: &str) -> bool {
    let exists = |name| tenant.shared.cluster.cached(Kind::NetworkPolicy, &Key::new(super_namespace, name)).is_some();
    !tenant.profile.policy.network.isolated || boundary::NAMES.into_iter().all(exists)
}

pub async fn ensure_boundary(tenant: &Tenant, super_namespace: &str) -> Result<(), Problem> {
    ensure(tenant, super_namespace, boundary::around_pods(&tenant.profile)).await
}

pub async fn fence_control_plane(tenant: &Tenant) -> Result<(), Problem> {
    let profile = &tenant.profile;
    ensure(tenant, &profile.cluster_key, boundary::around_control_plane(profile, &tenant.shared.namespace)).await
}

async fn ensure(tenant: &Tenant, namespace: &str, specs: [Value; boundary::NAMES.len()]) -> Result<(), Problem> {
    let (cluster, kind) = (&tenant.shared.cluster, Kind::NetworkPolicy);
    // The permissions come first, so that what already runs is never cut off.
    for (name, spec) in boundary::NAMES.into_iter().zip(specs) {
        let key = Key::new(namespace, name);
        let mut desired = json!({"metadata": tenant.profile.own_metadata(&key), "spec": spec});
        let existing = match (cluster.cached(kind, &key), tenant.profile.policy.network.isolated) {
            (Some(existing), true) if existing.value()["spec"] != desired["spec"] => existing,
            (Some(existing), false) => {
                cluster.delete(kind, &existing, Deletion::default()).await?;
                continue;
            }
            (None, true) => match cluster.create(kind, &desired).await {
                Err(error) if error.is_already_exists() => cluster.live(kind, &key).await?.ok_or(Problem::Stale)?,
                created => {
                    created?;
                    continue;
                }
            },
            _ => continue,
        };
        desired.at("metadata").set("resourceVersion", existing.version.to_string());
        cluster.update(kind, Part::Main, &desired).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::entry;

    #[test]
    fn too_much_policy_closes_every_pod_unread() {
        let spec = json!({"podSelector": {"matchLabels": {"a": "x".repeat(600_000)}}, "policyTypes": ["Ingress"]});
        let policy = Arc::new(entry(Kind::NetworkPolicy, &json!({"metadata": {"name": "a"}, "spec": spec})));
        assert_eq!([1, 2].map(|count| labels_under(&vec![policy.clone(); count], &json!({})).len()), [0, 2]);
    }
}
