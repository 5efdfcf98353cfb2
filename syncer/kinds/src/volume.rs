//! The PersistentVolumes of a tenant's claims come up, without what says where they really are.

use serde_json::{Value, json};

use super::{Handler, Kind};
use crate::api::{Fields, Key, Resource};
use crate::cache::{Entry, Part, Side, Tag, field};
use crate::engine::routing::claim_of;
use crate::engine::{Next, Outcome, mirror, mirrored_metadata};
use crate::json::Json;
use crate::policy::{Refusal, refuse};
use crate::tenant::Tenant;

const MUTABLE: &[&str] = &["capacity", "accessModes", "persistentVolumeReclaimPolicy", "storageClassName", "claimRef"];

pub static HANDLER: Handler = Handler {
    tags,
    sources,
    check,
    ..Handler::up(Resource::new("v1", "PersistentVolume", "persistentvolumes"), |tenant, key| {
        Box::pin(reconcile(tenant, key))
    })
};

fn tags(side: Side, _: &str, fields: &Fields<'_>) -> Vec<Tag> {
    let spec: Value = field(fields, "spec").filter(|_| side == Side::Super).unwrap_or_default();
    let claim = &spec["claimRef"];
    claim["name"].as_str().map(|name| Tag::BoundTo(Key::new(claim["namespace"].text(), name))).into_iter().collect()
}

/// An edit would be undone, and a tenant that believes in it may delete a claim whose data it means to keep.
fn check(tenant: &Tenant, volume: &Value) -> Result<(), Refusal> {
    let origin = volume["metadata"]["annotations"][vc_tenancy::keys::UID].text();
    let source = tenant.shared.cluster.cached(Kind::Volume, &Key::of(volume)).filter(|source| *source.uid == *origin);
    let policy = |volume: &Value| volume["spec"]["persistentVolumeReclaimPolicy"].clone();
    if source.is_some_and(|source| policy(&source.value()) != policy(volume)) {
        refuse!("only the operator of the shared cluster can change the reclaim policy of this volume");
    }
    Ok(())
}

fn sources(tenant: &Tenant) -> Vec<Key> {
    let claims = tenant.cluster.all(Kind::Claim).into_iter().map(|claim| claim.value());
    claims.filter_map(|claim| claim["spec"]["volumeName"].as_str().map(Key::global)).collect()
}

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let source = tenant.shared.cluster.cached(Kind::Volume, key);
    let desired = source.and_then(|source| Some(translate(&source, claim_reference(tenant, &source)?)));
    let edit = |image: &mut Value, desired: &Value| image.at("spec").copy_from(&desired["spec"], MUTABLE);
    let image = mirror(tenant, Kind::Volume, key, desired.as_ref(), edit).await?;
    match (image, desired) {
        (Some(image), Some(mut desired)) => {
            let object = image.value();
            if object["status"]["phase"] != desired["status"]["phase"] {
                tenant.cluster.set_status(Kind::Volume, &image, &object, desired.unset("status")).await?;
            }
        }
        (_, None) => release_finalizers(tenant, key).await?,
        _ => {}
    }
    Ok(Next::Rest)
}

/// The tenant's controller-manager holds on to a volume that looks bound, and nothing there would ever unbind it.
async fn release_finalizers(tenant: &Tenant, key: &Key) -> Result<(), crate::api::ApiError> {
    let Some(image) = tenant.cluster.cached(Kind::Volume, key).filter(|image| image.deleting) else { return Ok(()) };
    let mut object = image.value();
    let finalizers = object.at("metadata").list("finalizers");
    let Some(index) = finalizers.iter().position(|name| name == "kubernetes.io/pv-protection") else { return Ok(()) };
    finalizers.remove(index);
    crate::api::found(tenant.cluster.update(Kind::Volume, Part::Main, &object).await).map(drop)
}

/// The tenant's claim that a volume is bound to, or was before it was released.
fn claim_reference(tenant: &Tenant, source: &Entry) -> Option<Value> {
    let claim = claim_of(source)?;
    let (_, namespace) =
        tenant.shared.tenant_of(claim.namespace()).filter(|(owner, _)| owner.profile.uid == tenant.profile.uid)?;
    let bound_uid = source.value()["spec"]["claimRef"]["uid"].clone();
    let uid = match tenant.shared.cluster.cached(Kind::Claim, claim).filter(|copy| bound_uid == *copy.uid) {
        Some(copy) => json!(copy.origin),
        None => tenant.cluster.cached(Kind::Volume, &source.key)?.value()["spec"]["claimRef"]["uid"].clone(),
    };
    Some(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": claim.name(), "uid": uid}),
    )
}

fn translate(source: &Entry, claim: Value) -> Value {
    let volume = source.value();
    let driver = volume["spec"]["csi"]["driver"].as_str().unwrap_or(vc_tenancy::keys::DOMAIN);
    let mut spec = json!({"csi": {"driver": driver, "volumeHandle": source.key.name()}});
    spec.copy_from(&volume["spec"], MUTABLE);
    spec.copy_from(&volume["spec"], &["volumeMode", "nodeAffinity"]);
    spec.set("claimRef", claim);
    json!({"metadata": mirrored_metadata(source), "spec": spec, "status": {"phase": volume["status"]["phase"]}})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::entry;

    #[test]
    fn capacity_and_policy_are_true_and_the_source_is_hidden() {
        let spec = json!({"capacity": {"storage": "2Gi"}, "persistentVolumeReclaimPolicy": "Retain", "nfs": {"server": "private"}});
        let volume = json!({"metadata": {"name": "v", "annotations": {"a": "private"}}, "spec": spec});
        let image = translate(&entry(Kind::Volume, &volume), json!({"name": "c"}));
        assert!(!image.to_string().contains("private"));
        assert_eq!(
            (&image["spec"]["capacity"], &image["spec"]["persistentVolumeReclaimPolicy"]),
            (&spec["capacity"], &json!("Retain"))
        );
    }
}
