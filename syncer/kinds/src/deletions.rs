//! Which claims, custom resources and namespaces a tenant was seen to delete. One that is merely missing may have been lost with the
//! tenant's etcd, and its data stays until the operator prunes it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use syncer_cache::api::ApiError;
use syncer_cache::{Change, Entry, Kind, lock};
use syncer_engine::Context;
use syncer_translate::Key;
use tokio::sync::OnceCell;

/// For each copy whose original has gone or is going: that one's UID, and whether the tenant deleted it.
#[derive(Default)]
struct Verdicts(Mutex<HashMap<(Kind, Key), Verdict>>);

type Verdict = (Box<str>, bool);

type Uids = HashSet<Box<str>>;

/// The deletions that the apiserver has replayed. That takes seconds, so it is asked once after each gap in the watch.
#[derive(Default)]
struct Replayed(Mutex<HashMap<Kind, Arc<OnceCell<Uids>>>>);

pub fn on_original(tenant: &Context, key: &Key, change: &Change) {
    if change.is_from_list {
        lock(&tenant.state::<Replayed>().0).remove(&change.kind);
    }
    // One that another has replaced, with no deletion between, was lost with etcd.
    let gone = change.departed().filter(|_| !change.is_from_list && change.new.is_none());
    gone.into_iter().for_each(|original| note(tenant, change.kind, key, original, true));
    change.new.iter().for_each(|original| note(tenant, change.kind, key, original, original.deleting));
}

/// Takes in a state of a tenant's object.
pub fn note(tenant: &Context, kind: Kind, key: &Key, original: &Entry, is_deleted: bool) {
    if tenant.copy_of(kind, key).is_some_and(|copy| copy.is_copy_of(original)) {
        forget(tenant, kind, key);
        lock(&tenant.state::<Verdicts>().0)
            .extend(is_deleted.then(|| ((kind, key.clone()), (original.uid.clone(), true))));
    }
}

pub fn on_copy(tenant: &Context, key: &Key, change: &Change) {
    if change.new.is_none() {
        forget(tenant, change.kind, key);
    }
}

fn forget(tenant: &Context, kind: Kind, key: &Key) {
    lock(&tenant.state::<Verdicts>().0).remove(&(kind, key.clone()));
}

/// If no syncer was watching, the tenant's apiserver may still remember.
pub async fn was_deleted(tenant: &Context, kind: Kind, key: &Key, uid: &str) -> Result<bool, ApiError> {
    let verdicts = tenant.state::<Verdicts>();
    let known = || {
        lock(&verdicts.0).get(&(kind, key.clone())).filter(|(known, _)| **known == *uid).map(|(_, verdict)| *verdict)
    };
    if let Some(verdict) = known() {
        return Ok(verdict);
    }
    let replayed = lock(&tenant.state::<Replayed>().0).entry(kind).or_default().clone();
    let has_copy = |original: &Entry| tenant.copy_of(kind, &original.key).is_some_and(|copy| copy.is_copy_of(original));
    let deleted = replayed.get_or_try_init(|| tenant.cluster.remembered_deletions(kind, has_copy)).await?;
    let verdict = deleted.contains(uid) || known() == Some(true);
    if !verdict {
        tracing::warn!(tenant = %tenant.profile, ?kind, %key, "keeping what the tenant has lost, until it is pruned");
    }
    lock(&verdicts.0).insert((kind, key.clone()), (uid.into(), verdict));
    Ok(verdict)
}
