//! Namespaces go down, with the marks that prove whose they are, Pod Security labels and a network boundary.

use serde_json::Value;
use syncer_cache::api::{ApiError, Deletion};
use syncer_cache::{Change, Entry, Side};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Pair, Problem};
use syncer_translate::namespace::translate;
use syncer_translate::policy::quota::{Amount, Usage};
use syncer_translate::{Key, Refusal, refuse};

use crate::catalog::{CLAIM, NAMESPACE};
use crate::{network, offers};

pub fn handler() -> Handler {
    Handler {
        // All of them, to know root namespaces and to see collisions.
        super_filter: Some(""),
        interests: [Interest::InTenant(Side::Super, CLAIM, on_claim)]
            .into_iter()
            .chain(network::boundary_interests())
            .collect(),
        check,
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
    let is_kept =
        pair.stale_copy().is_some_and(|copy| !copy.deleting) && holds_data(tenant, pair.target.name()).await?;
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
    let desired = translate(&tenant.profile, &pair.target, &object);
    pair.apply(&desired, &[]).await?;
    network::ensure_boundary(tenant, key.name(), pair.target.name()).await?;
    Ok(Next::Rest)
}
