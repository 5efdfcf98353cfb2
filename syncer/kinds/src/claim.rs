//! PersistentVolumeClaims go down. The super cluster binds them, and the syncer repeats that in the tenant.

mod selection;

use serde_json::{Value, json};
use syncer_cache::api::{Deletion, Resource};
use syncer_cache::{Part, Side};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Pair, Problem};
use syncer_translate::grants::SNAPSHOTS;
use syncer_translate::json::{Json, is_set};
use syncer_translate::policy::quantity::Quantity;
use syncer_translate::policy::quota::{Amount, Usage};
use syncer_translate::{Key, Refusal, refuse, withheld};
use vc_tenancy::{keys, names};

use self::selection::SELECTED_NODE;
use crate::catalog::{CLAIM, STORAGE_CLASS, VOLUME, claim_of};
use crate::{classes, deletions, offers};

const SNAPSHOT_GROUP: &str = "snapshot.storage.k8s.io";
const VOLUME_SNAPSHOTS: Resource = Resource::new("snapshot.storage.k8s.io/v1", "VolumeSnapshot", "volumesnapshots");
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// The older spelling of `storageClassName`, which wins where a claim has both.
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
/// What a scheduler and the volume controllers write on a claim.
const NOTED_BY_CONTROLLERS: [&str; 4] = [
    SELECTED_NODE,
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-resizer",
];

