//! The PersistentVolumes of a tenant's claims come up, without what says where they really are.

use serde_json::{Value, json};
use syncer_cache::api::{ApiError, found};
use syncer_cache::{Change, Entry, Kind, Part};
use syncer_engine::{Context, Handler, Next, Outcome, Platform, mirror, mirrored_metadata};
use syncer_translate::json::Json;
use syncer_translate::{Key, Refusal, refuse};
use vc_tenancy::keys;

use crate::catalog::{BOUND_TO, CLAIM, VOLUME, claim_of};

const MUTABLE: &[&str] = &["capacity", "accessModes", "persistentVolumeReclaimPolicy", "storageClassName", "claimRef"];

pub fn handler() -> Handler {
    Handler { sources, audience, check, ..Handler::up(VOLUME, |tenant, _, key| Box::pin(reconcile(tenant, key))) }
}

fn audience(platform: &Platform, change: &Change) -> Option<Vec<String>> {
    let owners = change.states().filter_map(|volume| platform.tenant_of(claim_of(volume)?.namespace()));
    Some(owners.map(|(tenant, _)| tenant.profile.uid.clone()).collect())
}

/// An edit would be undone, and a tenant that believes in it may delete a claim whose data it means to keep.
fn check(tenant: &Context, volume: &Value) -> Result<(), Refusal> {
    let origin = volume["metadata"]["annotations"][keys::UID].text();
    let source = tenant.super_cluster.cached(VOLUME, &Key::of(volume)).filter(|source| *source.uid == *origin);
    let policy = |volume: &Value| volume["spec"]["persistentVolumeReclaimPolicy"].clone();
    if source.is_some_and(|source| policy(&source.value()) != policy(volume)) {
        refuse!("only the operator of the shared cluster can change the reclaim policy of this volume");
    }
    Ok(())
}

fn sources(tenant: &Context, _: Kind) -> Vec<Key> {
    let bound = |(_, namespace): (_, String)| {
        tenant.super_cluster.tags_starting_with(VOLUME, &BOUND_TO.key(Key::new(&namespace, "")))
    };
    tenant.super_namespaces().into_iter().flat_map(bound).map(|(_, volume)| volume).collect()
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let source = tenant.super_cluster.cached(VOLUME, key);
    let desired = source.as_ref().and_then(|source| Some(translate(source, claim_reference(tenant, source)?)));
    let own = source.filter(|_| desired.is_some());
    let edit = |image: &mut Value, desired: &Value| image.at("spec").copy_from(&desired["spec"], MUTABLE);
    let image = mirror(tenant, VOLUME, key, desired.as_ref(), edit).await?;
    match (image, desired) {
        (Some(image), Some(mut desired)) => {
            let object = image.value();
            if object["status"]["phase"] != desired["status"]["phase"] {
                tenant.cluster.set_status(VOLUME, &image, &object, desired.unset("status")).await?;
            }
        }
        (_, None) => release_finalizers(tenant, key).await?,
        _ => {}
    }
    if let Some(volume) = own {
        mark_owner(tenant, &volume).await?;
    }
    Ok(Next::Rest)
}

/// A retained volume outlasts its claim and its namespace. This is then all that shows whose data it holds.
async fn mark_owner(tenant: &Context, volume: &Entry) -> Result<(), ApiError> {
    let mut object = volume.value();
    let copy = claim_of(volume).and_then(|claim| tenant.super_cluster.cached(CLAIM, claim));
    let Some(copy) = copy.filter(|copy| object["spec"]["claimRef"]["uid"] == *copy.uid) else { return Ok(()) };
    let before = object.at("metadata").unset("annotations");
    let mut annotations = before.clone();
    annotations.set(keys::OWNER, tenant.profile.to_string());
    annotations.set(keys::CLAIM_UID, &*copy.uid);
    if annotations != before {
        tenant.super_cluster.patch(VOLUME, Part::Main, volume, ("/metadata/annotations", annotations)).await?;
    }
    Ok(())
}

/// The tenant's controller-manager holds on to a volume that looks bound, and nothing there would ever unbind it.
async fn release_finalizers(tenant: &Context, key: &Key) -> Result<(), ApiError> {
    let Some(image) = tenant.cluster.cached(VOLUME, key).filter(|image| image.deleting) else { return Ok(()) };
    let mut object = image.value();
    let finalizers = object.at("metadata").list("finalizers");
    let Some(index) = finalizers.iter().position(|name| name == "kubernetes.io/pv-protection") else { return Ok(()) };
    finalizers.remove(index);
    found(tenant.cluster.update(VOLUME, Part::Main, &object).await).map(drop)
}

/// The tenant's claim that a volume is bound to, or was before it was released.
fn claim_reference(tenant: &Context, source: &Entry) -> Option<Value> {
    let claim = claim_of(source)?;
    let (_, namespace) =
        tenant.platform.tenant_of(claim.namespace()).filter(|(owner, _)| owner.profile.uid == tenant.profile.uid)?;
    let bound_uid = source.value()["spec"]["claimRef"]["uid"].clone();
    let uid = match tenant.super_cluster.cached(CLAIM, claim).filter(|copy| bound_uid == *copy.uid) {
        Some(copy) => json!(copy.origin),
        None => tenant.cluster.cached(VOLUME, &source.key)?.value()["spec"]["claimRef"]["uid"].clone(),
    };
    Some(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": claim.name(), "uid": uid}),
    )
}

fn translate(source: &Entry, claim: Value) -> Value {
    let volume = source.value();
    let driver = volume["spec"]["csi"]["driver"].as_str().unwrap_or(keys::DOMAIN);
    let mut spec = json!({"csi": {"driver": driver, "volumeHandle": source.key.name()}});
    spec.copy_from(&volume["spec"], MUTABLE);
    spec.copy_from(&volume["spec"], &["volumeMode", "nodeAffinity"]);
    spec.set("claimRef", claim);
    json!({"metadata": mirrored_metadata(source), "spec": spec, "status": {"phase": volume["status"]["phase"]}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_and_policy_are_true_and_the_source_is_hidden() {
        let spec = json!({"capacity": {"storage": "2Gi"}, "persistentVolumeReclaimPolicy": "Retain", "nfs": {"server": "private"}});
        let volume = json!({"metadata": {"name": "v", "annotations": {"a": "private"}}, "spec": spec});
        let image = translate(
            &Entry::from_json(VOLUME, syncer_cache::Side::Super, volume.to_string().as_bytes()).unwrap(),
            json!({"name": "c"}),
        );
        assert!(!image.to_string().contains("private"));
        assert_eq!(
            (&image["spec"]["capacity"], &image["spec"]["persistentVolumeReclaimPolicy"]),
            (&spec["capacity"], &json!("Retain"))
        );
    }
}
