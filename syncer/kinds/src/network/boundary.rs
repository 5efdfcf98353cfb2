//! Writes the boundary around a tenant's namespaces and its control plane, with its openings.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use syncer_cache::api::Deletion;
use syncer_cache::{Change, Entry, Kind, Part, Side, lock};
use syncer_engine::{Context, Interest, Problem};
use syncer_translate::json::Json;
use syncer_translate::network::openings::{self, Listener, Opening, Plan};
use syncer_translate::network::peers::Bounds;
use syncer_translate::network::{boundary, rules};
use syncer_translate::{Key, refuse, route};
use vc_tenancy::SharedKind;

use super::size::{MAX_NAMESPACE_BYTES, size};
use crate::catalog::{ADDRESS, INGRESS, NAMESPACE, NETWORK_POLICY, NODE, POD, SERVICE, USES_NODE_DNS};
use crate::offers::{self, Role};
use crate::sources::{self, OTHER_SERVICE, OTHER_SLICE};
use crate::surveyor;

/// The namespaces whose openings depend on what their pods call their ports.
#[derive(Default)]
struct NamedPorts(Mutex<HashSet<String>>);

/// The changes that can open or close something in a namespace's boundary.
pub fn boundary_interests() -> [Interest; 5] {
    [
        Interest::InTenant(Side::Tenant, NETWORK_POLICY, on_policy),
        Interest::InTenant(Side::Super, NETWORK_POLICY, on_policy),
        Interest::InTenant(Side::Super, POD, on_pod),
        Interest::InTenant(Side::Super, SERVICE, on_service),
        Interest::InTenant(Side::Super, INGRESS, |tenant, key, _| look_again_if(true, tenant, key)),
    ]
}

fn look_again_if(condition: bool, tenant: &Context, object: &Key) {
    if condition {
        tenant.enqueue(NAMESPACE, Key::global(object.namespace()));
    }
}

fn on_policy(tenant: &Context, key: &Key, _: &Change) {
    look_again_if(!present_openings(tenant, &tenant.profile.super_namespace(key.namespace())).is_empty(), tenant, key);
}

fn on_pod(tenant: &Context, key: &Key, change: &Change) {
    let follows_ports = lock(&tenant.state::<NamedPorts>().0).contains(key.namespace());
    let listener =
        |pod: &Option<Arc<Entry>>| pod.as_ref().filter(|_| follows_ports).map(|pod| Listener::of(&pod.value()));
    let changes_dns = USES_NODE_DNS.keys(change.changed_tags()).next().is_some();
    look_again_if(changes_dns || listener(&change.old) != listener(&change.new), tenant, key);
}

fn on_service(tenant: &Context, key: &Key, change: &Change) {
    let namespace = tenant.profile.super_namespace(key.namespace());
    let has_routes =
        route_kinds(tenant).chain([INGRESS]).any(|it| !tenant.super_cluster.in_namespace(it, &namespace).is_empty());
    look_again_if(has_routes || change.states().any(|service| may_be_published(service)), tenant, key);
}

fn may_be_published(service: &Entry) -> bool {
    service.mentions("NodePort") || service.mentions("LoadBalancer")
}

pub fn has_boundary(tenant: &Context, super_namespace: &str) -> bool {
    let exists = |name| tenant.super_cluster.cached(NETWORK_POLICY, &Key::new(super_namespace, name)).is_some();
    !tenant.profile.policy.network.isolated || boundary::NAMES.into_iter().all(exists)
}

/// Writes the boundary of one of the tenant's namespaces, with its openings.
pub async fn ensure_boundary(tenant: &Context, namespace: &str, super_namespace: &str) -> Result<(), Problem> {
    let survey = surveyor::survey(&tenant.platform);
    let bounds = Bounds::new(&tenant.profile, &survey);
    ensure_all(tenant, super_namespace, boundary::around_pods(&bounds)).await?;

    let Plan { specs, is_complete } = plan_openings(tenant, &bounds, namespace, super_namespace);
    let mut stale = present_openings(tenant, super_namespace);
    // After a start, what a grant has opened stays until its objects are known.
    let is_known = granted_kinds(tenant).into_iter().all(|kind| tenant.super_cluster.is_listed(kind));
    stale.retain(|policy| is_known && !specs.contains_key(policy.key.name()));
    for policy in stale {
        tenant.super_cluster.delete(NETWORK_POLICY, &policy, Deletion::default()).await?;
    }
    for (name, spec) in specs {
        ensure(tenant, &Key::new(super_namespace, &name), spec).await?;
    }
    if !is_known {
        return Err(Problem::Stale);
    }
    if !is_complete {
        refuse!(
            "it has too many published Services and NetworkPolicies to combine, so some published ports stay closed"
        );
    }
    Ok(())
}

