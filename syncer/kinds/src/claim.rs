//! PersistentVolumeClaims go down. The super cluster binds them, and the syncer repeats that in the tenant.

use serde_json::{Value, json};

use super::{Handler, Kind, classes};
use crate::api::{Deletion, Key, Resource};
use crate::cache::{Change, Part, Side};
use crate::engine::routing::claim_of;
use crate::engine::{Next, Outcome, Pair, Problem};
use crate::json::{Json, is_set};
use crate::policy::quantity::Quantity;
use crate::policy::quota::{Amount, Usage};
use crate::policy::{Refusal, refuse};
use crate::tenant::Tenant;

const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

pub static HANDLER: Handler = Handler {
    wake,
    check,
    usage: |claim| {
        Usage::default().with(Amount::Storage, Quantity::of(&claim["spec"]["resources"]["requests"]["storage"]))
    },
    ..Handler::down(Resource::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims"), |tenant, key| {
        Box::pin(reconcile(tenant, key))
    })
};

/// A namespace that is kept for its claims goes with the last of them.
fn wake(tenant: &Tenant, key: &Key, change: &Change) {
    if change.side == Side::Super && change.new.is_none() {
        tenant.enqueue(Kind::Namespace, Key::global(key.namespace()));
    }
}

fn check(tenant: &Tenant, claim: &Value) -> Result<(), Refusal> {
    let (spec, key) = (&claim["spec"], Key::of(claim));
    let (volume, copy) = (spec["volumeName"].text(), tenant.copy_of(Kind::Claim, &key));
    if copy.is_some_and(|copy| copy.origin.as_deref() == claim["metadata"]["uid"].as_str()) {
        // All that can still change is the size, and the volume's name, which the syncer itself sets.
        let bound = tenant.shared.cluster.cached(Kind::Volume, &Key::global(volume));
        if volume.is_empty() || bound.is_none_or(|bound| claim_of(&bound) == Some(&tenant.target(Kind::Claim, &key))) {
            return Ok(());
        }
    }
    if !volume.is_empty() || !spec["selector"].is_null() {
        refuse!("a claim can't choose its volume, by volumeName or selector: volumes are provisioned for it");
    }
    if is_set(&spec["dataSourceRef"]["namespace"]) || is_set(&spec["volumeAttributesClassName"]) {
        refuse!("a data source in another namespace, or a volumeAttributesClassName, is not allowed");
    }
    if ["dataSource", "dataSourceRef"].iter().any(|source| {
        !spec[*source].is_null()
            && (spec[*source]["kind"] != "PersistentVolumeClaim" || is_set(&spec[*source]["apiGroup"]))
    }) {
        refuse!("only another claim can be a data source");
    }
    class_of(tenant, spec).map(drop)
}

/// Always a name, or the super cluster would apply a default that may not be public.
fn class_of(tenant: &Tenant, spec: &Value) -> Result<String, Refusal> {
    let is_offered = |name: &str| classes::is_offered(tenant, Kind::StorageClass, name);
    let is_default = classes::default_annotation(Kind::StorageClass);
    let Some(name) = spec["storageClassName"].as_str() else {
        let mut classes =
            tenant.shared.cluster.all(Kind::StorageClass).into_iter().filter(|class| is_offered(class.key.name()));
        let default = classes.find(|class| class.value()["metadata"]["annotations"][&is_default] == "true");
        let Some(default) = default else {
            refuse!("the claim names no StorageClass, and this cluster has no default")
        };
        return Ok(default.key.name().to_owned());
    };
    if !is_offered(name) {
        refuse!("the StorageClass {name:?} is not offered to this cluster");
    }
    Ok(name.to_owned())
}

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, Kind::Claim, key);
    if pair.stale_copy().is_some_and(|copy| !copy.deleting && pair.predates_restore(copy)) {
        if pair.original.is_some() {
            refuse!("a claim of this name from before the restore is being kept; the operator has to prune it first");
        }
        return Ok(Next::Rest);
    }
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let claim = original.value();
    if pair.copy.is_none() && matches!(claim["status"]["phase"].text(), "Bound" | "Lost") {
        // An empty volume in its place would hide that the data is gone.
        tenant.cluster.set_status(Kind::Claim, &original, &claim, json!({"phase": "Lost"})).await?;
        refuse!("the claim was deleted in the shared cluster; delete it here too, and create it again");
    }
    if pair.copy.is_none() && original.deleting {
        return Ok(Next::Rest);
    }

    check(tenant, &claim)?;
    pair.charge(&original, &claim)?;
    let mut desired = pair.blank_copy(&claim);
    pair.stamp(&mut desired);
    desired.copy_from(&claim, &["spec"]);
    if pair.copy.is_none() {
        desired.at("spec").set("storageClassName", class_of(tenant, &claim["spec"])?);
    }
    let mut copy =
        pair.apply_with(&desired, |copy| copy.at("spec").copy_from(&claim["spec"], &["resources"])).await?.value();

    if copy["status"]["phase"] == "Bound" && claim["spec"]["volumeName"] != copy["spec"]["volumeName"] {
        return bind(tenant, claim, &copy).await.map(|()| Next::Rest);
    }
    let mut status = copy.unset("status");
    for condition in status.each("conditions") {
        let message = condition["message"].as_str().map(|text| tenant.profile.in_tenant_names(text, key.namespace()));
        condition.set("message", message);
    }
    tenant.cluster.set_status(Kind::Claim, &original, &claim, status).await?;
    Ok(Next::Rest)
}

async fn bind(tenant: &Tenant, mut claim: Value, copy: &Value) -> Result<(), Problem> {
    let volume = Key::global(copy["spec"]["volumeName"].text());
    (Kind::Volume.handler().reconcile)(tenant, &volume).await?;
    if tenant.shared.cluster.cached(Kind::Volume, &volume).is_none() {
        return Err(Problem::Stale);
    }
    claim.at("spec").copy_from(&copy["spec"], &["volumeName", "storageClassName"]);
    for annotation in [BIND_COMPLETED, BOUND_BY_CONTROLLER] {
        claim.at("metadata").at("annotations").set(annotation, "yes");
    }
    Ok(tenant.cluster.update(Kind::Claim, Part::Main, &claim).await.map(drop)?)
}
