//! NetworkPolicies: the boundary around each tenant, and the tenant's own policies within it.
//!
//! Policies only ever add up, so a tenant's could not narrow a boundary that selected all pods. The boundary's
//! permissions therefore skip the pods that a tenant's policy selects, which carry a label saying so, and each rule
//! of that policy is cut down to the boundary.

mod addresses;
mod boundary;
mod openings;
#[cfg(test)]
mod properties;
mod rules;
pub mod surveyor;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use vc_tenancy::BOUNDARY;

pub use self::addresses::OTHER_PODS;
use self::boundary::{Bounds, Direction};
use self::openings::{Listener, NODE_DNS, Plan};
use self::rules::MAX_OWN_ADDRESSES;
use super::{Handler, Kind};
use crate::api::{Deletion, Fields, Key, Resource};
use crate::cache::{Change, Entry, Part, Side, Tag, field};
use crate::engine::{Next, Outcome, Pair, Problem};
use crate::json::{Json, Strings};
use crate::lock;
use crate::policy::{Refusal, refuse};
use crate::setup::DNS_SERVICE;
use crate::shared::Shared;
use crate::tenant::Tenant;

/// Each look at a pod reads all the policies of its namespace.
const MAX_NAMESPACE_BYTES: usize = 1 << 20;

pub static HANDLER: Handler = Handler {
    reserved: Some(BOUNDARY),
    tags,
    wake,
    check,
    ..Handler::down(Resource::new("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"), |tenant, key| {
        Box::pin(reconcile(tenant, key))
    })
};

fn tags(side: Side, _: &str, fields: &Fields<'_>) -> Vec<Tag> {
    let spec: Option<Value> = if side == Side::Tenant { field(fields, "spec") } else { None };
    spec.iter().flat_map(rules::blocks_for_pods).map(|block| Tag::Block(block.into())).collect()
}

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
    if !present_openings(&tenant.shared, &tenant.profile.super_namespace(key.namespace())).is_empty() {
        tenant.enqueue(Kind::Namespace, Key::global(key.namespace()));
    }
}

/// Queues what a change of another kind in the super cluster means for policies and hand-written endpoints.
pub fn wake_for_others(shared: &Shared, entry: &Entry, change: &Change) {
    if matches!(change.kind, Kind::Pod | Kind::OtherPod | Kind::Node) {
        addresses::wake(shared, entry, change);
    }
    let has_openings = matches!(change.kind, Kind::Pod | Kind::Service | Kind::Ingress);
    let owner = has_openings.then(|| shared.tenant_of(entry.key.namespace())).flatten();
    let Some((tenant, namespace)) = owner else { return };
    let concerns_openings = match change.kind {
        Kind::Pod => {
            let pods = [&change.old, &change.new].map(Option::as_deref);
            let [had_node_dns, has_node_dns] = pods.map(|pod| pod.is_some_and(|pod| pod.mentions(NODE_DNS)));
            let follows_ports = lock(&tenant.notes.named_ports).contains(&namespace);
            let [before, after] = pods.map(|pod| pod.filter(|_| follows_ports).map(|pod| Listener::of(&pod.value())));
            had_node_dns != has_node_dns || before != after
        }
        Kind::Service => {
            change.states().any(|service| may_be_published(service))
                || !shared.cluster.in_namespace(Kind::Ingress, entry.key.namespace()).is_empty()
        }
        _ => true,
    };
    if concerns_openings {
        tenant.enqueue(Kind::Namespace, Key::global(&namespace));
    }
}

fn may_be_published(service: &Entry) -> bool {
    service.mentions("NodePort") || service.mentions("LoadBalancer")
}

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, Kind::NetworkPolicy, key);
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let policy = original.value();
    check(tenant, &policy)?;
    let mut desired = pair.blank_copy(&policy);
    let (spec, survey) = (&policy["spec"], tenant.shared.surveyor.survey());
    let own =
        if tenant.profile.policy.network.isolated { addresses::own_within(tenant, &original) } else { Vec::new() };
    let has_room = rules::has_room_for(spec, own.len());
    let own = if has_room { &own[..] } else { &[] };
    desired.set("spec", rules::translate(&Bounds::new(&tenant.profile, &survey), spec, own));
    // A rule without peers grows when they are spelled out.
    pair.charge_usage(Kind::NetworkPolicy.usage(&original, &policy).with_bytes(desired.to_string().len()))?;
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
pub fn isolation_labels(tenant: &Tenant, namespace: &str, pod: &Value) -> Vec<&'static str> {
    let mut labels = labels_under(&tenant.cluster.in_namespace(Kind::NetworkPolicy, namespace), pod);
    let has_no_dns = || !tenant.profile.installs_dns && tenant.cluster.cached(Kind::Service, &DNS_SERVICE).is_none();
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

pub fn has_boundary(tenant: &Tenant, super_namespace: &str) -> bool {
    let exists = |name| tenant.shared.cluster.cached(Kind::NetworkPolicy, &Key::new(super_namespace, name)).is_some();
    !tenant.profile.policy.network.isolated || boundary::NAMES.into_iter().all(exists)
}

