//! Which claims a tenant was seen to delete. A claim that is merely missing may have been lost with the tenant's etcd,
//! and its volume stays until the operator prunes it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use syncer_cache::api::ApiError;
use syncer_cache::{Change, Entry, lock};
use syncer_engine::Context;
use syncer_translate::Key;
use tokio::sync::OnceCell;

use crate::catalog::CLAIM;

/// For each copy whose original has gone or is going: that one's UID, and whether the tenant deleted it.
#[derive(Default)]
struct Verdicts(Mutex<HashMap<Key, (Box<str>, bool)>>);

/// The deletions that the apiserver has replayed. That takes seconds, so it is asked once after each gap in the watch.
#[derive(Default)]
struct Replayed(Mutex<Arc<OnceCell<HashSet<Box<str>>>>>);

pub fn on_claim(tenant: &Context, key: &Key, change: &Change) {
    if change.is_from_list {
        *lock(&tenant.state::<Replayed>().0) = Arc::default();
    }
    // One that another has replaced, with no deletion between, was lost with etcd.
    let gone = change.departed().filter(|_| !change.is_from_list && change.new.is_none());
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
    let replayed = lock(&tenant.state::<Replayed>().0).clone();
    let has_copy = |claim: &Entry| tenant.copy_of(CLAIM, &claim.key).is_some_and(|copy| copy.is_copy_of(claim));
    let deleted = replayed.get_or_try_init(|| tenant.cluster.remembered_deletions(CLAIM, has_copy)).await?;
    let verdict = deleted.contains(uid) || known() == Some(true);
    if !verdict {
        tracing::warn!(tenant = %tenant.profile, claim = %key, "keeping a claim that the tenant has lost, until it is pruned");
    }
    lock(&verdicts.0).insert(key.clone(), (uid.into(), verdict));
    Ok(verdict)
}
