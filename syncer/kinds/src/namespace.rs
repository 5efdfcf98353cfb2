//! Namespaces go down, with the marks that prove whose they are, Pod Security labels and a network boundary.

use std::collections::BTreeSet;

use serde_json::Value;
use syncer_cache::api::{ApiError, Deletion};
use syncer_cache::{Change, Entry, Side};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Pair, Problem};
use syncer_translate::json::Json;
use syncer_translate::namespace::translate;
use syncer_translate::policy::quota::{Amount, Usage};
use syncer_translate::{Key, Refusal, refuse, withheld};

use crate::catalog::{CLAIM, NAMESPACE};
use crate::offers::{self, Role};
use crate::{deletions, network};

/// On a copy: the CRDs whose objects may be in it, joined by commas. It stays when their grant goes.
const MAY_HOLD: &str = "tenancy.x-k8s.io/may-hold";

pub fn handler() -> Handler {
    Handler {
        // All of them, to know root namespaces and to see collisions.
        super_filter: Some(""),
        interests: [
            Interest::InTenant(Side::Super, CLAIM, on_claim),
            Interest::InTenant(Side::Tenant, NAMESPACE, deletions::on_original),
            Interest::InTenant(Side::Super, NAMESPACE, deletions::on_copy),
        ]
        .into_iter()
        .chain(network::boundary_interests())
        .collect(),
        check,
        warnings: |tenant, namespace| withheld::warnings(&tenant.profile.filter, &namespace["metadata"]),
        usage: |_| Usage::one(Amount::Namespaces),
        // One of the tenant's that has not been deleted is being kept for its claims.
        adopts: |_, _| true,
        copies_metadata: false,
        has_prepared: Some(network::has_boundary),
        ..Handler::down(NAMESPACE, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

/// A namespace that is kept for its claims goes with the last of them.
fn on_claim(tenant: &Context, key: &Key, change: &Change) {
    if change.new.as_ref().is_none_or(|claim| claim.deleting) {
        tenant.enqueue(NAMESPACE, Key::global(key.namespace()));
    }
}

/// Deleting the namespace would delete its claims and custom resources, which is for their own handlers to decide.
async fn holds_data(tenant: &Context, super_namespace: &str) -> Result<bool, ApiError> {
    let custom = offers::granted_to(tenant).into_iter().filter(|offer| offer.role.holds_data()).map(|offer| offer.kind);
    let mut found = false;
    for kind in custom.chain([CLAIM]) {
        let handler = tenant.platform.registry.get(kind).filter(|_| kind != CLAIM);
        let filter = handler.and_then(|handler| handler.super_filter).unwrap_or_default();
        let listed = tenant.super_cluster.api.list(kind.resource(), (super_namespace, filter), |fields| {
            Entry::new(kind, Side::Super, fields).map(|copy| found |= copy.origin.is_some() && !copy.deleting)
        });
        listed.await?;
    }
    Ok(found)
}

fn crds_in(copy: &Entry) -> BTreeSet<String> {
    let copy = if copy.mentions(MAY_HOLD) { copy.value() } else { Value::Null };
    copy["metadata"]["annotations"][MAY_HOLD].text().split_terminator(',').map(String::from).collect()
}

/// The syncer may no longer list those, so such a namespace goes only if the tenant was seen to delete it.
async fn may_hold_revoked(tenant: &Context, key: &Key, copy: &Entry) -> Result<bool, ApiError> {
    let exists = |crd: &String| tenant.super_cluster.cached(offers::DEFINITION, &Key::global(crd)).is_some();
    let has_revoked = crds_in(copy).iter().any(|crd| !tenant.profile.grants.crds.contains_key(crd) && exists(crd));
    Ok(has_revoked
        && !deletions::was_deleted(tenant, NAMESPACE, key, copy.origin.as_deref().unwrap_or_default()).await?)
}

fn check(tenant: &Context, namespace: &Value) -> Result<(), Refusal> {
    let key = Key::of(namespace);
    let existing = tenant.super_cluster.cached(NAMESPACE, &tenant.target(NAMESPACE, &key));
    if existing.is_some_and(|existing| !tenant.owns(&existing, key.name())) {
        refuse!("the name of this Namespace collides with another in the shared cluster; choose another name");
    }
    Ok(())
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, NAMESPACE, key)?;
    let is_kept = match pair.stale_copy().filter(|copy| !copy.deleting) {
        Some(copy) => holds_data(tenant, pair.target.name()).await? || may_hold_revoked(tenant, key, copy).await?,
        None => false,
    };
    let original = if is_kept { pair.original.clone() } else { pair.current_original(Deletion::default()).await? };
    let Some(original) = original else {
        network::forget(tenant, key.name());
        return Ok(Next::Rest);
    };
    match &pair.copy {
        Some(copy) if copy.deleting => return Err(Problem::Waiting("the namespace to be made anew".into())),
        None if original.deleting => return Ok(Next::Rest),
        _ => {}
    }

    let object = original.value();
    check(tenant, &object)?;
    pair.charge(&original, &object)?;
    let mut desired = translate(&tenant.profile, &pair.target, &object);
    let mut crds = pair.copy.as_deref().map(crds_in).unwrap_or_default();
    crds.extend(tenant.profile.grants.crds.keys().filter(|crd| Role::of(crd).holds_data()).cloned());
    desired.at("metadata").at("annotations").set(MAY_HOLD, (!crds.is_empty()).then(|| Vec::from_iter(crds).join(",")));
    pair.apply(&desired, &[]).await?;
    network::ensure_boundary(tenant, key.name(), pair.target.name()).await?;
    pair.pass_on_warnings(&object).await;
    Ok(Next::Rest)
}