/// Writes the boundary of one of the tenant's namespaces, with its openings.
pub async fn ensure_boundary(tenant: &Tenant, namespace: &str, super_namespace: &str) -> Result<(), Problem> {
    let survey = tenant.shared.surveyor.survey();
    let bounds = Bounds::new(&tenant.profile, &survey);
    ensure_all(tenant, super_namespace, boundary::around_pods(&bounds)).await?;

    let Plan { specs, is_complete } = plan_openings(tenant, &bounds, namespace, super_namespace);
    let mut stale = present_openings(&tenant.shared, super_namespace);
    stale.retain(|policy| !specs.contains_key(policy.key.name()));
    for policy in stale {
        tenant.shared.cluster.delete(Kind::NetworkPolicy, &policy, Deletion::default()).await?;
    }
    for (name, spec) in specs {
        ensure(tenant, &Key::new(super_namespace, &name), spec).await?;
    }
    if !is_complete {
        refuse!(
            "it has too many published Services and NetworkPolicies to combine, so some published ports stay closed"
        );
    }
    Ok(())
}

/// For a namespace that has gone.
pub fn forget(tenant: &Tenant, namespace: &str) {
    lock(&tenant.notes.named_ports).remove(namespace);
}

fn present_openings(shared: &Shared, super_namespace: &str) -> Vec<Arc<Entry>> {
    shared.cluster.starting_with(Kind::NetworkPolicy, &Key::new(super_namespace, openings::PREFIX))
}

/// It goes by the copies, since only what the tenant has been granted has one.
fn plan_openings(tenant: &Tenant, bounds: &Bounds<'_>, namespace: &str, super_namespace: &str) -> Plan {
    let copies = |kind| tenant.shared.cluster.in_namespace(kind, super_namespace);
    let mut wanted = Vec::new();
    if tenant.profile.policy.network.isolated {
        if copies(Kind::Pod).iter().any(|pod| pod.mentions(NODE_DNS)) {
            wanted.extend(openings::to_resolvers(bounds));
        }
        let backends = openings::backends(copies(Kind::Ingress).iter().map(|ingress| ingress.value()));
        let mut services = copies(Kind::Service);
        services.retain(|service| may_be_published(service) || backends.contains_key(service.key.name()));
        wanted.extend(services.iter().filter_map(|service| openings::to_service(bounds, &service.value(), &backends)));
    }

    let mut policies = tenant.cluster.in_namespace(Kind::NetworkPolicy, namespace);
    if wanted.is_empty() || size(&policies) > MAX_NAMESPACE_BYTES {
        policies.clear();
    }
    // One that is refused lets nothing through.
    policies.retain(|it| tenant.copy_of(Kind::NetworkPolicy, &it.key).is_some_and(|copy| copy.is_copy_of(it)));
    let policies = policies.iter().map(|policy| (policy.key.name().to_owned(), policy.value().unset("spec")));
    let policies: Vec<_> = policies.filter(|(_, spec)| rules::check(spec).is_ok()).collect();
    forget(tenant, namespace);
    openings::plan(&tenant.profile, &wanted, &policies, || -> BTreeSet<Listener> {
        // First, so that no change after the reading is missed.
        lock(&tenant.notes.named_ports).insert(namespace.to_owned());
        copies(Kind::Pod).iter().map(|pod| Listener::of(&pod.value())).collect()
    })
}

pub async fn fence_control_plane(tenant: &Tenant) -> Result<(), Problem> {
    let profile = &tenant.profile;
    ensure_all(tenant, &profile.cluster_key, boundary::around_control_plane(profile, &tenant.shared.namespace)).await
}

async fn ensure_all(tenant: &Tenant, namespace: &str, specs: [Value; boundary::NAMES.len()]) -> Result<(), Problem> {
    // The permissions come first, so that what already runs is never cut off.
    for (name, spec) in boundary::NAMES.into_iter().zip(specs) {
        ensure(tenant, &Key::new(namespace, name), spec).await?;
    }
    Ok(())
}

/// Writes a policy of the boundary, or deletes it if the tenant is not isolated.
async fn ensure(tenant: &Tenant, key: &Key, spec: Value) -> Result<(), Problem> {
    let (cluster, kind) = (&tenant.shared.cluster, Kind::NetworkPolicy);
    let mut desired = json!({"metadata": tenant.profile.own_metadata(key), "spec": spec});
    let existing = match (cluster.cached(kind, key), tenant.profile.policy.network.isolated) {
        (Some(existing), true) if existing.value()["spec"] != desired["spec"] => existing,
        (Some(existing), false) => return Ok(cluster.delete(kind, &existing, Deletion::default()).await?),
        (None, true) => match cluster.create(kind, &desired).await {
            Err(error) if error.is_already_exists() => cluster.live(kind, key).await?.ok_or(Problem::Stale)?,
            created => return Ok(created.map(drop)?),
        },
        _ => return Ok(()),
    };
    desired.at("metadata").set("resourceVersion", existing.version.to_string());
    cluster.update(kind, Part::Main, &desired).await?;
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
