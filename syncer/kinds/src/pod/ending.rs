//! A pod that ends on one side ends on the other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use syncer_cache::api::Deletion;
use syncer_cache::clock::{self, timestamp};
use syncer_cache::{Change, Entry, lock};
use syncer_engine::{Context, Pair, Problem};
use syncer_translate::Key;
use syncer_translate::pod::{has_ended, metadata, status};

use crate::catalog::{POD, node_of};
use crate::network;

type Pod<'a> = (&'a Arc<Entry>, &'a Value);

/// The last state of each deleted copy whose original has yet to be told.
#[derive(Default)]
struct DeletedCopies(Mutex<HashMap<Key, Arc<Entry>>>);

pub fn on_copy(tenant: &Context, key: &Key, change: &Change) {
    let has_original = |copy: &&Arc<Entry>| tenant.cluster.cached(POD, key).is_some_and(|pod| copy.is_copy_of(&pod));
    if let Some(copy) = change.departed().filter(has_original) {
        lock(&tenant.state::<DeletedCopies>().0).insert(key.clone(), copy.clone());
    }
}

/// That of the original's copy, if it was seen to be deleted.
pub fn last_state(pair: &Pair<'_>) -> Option<Arc<Entry>> {
    let state = pair.tenant.state::<DeletedCopies>();
    let mut copies = lock(&state.0);
    let last = copies.remove(pair.key).filter(|last| pair.original.as_ref().is_some_and(|it| last.is_copy_of(it)))?;
    copies.insert(pair.key.clone(), last.clone());
    Some(last)
}

fn grace(pod: &Value) -> Option<i64> {
    pod["metadata"]["deletionGracePeriodSeconds"].as_i64()
}

/// One of the two is being deleted. The other follows, and so does a grace period that gets shorter.
pub async fn propagate(pair: &Pair<'_>, (original, pod): Pod<'_>, (copy, copied): Pod<'_>) -> Result<(), Problem> {
    let longest = pair.tenant.profile.policy.max_grace_period_seconds.into();
    // Never by force while the original is there, so that the kubelet can still tell how the containers ended.
    match (grace(pod).map(|seconds| seconds.min(longest).max(1)), grace(copied)) {
        (Some(wanted), current) if current.is_none_or(|current| wanted < current) => {
            // Each shorter period has the super cluster store the whole pod again.
            if current.is_some() {
                pair.tenant.check_budget()?;
                pair.tenant.spend(copy.size);
            }
            pair.tenant.super_cluster.delete(POD, copy, Deletion::after(wanted)).await?;
        }
        // At least a second, so that the pod is still there to be told how it ended.
        (None, Some(seconds)) if !has_ended(pod) && node_of(original).is_some() => {
            pair.tenant.cluster.delete(POD, original, Deletion::after(seconds.max(1))).await?;
            return Err(Problem::Stale);
        }
        _ => {}
    }
    Ok(())
}

/// The copy is gone. `last` is its final state, if the syncer was there to see it.
pub async fn without_copy(
    pair: &Pair<'_>,
    original: &Arc<Entry>,
    pod: &Value,
    last: Option<&Entry>,
) -> Result<(), Problem> {
    let tenant = pair.tenant;
    // The watch may be behind, or the copy may only have lost its labels.
    if last.is_none_or(|last| !last.deleting)
        && let Some(live) = tenant.super_cluster.live(POD, &pair.target).await?.filter(|live| live.is_copy_of(original))
    {
        let isolation_labels = network::isolation_labels(tenant, pair.key.namespace(), pod);
        let desired = json!({"metadata": metadata(&tenant.profile, &pair.target, pod, &isolation_labels)});
        if let Some(write) = pair.plan(&live, &desired, |_| {})? {
            pair.execute(write).await?;
        }
        lock(&tenant.state::<DeletedCopies>().0).remove(pair.key);
        return Err(Problem::Stale);
    }
    pair.release();
    if !has_ended(pod) {
        let last = last.map(Entry::value).filter(|_| node_of(original).is_some());
        // Its whole deletion passed between two jobs. An evicted pod is terminating by the time that it has ended.
        if !original.deleting && last.as_ref().is_some_and(has_ended) {
            tenant.cluster.delete(POD, original, Deletion::after(1)).await?;
            return Err(Problem::Stale);
        }
        let known = last.map_or_else(|| pod["status"].clone(), |last| status::translate(&tenant.profile, pod, &last));
        tenant
            .cluster
            .set_status(POD, original, pod, status::ended(known, original.deleting, &timestamp(clock::now())))
            .await?;
    }
    finish(pair, original, pod).await
}

/// Does what a kubelet does once a pod's containers have gone.
pub async fn finish(pair: &Pair<'_>, original: &Entry, pod: &Value) -> Result<(), Problem> {
    if grace(pod) != Some(0) {
        pair.tenant.cluster.delete(POD, original, Deletion::after(0)).await?;
    }
    Ok(())
}
