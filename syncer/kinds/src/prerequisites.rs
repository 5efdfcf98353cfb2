//! Brings down what an object names, before that object.

use syncer_cache::Kind;
use syncer_engine::{Context, Problem};
use syncer_translate::{Key, refuse};

use crate::catalog::{CLAIM, SERVICE, SERVICE_ACCOUNT};
use crate::references;

/// Makes sure that what a pod or a controller will find under a name is the tenant's own, in its latest version, or nothing.
pub async fn bring_down(tenant: &Context, kind: Kind, key: &Key) -> Result<(), Problem> {
    let target = tenant.target(kind, key);
    let (original, copy) = (tenant.cluster.cached(kind, key), tenant.copy_at(kind, key, &target));
    if kind == CLAIM && original.as_ref().is_some_and(|claim| claim.deleting) {
        return Err(Problem::Waiting(format!("the claim {}, which is being deleted, to be made anew", key.name())));
    }
    if original.as_ref().zip(copy.as_ref()).is_some_and(|(original, copy)| original.is_checked_against(Some(copy))) {
        return Ok(());
    }
    if original.is_none() && tenant.cluster.live(kind, key).await?.is_some() {
        return Err(Problem::Stale);
    }
    let what = format!("{} {}", kind.resource().kind, key.name());
    match tenant.reconcile(kind, key).await {
        Err(Problem::Refused(reason)) => refuse!("{what}: {reason}"),
        outcome => outcome?,
    };
    if kind == SERVICE {
        return check_service(tenant, key).await;
    }
    if original.is_some() || references::is_issued(tenant, kind, key) {
        return Ok(());
    }
    match tenant.super_cluster.live(kind, &target).await? {
        // A claim that is being kept is not the tenant's to mount.
        Some(_) if kind == CLAIM => Err(Problem::Waiting(what)),
        Some(other) if other.origin.is_none() && kind == SERVICE_ACCOUNT => Err(Problem::Waiting(what)),
        // Controllers pass the annotations of a custom resource on, so those alone make no copy.
        Some(other) if other.origin.is_none() || tenant.copy_at(kind, key, &target).is_none() => {
            refuse!("{what} does not exist in this cluster, and its name is taken in the shared cluster")
        }
        _ => Ok(()),
    }
}

/// Makes sure that this name leads to no Service of someone else's. Not every Service of a tenant has a copy.
pub async fn check_service(tenant: &Context, key: &Key) -> Result<(), Problem> {
    if tenant.copy_of(SERVICE, key).is_some() || references::is_issued(tenant, SERVICE, key) {
        return Ok(());
    }
    let Some(other) = tenant.super_cluster.live(SERVICE, &tenant.target(SERVICE, key)).await? else { return Ok(()) };
    let is_tenants =
        tenant.cluster.cached(SERVICE, key).is_some_and(|own| own.is_copy_of(&other) || other.is_copy_of(&own));
    if !is_tenants && tenant.copy_of(SERVICE, key).is_none() {
        refuse!("the Service {} is not this cluster's, and its name is taken in the shared cluster", key.name());
    }
    Ok(())
}
