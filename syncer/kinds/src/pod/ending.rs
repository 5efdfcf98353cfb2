//! A pod that ends on one side ends on the other.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{status, translate};
use crate::api::Deletion;
use crate::cache::Entry;
use crate::engine::{Pair, Problem};
use crate::kinds::{Kind, network};

type Pod<'a> = (&'a Arc<Entry>, &'a Value);

fn grace(pod: &Value) -> Option<i64> {
    pod["metadata"]["deletionGracePeriodSeconds"].as_i64()
}

/// One of the two is being deleted. The other follows, and so does a grace period that gets shorter.
pub async fn propagate(pair: &Pair<'_>, (original, pod): Pod<'_>, (copy, copied): Pod<'_>) -> Result<(), Problem> {
    let longest = pair.tenant.profile.policy.max_grace_period_seconds.into();
    match (grace(pod).map(|seconds| seconds.clamp(0, longest)), grace(copied)) {
        (Some(wanted), current) if current.is_none_or(|current| wanted < current) => {
            pair.tenant.shared.cluster.delete(Kind::Pod, copy, Deletion::after(wanted)).await?;
        }
        // At least a second, so that the pod is still there to be told how it ended.
        (None, Some(seconds)) if !super::has_ended(pod) && super::node_of(original).is_some() => {
            pair.tenant.cluster.delete(Kind::Pod, original, Deletion::after(seconds.max(1))).await?;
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
        && let Some(live) =
            tenant.shared.cluster.live(Kind::Pod, &pair.target).await?.filter(|live| live.is_copy_of(original))
    {
        let isolation_labels = network::isolation_labels(tenant, pair.key.namespace(), pod);
        let desired = json!({"metadata": translate::metadata(&tenant.profile, &pair.target, pod, &isolation_labels)});
        if let Some(write) = pair.plan(&live, &desired, |_| {})? {
            pair.execute(write).await?;
        }
        crate::lock(&tenant.notes.farewells).remove(pair.key);
        return Err(Problem::Stale);
    }
    tenant.ledger().release(Kind::Pod, pair.key);
    if !super::has_ended(pod) {
        let last = last.map(Entry::value).filter(|_| super::node_of(original).is_some());
        let known = last.map_or_else(|| pod["status"].clone(), |last| status::translate(&tenant.profile, pod, &last));
        tenant.cluster.set_status(Kind::Pod, original, pod, status::ended(known, original.deleting)).await?;
    }
    finish(pair, original, pod).await
}

/// Does what a kubelet does once a pod's containers have gone.
pub async fn finish(pair: &Pair<'_>, original: &Entry, pod: &Value) -> Result<(), Problem> {
    if grace(pod) != Some(0) {
        pair.tenant.cluster.delete(Kind::Pod, original, Deletion::after(0)).await?;
    }
    Ok(())
}