pub fn handler() -> Handler {
    Handler {
        interests: vec![
            Interest::InTenant(Side::Tenant, CLAIM, deletions::on_original),
            Interest::InTenant(Side::Super, CLAIM, deletions::on_copy),
            Interest::InTenant(Side::Super, CLAIM, selection::on_copy),
        ],
        check,
        warnings: |tenant, claim| withheld::warnings(&tenant.profile.filter, &claim["metadata"]),
        usage: |claim| Usage::default().with(Amount::Storage, requested(claim)),
        ..Handler::down(CLAIM, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

fn requested(claim: &Value) -> Quantity {
    Quantity::of(&claim["spec"]["resources"]["requests"]["storage"])
}

fn check(tenant: &Context, claim: &Value) -> Result<(), Refusal> {
    let (spec, key) = (&claim["spec"], Key::of(claim));
    let (volume, copy) = (spec["volumeName"].text(), tenant.copy_of(CLAIM, &key));
    if copy.is_some_and(|copy| copy.origin.as_deref() == claim["metadata"]["uid"].as_str()) {
        // All that can still change is the size, and the volume's name, which the syncer itself sets.
        let bound = tenant.super_cluster.cached(VOLUME, &Key::global(volume));
        if volume.is_empty() || bound.is_none_or(|bound| claim_of(&bound) == Some(&tenant.target(CLAIM, &key))) {
            return Ok(());
        }
    }
    if !volume.is_empty() || !spec["selector"].is_null() {
        refuse!("a claim can't choose its volume, by volumeName or selector: volumes are provisioned for it");
    }
    if is_set(&spec["dataSourceRef"]["namespace"]) || is_set(&spec["volumeAttributesClassName"]) {
        refuse!("a data source in another namespace, or a volumeAttributesClassName, is not allowed");
    }
    let has_snapshots = tenant.profile.grants.crds.contains_key(SNAPSHOTS);
    for source in sources(spec) {
        let is_claim = source["kind"] == "PersistentVolumeClaim" && !is_set(&source["apiGroup"]);
        if !(is_claim || (has_snapshots && is_snapshot(source))) {
            refuse!("only another claim can be a data source, or a VolumeSnapshot where those have been granted");
        }
    }
    class_of(tenant, claim).map(drop)
}

fn sources(spec: &Value) -> impl Iterator<Item = &Value> {
    [&spec["dataSource"], &spec["dataSourceRef"]].into_iter().filter(|source| !source.is_null())
}

fn is_snapshot(source: &Value) -> bool {
    source["kind"] == "VolumeSnapshot" && source["apiGroup"] == SNAPSHOT_GROUP
}

/// A snapshot that is being kept, or that the operator took, is not the tenant's to read.
fn await_snapshot(tenant: &Context, namespace: &str, spec: &Value) -> Result<(), Problem> {
    let kind = offers::named(&tenant.platform, SNAPSHOTS).map(|offer| offer.kind);
    for source in sources(spec).filter(|source| is_snapshot(source)) {
        let key = Key::new(namespace, source["name"].text());
        let sides = kind.and_then(|kind| tenant.cluster.cached(kind, &key).zip(tenant.copy_of(kind, &key)));
        if !sides.is_some_and(|(original, copy)| copy.is_copy_of(&original)) {
            return Err(Problem::Waiting(format!("the VolumeSnapshot {}", key.name())));
        }
    }
    Ok(())
}

/// The VolumeSnapshot that a restore has made for this claim. The claim's annotation only says where to look: the proof
/// is the snapshot's, which no tenant can set.
async fn restored_from<'a>(pair: &Pair<'_>, claim: &'a Value) -> Result<Option<&'a str>, Problem> {
    let named = claim["metadata"]["annotations"][keys::RESTORED_FROM].as_str();
    let Some(name) = named.filter(|name| names::is_dns_label(name)) else { return Ok(None) };
    pair.tenant.prepared_namespace(pair.key.namespace())?;
    let snapshot =
        pair.tenant.super_cluster.api.get(&VOLUME_SNAPSHOTS, &Key::new(pair.target.namespace(), name)).await?;
    if snapshot.is_none_or(|snapshot| snapshot["metadata"]["annotations"][keys::FOR_CLAIM] != pair.key.name()) {
        refuse!(
            "no restore has made the VolumeSnapshot {name} for this claim; remove {} for an empty volume",
            keys::RESTORED_FROM
        );
    }
    Ok(Some(name))
}

/// Always a name, or the super cluster would apply a default that may not be public.
fn class_of(tenant: &Context, claim: &Value) -> Result<String, Refusal> {
    let is_offered = |name: &str| classes::is_offered(tenant, STORAGE_CLASS, name);
    let is_default = classes::default_annotation(STORAGE_CLASS);
    let named = claim["metadata"]["annotations"][BETA_CLASS].as_str().or(claim["spec"]["storageClassName"].as_str());
    let Some(name) = named else {
        let mut classes =
            tenant.super_cluster.all(STORAGE_CLASS).into_iter().filter(|class| is_offered(class.key.name()));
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

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, CLAIM, key)?;
    if let Some(uid) = pair.stale_copy().filter(|copy| !copy.deleting).and_then(|copy| copy.origin.as_deref())
        && !deletions::was_deleted(tenant, CLAIM, key, uid).await?
    {
        if pair.original.is_some() {
            refuse!("an earlier claim of this name is being kept, with its data; the operator has to prune it first");
        }
        return Ok(Next::Rest);
    }
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    deletions::note(tenant, CLAIM, key, &original, original.deleting);
    let claim = original.value();
    if pair.copy.is_none() && matches!(claim["status"]["phase"].text(), "Bound" | "Lost") {
        // An empty volume in its place would hide that the data is gone.
        tenant.cluster.set_status(CLAIM, &original, &claim, json!({"phase": "Lost"})).await?;
        refuse!("the claim was deleted in the shared cluster; delete it here too, and create it again");
    }
    if pair.copy.is_none() && original.deleting {
        return Ok(Next::Rest);
    }

    check(tenant, &claim)?;
    pair.charge(&original, &claim)?;
    let mut desired = pair.blank_copy(&claim);
    desired.copy_from(&claim, &["spec"]);
    if pair.copy.is_none() {
        await_snapshot(tenant, key.namespace(), &claim["spec"])?;
        desired.at("spec").set("storageClassName", class_of(tenant, &claim)?);
        if let Some(snapshot) = restored_from(&pair, &claim).await? {
            let source = json!({"apiGroup": SNAPSHOT_GROUP, "kind": "VolumeSnapshot", "name": snapshot});
            desired.at("spec").set("dataSource", source);
        }
    }
    let mut copy = pair.apply_with(&desired, |copy| take_size(copy, &claim)).await?.value();
    if let Some(node) = selection::for_copy(tenant, key, &claim, &copy) {
        tenant.check_budget()?;
        copy.at("metadata").at("annotations").set(SELECTED_NODE, node);
        copy = tenant.super_cluster.update(CLAIM, Part::Main, &copy).await?.value();
    }

    if copy["status"]["phase"] == "Bound" && claim["spec"]["volumeName"] != copy["spec"]["volumeName"] {
        return bind(tenant, claim, &copy).await.map(|()| Next::Rest);
    }
    let mut noted = claim.clone();
    noted.at("metadata").at("annotations").copy_from(&copy["metadata"]["annotations"], &NOTED_BY_CONTROLLERS);
    if noted["metadata"]["annotations"].strings() != claim["metadata"]["annotations"].strings() {
        // Its new version comes back here for its status.
        tenant.cluster.update(CLAIM, Part::Main, &noted).await?;
        return Ok(Next::Rest);
    }
    pair.pass_on_warnings(&claim).await;
    let mut status = copy.unset("status");
    for condition in status.each("conditions") {
        let message = condition["message"].as_str().map(|text| tenant.profile.in_tenant_names(text, key.namespace()));
        condition.set("message", message);
    }
    tenant.cluster.set_status(CLAIM, &original, &claim, status).await?;
    Ok(Next::Rest)
}

/// A claim that comes back from a snapshot may ask for less than its volume has become, and volumes don't shrink.
fn take_size(copy: &mut Value, claim: &Value) {
    let capacity = Quantity::of(&copy["status"]["capacity"]["storage"]);
    if requested(claim) > requested(copy).min(capacity) {
        copy.at("spec").copy_from(&claim["spec"], &["resources"]);
    }
}

async fn bind(tenant: &Context, mut claim: Value, copy: &Value) -> Result<(), Problem> {
    let volume = Key::global(copy["spec"]["volumeName"].text());
    tenant.reconcile(VOLUME, &volume).await?;
    if tenant.super_cluster.cached(VOLUME, &volume).is_none() {
        return Err(Problem::Stale);
    }
    claim.at("spec").copy_from(&copy["spec"], &["volumeName"]);
    if claim["metadata"]["annotations"][BETA_CLASS].is_null() {
        claim.at("spec").copy_from(&copy["spec"], &["storageClassName"]);
    }
    for annotation in [BIND_COMPLETED, BOUND_BY_CONTROLLER] {
        claim.at("metadata").at("annotations").set(annotation, "yes");
    }
    Ok(tenant.cluster.update(CLAIM, Part::Main, &claim).await.map(drop)?)
}
