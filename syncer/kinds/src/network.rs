//! A tenant's own NetworkPolicies go down, cut to its boundary.

mod addresses;
mod boundary;
mod size;

use std::sync::Arc;

use serde_json::Value;
use syncer_cache::Entry;
use syncer_cache::api::Deletion;
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Pair};
use syncer_translate::json::{Json, Strings};
use syncer_translate::network::openings::NODE_DNS;
use syncer_translate::network::peers::{Bounds, Direction};
use syncer_translate::network::rules::{self, MAX_OWN_ADDRESSES};
use syncer_translate::policy::quota::Usage;
use syncer_translate::{Key, Refusal, refuse};

pub use self::boundary::{boundary_interests, ensure_boundary, fence_control_plane, forget, has_boundary};
use self::size::{MAX_NAMESPACE_BYTES, size};
use crate::catalog::{DNS_SERVICE, NETWORK_POLICY, OTHER_POD, POD, SERVICE};
use crate::surveyor;

pub fn handler() -> Handler {
    Handler {
        interests: [POD, OTHER_POD].map(|kind| Interest::InSuperCluster(kind, addresses::on_pod)).into(),
        check,
        ..Handler::down(NETWORK_POLICY, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

fn check(tenant: &Context, policy: &Value) -> Result<(), Refusal> {
    let key = Key::of(policy);
    let mut others = tenant.cluster.in_namespace(NETWORK_POLICY, key.namespace());
    others.retain(|other| other.key != key);
    if size(&others) + policy.to_string().len() > MAX_NAMESPACE_BYTES {
        refuse!("the NetworkPolicies of a namespace can have at most {MAX_NAMESPACE_BYTES} bytes together");
    }
    rules::check(&policy["spec"])
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, NETWORK_POLICY, key)?;
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let policy = original.value();
    check(tenant, &policy)?;
    let mut desired = pair.blank_copy(&policy);
    let (spec, survey) = (&policy["spec"], surveyor::survey(&tenant.platform));
    let own =
        if tenant.profile.policy.network.isolated { addresses::own_within(tenant, &original) } else { Vec::new() };
    let has_room = rules::has_room_for(spec, own.len());
    let own = if has_room { &own[..] } else { &[] };
    desired.set("spec", rules::translate(&Bounds::new(&tenant.profile, &survey), spec, own));
    // A rule without peers grows when they are spelled out.
    pair.charge_usage(Usage::default().with_bytes(desired.to_string().len()))?;
    pair.apply(&desired, &["spec"]).await?;
    if !has_room {
        refuse!(
            "its ipBlocks match no pods, as they would match more than {MAX_OWN_ADDRESSES}; use selectors for pods"
        );
    }
    Ok(Next::Rest)
}

/// The labels that take a pod out of the boundary's permissions, as far as the tenant's own policies select it,
/// and the one that lets it reach its node's resolvers.
pub fn isolation_labels(tenant: &Context, namespace: &str, pod: &Value) -> Vec<&'static str> {
    let mut labels = labels_under(&tenant.cluster.in_namespace(NETWORK_POLICY, namespace), pod);
    let has_no_dns = || !tenant.profile.installs_dns && tenant.cluster.cached(SERVICE, &DNS_SERVICE).is_none();
    labels.extend((pod["spec"]["dnsPolicy"] == "Default" || has_no_dns()).then_some(NODE_DNS));
    labels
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

#[cfg(test)]
mod tests {
    use serde_json::json;
    use syncer_cache::Side;

    use super::*;

    #[test]
    fn too_much_policy_closes_every_pod_unread() {
        let spec = json!({"podSelector": {"matchLabels": {"a": "x".repeat(600_000)}}, "policyTypes": ["Ingress"]});
        let text = json!({"metadata": {"name": "a"}, "spec": spec}).to_string();
        let policy = Arc::new(Entry::from_json(NETWORK_POLICY, Side::Tenant, text.as_bytes()).unwrap());
        assert_eq!([1, 2].map(|count| labels_under(&vec![policy.clone(); count], &json!({})).len()), [0, 2]);
    }
}
