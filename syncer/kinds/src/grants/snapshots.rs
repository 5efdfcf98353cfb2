//! What VolumeSnapshots need beyond copying: a source within the tenant, and a class that is granted.

use serde_json::Value;
use syncer_cache::Part;
use syncer_engine::{Context, Pair, Problem};
use syncer_translate::grants::SNAPSHOT_CLASSES;
use syncer_translate::json::{Json, is_set};
use syncer_translate::{Key, Refusal, refuse};
use vc_tenancy::SharedKind;

use crate::catalog::{CLAIM, STORAGE_CLASS};
use crate::prerequisites::bring_down;
use crate::{classes, offers};

const CLASS: &str = "volumeSnapshotClassName";

fn claim_of(namespace: &str, spec: &Value) -> Key {
    Key::new(namespace, spec["source"]["persistentVolumeClaimName"].text())
}

/// Returns the class. Without one, the super cluster would apply a default that may not be granted.
pub fn check(tenant: &Context, namespace: &str, spec: &Value) -> Result<String, Refusal> {
    if is_set(&spec["source"]["volumeSnapshotContentName"]) {
        refuse!("a snapshot can't choose its content: it is taken of a claim in its namespace");
    }
    let grants = &tenant.profile.grants;
    if let Some(class) = spec[CLASS].as_str() {
        if grants.source_of(SharedKind::VolumeSnapshotClass, &Key::global(class)).is_none() {
            refuse!("the VolumeSnapshotClass {class:?} has not been granted to this cluster");
        }
        return Ok(class.to_owned());
    }
    let kind = offers::named(&tenant.platform, SNAPSHOT_CLASSES).map(|offer| offer.kind);
    let granted = grants.shared(SharedKind::VolumeSnapshotClass);
    let mut candidates: Vec<Value> =
        granted.filter_map(|it| Some(tenant.super_cluster.cached(kind?, &it.from)?.value())).collect();
    if let Some(driver) = driver_of(tenant, &claim_of(namespace, spec)).filter(|_| candidates.len() > 1) {
        candidates.retain(|class| class["driver"] == driver);
    }
    if let Some(kind) = kind.filter(|_| candidates.len() > 1) {
        candidates.retain(|class| class["metadata"]["annotations"][classes::default_annotation(kind)] == "true");
    }
    match &candidates[..] {
        [class] => Ok(class["metadata"]["name"].text().to_owned()),
        _ => refuse!("the snapshot names no {CLASS}, and this cluster has no default for its claim"),
    }
}

fn driver_of(tenant: &Context, claim: &Key) -> Option<Value> {
    let class = Key::global(tenant.copy_of(CLAIM, claim)?.value()["spec"]["storageClassName"].text());
    Some(tenant.super_cluster.cached(STORAGE_CLASS, &class)?.value().unset("provisioner"))
}

pub async fn prepare(pair: &Pair<'_>, desired: &mut Value) -> Result<(), Problem> {
    let (tenant, namespace) = (pair.tenant, pair.key.namespace());
    if pair.copy.is_some() {
        // It has been taken, and its claim may have gone since.
        let copy = tenant.super_cluster.api.get(pair.kind.resource(), &pair.target).await?;
        desired.copy_from(&copy.ok_or(Problem::Stale)?, &["spec"]);
        return Ok(());
    }
    if let Some(original) = &pair.original
        && let mut status @ Value::Object(_) = original.value().unset("status")
    {
        // Today's data under its name would hide that the earlier data is gone.
        if status["readyToUse"] == true {
            status.set("readyToUse", false);
            tenant.cluster.patch(pair.kind, Part::Status, original, ("/status", status)).await?;
        }
        refuse!("the snapshot was deleted in the shared cluster; delete it here too");
    }
    let (class, claim) = (check(tenant, namespace, &desired["spec"])?, claim_of(namespace, &desired["spec"]));
    if tenant.cluster.cached(CLAIM, &claim).is_none() {
        return Err(Problem::Waiting(format!("the claim {}", claim.name())));
    }
    bring_down(tenant, CLAIM, &claim).await?;
    desired.at("spec").set(CLASS, class);
    Ok(())
}
