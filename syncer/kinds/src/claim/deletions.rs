//! Which claims a tenant was seen to delete. A claim that is merely missing may have been lost with the tenant's etcd,
//! and its volume stays until the operator prunes it.

use std::collections::HashMap;
use std::sync::Mutex;

use syncer_cache::api::ApiError;
use syncer_cache::{Change, Entry, lock};
use syncer_engine::Context;
use syncer_translate::Key;

use crate::catalog::CLAIM;

/// For each copy whose original has gone or is going: that one's UID, and whether the tenant deleted it.
#[derive(Default)]
struct Verdicts(Mutex<HashMap<Key, (Box<str>, bool)>>);

pub fn on_claim(tenant: &Context, key: &Key, change: &Change) {
    let gone = change.departed().filter(|_| !change.is_from_list);
    gone.into_iter().for_each(|claim| note(tenant, key, claim, true));
    change.new.iter().for_each(|claim| note(tenant, key, claim, claim.deleting));
}

/// Takes in a state of a tenant's claim.
pub fn note(tenant: &Context, key: &Key, claim: &Entry, is_deleted: bool) {
    if tenant.copy_of(CLAIM, key).is_some_and(|copy| copy.is_copy_of(claim)) {
        forget(tenant, key);
        lock(&tenant.state::<Verdicts>().0).extend(is_deleted.then(|| (key.clone(), (claim.uid.clone(), true))));
    }
}

pub fn forget(tenant: &Context, key: &Key) {
    lock(&tenant.state::<Verdicts>().0).remove(key);
}

/// If no syncer was watching, the tenant's apiserver may still remember.
pub async fn was_deleted(tenant: &Context, key: &Key, uid: &str) -> Result<bool, ApiError> {
    let verdicts = tenant.state::<Verdicts>();
    let known = || lock(&verdicts.0).get(key).filter(|(known, _)| **known == *uid).map(|(_, verdict)| *verdict);
    if let Some(verdict) = known() {
        return Ok(verdict);
    }
    let verdict = tenant.cluster.remembers_deletion(CLAIM, key, uid).await? || known() == Some(true);
    if !verdict {
        tracing::warn!(tenant = %tenant.profile, claim = %key, "keeping a claim that the tenant has lost, until it is pruned");
    }
    lock(&verdicts.0).insert(key.clone(), (uid.into(), verdict));
    Ok(verdict)
}