/// For a namespace that has gone.
pub fn forget(tenant: &Context, namespace: &str) {
    lock(&tenant.state::<NamedPorts>().0).remove(namespace);
}

fn present_openings(tenant: &Context, super_namespace: &str) -> Vec<Arc<Entry>> {
    tenant.super_cluster.starting_with(NETWORK_POLICY, &Key::new(super_namespace, openings::PREFIX))
}

fn route_kinds(tenant: &Context) -> impl Iterator<Item = Kind> {
    offers::granted_to(tenant).into_iter().filter(|offer| offer.role == Role::Route).map(|offer| offer.kind)
}

/// Those that the tenant's openings depend on.
fn granted_kinds(tenant: &Context) -> Vec<Kind> {
    let shares_services = tenant.profile.grants.shares_any(SharedKind::Service);
    route_kinds(tenant).chain([OTHER_SERVICE, OTHER_SLICE].into_iter().filter(|_| shares_services)).collect()
}

fn to_shared_services(tenant: &Context) -> Vec<Opening> {
    let (cluster, shares) = (&tenant.super_cluster, tenant.profile.grants.shared(SharedKind::Service));
    let services = shares.filter_map(|share| cluster.cached(OTHER_SERVICE, &share.from));
    let is_node = |address| cluster.has(NODE, &ADDRESS.address(address));
    services.flat_map(|it| openings::to_shared(&it.value(), &sources::slices_of(tenant, &it.key), is_node)).collect()
}

/// It goes by the copies, since only what the tenant has been granted has one.
fn plan_openings(tenant: &Context, bounds: &Bounds<'_>, namespace: &str, super_namespace: &str) -> Plan {
    let copies = |kind| tenant.super_cluster.in_namespace(kind, super_namespace);
    let mut wanted = Vec::new();
    if tenant.profile.policy.network.isolated {
        if tenant.super_cluster.has(POD, &USES_NODE_DNS.key(Key::global(super_namespace))) {
            wanted.extend(openings::to_resolvers(bounds));
        }
        wanted.extend(to_shared_services(tenant));
        let mut backends = openings::backends(copies(INGRESS).iter().map(|ingress| ingress.value()));
        for copy in route_kinds(tenant).flat_map(copies).map(|copy| copy.value()) {
            for backend in route::backends(&copy["spec"]) {
                backends.entry(backend["name"].text().to_owned()).or_default().push(json!({"number": backend["port"]}));
            }
        }
        let mut services = copies(SERVICE);
        services.retain(|service| may_be_published(service) || backends.contains_key(service.key.name()));
        wanted.extend(services.iter().filter_map(|service| openings::to_service(bounds, &service.value(), &backends)));
    }

    let mut policies = tenant.cluster.in_namespace(NETWORK_POLICY, namespace);
    if wanted.is_empty() || size(&policies) > MAX_NAMESPACE_BYTES {
        policies.clear();
    }
    // One that is refused lets nothing through.
    policies.retain(|it| tenant.copy_of(NETWORK_POLICY, &it.key).is_some_and(|copy| copy.is_copy_of(it)));
    let policies = policies.iter().map(|policy| (policy.key.name().to_owned(), policy.value().unset("spec")));
    let policies: Vec<_> = policies.filter(|(_, spec)| rules::check(spec).is_ok()).collect();
    forget(tenant, namespace);
    openings::plan(&tenant.profile, &wanted, &policies, || -> BTreeSet<Listener> {
        // First, so that no change after the reading is missed.
        lock(&tenant.state::<NamedPorts>().0).insert(namespace.to_owned());
        copies(POD).iter().map(|pod| Listener::of(&pod.value())).collect()
    })
}

pub async fn fence_control_plane(tenant: &Context) -> Result<(), Problem> {
    let (profile, survey) = (&tenant.profile, surveyor::survey(&tenant.platform));
    let specs = boundary::around_control_plane(&Bounds::new(profile, &survey), &tenant.platform.namespace);
    ensure_all(tenant, &profile.cluster_key, specs).await
}

async fn ensure_all(tenant: &Context, namespace: &str, specs: [Value; boundary::NAMES.len()]) -> Result<(), Problem> {
    // The permissions come first, so that what already runs is never cut off.
    for (name, spec) in boundary::NAMES.into_iter().zip(specs) {
        ensure(tenant, &Key::new(namespace, name), spec).await?;
    }
    Ok(())
}

/// Writes a policy of the boundary, or deletes it if the tenant is not isolated.
async fn ensure(tenant: &Context, key: &Key, spec: Value) -> Result<(), Problem> {
    let (cluster, kind) = (&tenant.super_cluster, NETWORK_POLICY);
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
