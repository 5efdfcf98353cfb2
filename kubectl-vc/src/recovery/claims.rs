//! Claims that the snapshot has as bound. Each gets one line that says what it has now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use vc_tenancy::{VirtualCluster, keys};

use super::Heritage;
use super::recreation::{PATIENCE, POLL, Recreation, described};
use super::sources::{Source, Sources};
use crate::api::Explain;
use crate::output::print;
use crate::super_cluster::SuperCluster;

type Claim = PersistentVolumeClaim;

/// On a claim that was made anew: the UID of the snapshot's. It has no domain, so that it goes down to the copy.
const SUCCEEDS: &str = "vc-restored-claim";

pub async fn recover(
    cluster: &SuperCluster,
    vc: &VirtualCluster,
    heritage: &Heritage<'_>,
    recreation: &mut Recreation,
) -> anyhow::Result<()> {
    let claims = Api::<Claim>::all(recreation.tenant.clone()).list(&ListParams::default()).await;
    let mut claims = claims.explain("can't list the tenant's claims")?.items;
    // An ephemeral volume's claim goes with its pod.
    let lasts = |claim: &Claim| {
        claim.metadata.deletion_timestamp.is_none() && claim.owner_references().iter().all(|it| it.kind != "Pod")
    };
    claims.retain(|claim| volume_of(claim).is_some() && lasts(claim));
    let (sources, start) = (Sources::new(&cluster.client, heritage), Instant::now());
    let mut homes = current_homes(cluster, vc, recreation).await?;
    while claims.iter().filter_map(ResourceExt::namespace).any(|it| !homes.contains_key(&it))
        && start.elapsed() < PATIENCE
    {
        tokio::time::sleep(POLL).await;
        homes = current_homes(cluster, vc, recreation).await?;
    }
    for claim in claims {
        let outcome = match homes.get(&claim.namespace().unwrap_or_default()) {
            Some(home) => recover_one(cluster, &sources, home, &claim, recreation).await?,
            None => "stays lost, since its namespace is not synced".into(),
        };
        print(&format!("{} {outcome}", described(&claim)))?;
    }
    Ok(())
}

/// The super namespaces, without those from before the restore, which the syncer is about to delete and make anew.
async fn current_homes(
    cluster: &SuperCluster,
    vc: &VirtualCluster,
    recreation: &Recreation,
) -> anyhow::Result<BTreeMap<String, Namespace>> {
    let originals = Api::<Namespace>::all(recreation.tenant.clone()).list_metadata(&ListParams::default()).await;
    let originals = originals.explain("can't list the tenant's namespaces")?;
    let uids: BTreeSet<String> = originals.iter().filter_map(ResourceExt::uid).collect();
    let mut homes = cluster.namespaces_of(vc).await?;
    homes.retain(|_, home| {
        home.metadata.deletion_timestamp.is_none()
            && home.annotations().get(keys::UID).is_some_and(|it| uids.contains(it))
    });
    Ok(homes)
}

async fn recover_one(
    cluster: &SuperCluster,
    sources: &Sources<'_>,
    home: &Namespace,
    claim: &Claim,
    recreation: &mut Recreation,
) -> anyhow::Result<String> {
    let (copies, name) = (Api::<Claim>::namespaced(cluster.client.clone(), &home.name_any()), claim.name_any());
    let volume = volume_of(claim).unwrap_or_default();
    let copy = copies.get_opt(&name).await.explain("can't read a claim's copy")?;
    // An earlier restore may have made the claim anew, with another UID.
    let hand_over = async |copy: &Claim, uid: Option<String>| {
        let patch = Patch::Merge(json!({"metadata": {"uid": copy.uid(), "annotations": {keys::UID: uid}}}));
        copies.patch(&name, &PatchParams::default(), &patch).await.explain("can't change a claim's copy")
    };
    match &copy {
        Some(copy) if volume_of(copy) == Some(volume) => {
            hand_over(copy, claim.uid()).await?;
            return Ok(format!("still has its volume {volume}"));
        }
        Some(copy) if copy.annotations().get(SUCCEEDS) != claim.metadata.uid.as_ref() => {
            return Ok("waits, since a later claim of its name is being kept; prune that, and restore again".into());
        }
        _ => {}
    }
    let mut fresh = unbound(claim);
    if let Some(why) = recreation.refusal(&fresh).await? {
        return Ok(format!("stays lost, since it can't be made anew: {why}"));
    }
    if let Some(copy) = &copy {
        hand_over(copy, recreation.replace(&fresh).await?).await?;
        return Ok("keeps what an earlier restore gave it; for something else, delete it and restore again".into());
    }
    let source = sources.prepare(home, claim, volume).await?;
    if let Source::Snapshot(snapshot) = &source {
        fresh.annotations_mut().insert(keys::RESTORED_FROM.into(), snapshot.clone());
    }
    recreation.replace(&fresh).await?;
    Ok(match source {
        Source::Volume => {
            await_binding(&copies, &name, volume)
                .await
                .with_context(|| format!("{} does not get its volume", described(claim)))?;
            format!("is bound to its retained volume {volume} again")
        }
        Source::Snapshot(_) => "comes from the VolumeSnapshot that the backup took".into(),
        Source::Nothing(why) => format!("is new and empty: {why}"),
    })
}

fn volume_of(claim: &Claim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
}

/// As it was before any volume was found for it, and without the source that it first had.
fn unbound(claim: &Claim) -> Claim {
    let mut fresh = claim.clone();
    let of_binding = |key: &str| {
        key.starts_with("pv.kubernetes.io/") || key.ends_with("storage-provisioner") || key.ends_with("selected-node")
    };
    fresh.annotations_mut().retain(|key, _| !of_binding(key) && key != keys::RESTORED_FROM);
    fresh.annotations_mut().extend(claim.uid().map(|uid| (SUCCEEDS.into(), uid)));
    let spec = fresh.spec.get_or_insert_default();
    (spec.volume_name, spec.data_source, spec.data_source_ref) = (None, None, None);
    // A volume that is smaller than the request, as during an expansion, would not be bound.
    let capacity = claim.status.as_ref().and_then(|status| status.capacity.as_ref()?.get("storage"));
    let requests = spec.resources.get_or_insert_default().requests.get_or_insert_default();
    requests.extend(capacity.map(|size| ("storage".to_owned(), size.clone())));
    fresh
}

async fn await_binding(copies: &Api<Claim>, name: &str, volume: &str) -> anyhow::Result<()> {
    let start = Instant::now();
    loop {
        let copy = copies.get_opt(name).await.explain("can't read its copy")?;
        if let Some(bound) = copy.as_ref().and_then(volume_of) {
            ensure!(bound == volume, "it was given the new volume {bound}; {volume} is untouched");
            return Ok(());
        }
        ensure!(start.elapsed() < PATIENCE, "it is not bound in time; `kubectl vc why` may tell the cause");
        tokio::time::sleep(POLL).await;
    }
}
