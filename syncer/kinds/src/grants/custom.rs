//! Custom resources of any kind go down, and their status up. Only an outline of them is cached.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use syncer_cache::api::{ApiError, Deletion, Resource};
use syncer_cache::{Change, Entry, Kind, Part, Side, intern, lock};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Pair, Problem, note_own_write};
use syncer_translate::custom::references::{Named, translate};
use syncer_translate::custom::status::Translation;
use syncer_translate::json::{Json, fingerprint};
use syncer_translate::policy::quota::{Amount, Usage};
use syncer_translate::{Key, Refusal, refuse, withheld};
use vc_tenancy::names::short_hash;
use vc_tenancy::{COPY_FINALIZER, ReferenceFlow, keys};

use super::{shared_objects, snapshots};
use crate::catalog::{NAMESPACE, SECRET};
use crate::offers::{self, Offer, Role};
use crate::prerequisites::bring_down;
use crate::sources::{self, Provenance};
use crate::{deletions, references};

/// On a copy: the digest of the original that it was made from, and a hash of all else that went into it.
const SOURCE: &str = "tenancy.x-k8s.io/source";
/// No object has this version, so an apply with it can only create.
pub const ONLY_IF_ABSENT: &str = "1";

/// The copies that rightly differ from their originals, by a fingerprint of how they were last found to.
#[derive(Default)]
struct Settled(Mutex<HashMap<(Kind, Key), u64>>);

pub fn handler(kind: Kind) -> Option<Handler> {
    Some(Handler {
        super_filter: Some(intern(&format!("labelSelector={}%3D{}", keys::GRANTED, label(kind.resource())))?),
        interests: vec![
            Interest::InTenant(Side::Tenant, kind, deletions::on_original),
            Interest::InTenant(Side::Super, kind, deletions::on_copy),
            Interest::InTenant(Side::Super, kind, on_copy),
        ],
        without_grant: |tenant, kind, key| Box::pin(async move { without_grant(tenant, kind, key) }),
        counts_as: Some(count(kind)),
        warnings: |tenant, object| withheld::warnings(&tenant.profile.filter, &object["metadata"]),
        ..Handler::down(kind, |tenant, kind, key| Box::pin(reconcile(tenant, kind, key)))
    })
}

fn label(resource: &Resource) -> String {
    short_hash(&offers::crd_of(resource), 12)
}

pub fn count(kind: Kind) -> Amount {
    Amount::Extended(format!("count/{}", offers::crd_of(kind.resource())).into())
}

pub fn usage(kind: Kind, bytes: usize) -> Usage {
    Usage::one(count(kind)).with_bytes(bytes)
}

fn on_copy(tenant: &Context, key: &Key, change: &Change) {
    for name in references::names_in(change.changed_tags(), ReferenceFlow::Down, SECRET) {
        tenant.enqueue(SECRET, Key::new(key.namespace(), name));
    }
    shared_objects::on_issuer(tenant, key, change);
    if change.new.is_none() {
        lock(&tenant.state::<Settled>().0).remove(&(change.kind, key.clone()));
        if tenant.cluster.cached(NAMESPACE, &Key::global(key.namespace())).is_none() {
            tenant.enqueue(NAMESPACE, Key::global(key.namespace()));
        }
    }
}

/// The copy stays. It goes on counting if it is the tenant that has stopped the syncing, by changing the CRD.
fn without_grant(tenant: &Context, kind: Kind, key: &Key) -> Outcome {
    references::expect(tenant, kind, key, BTreeSet::new());
    let pair = Pair::load(tenant, kind, key)?;
    match pair.copy.as_ref().filter(|_| tenant.profile.grants.crds.contains_key(&offers::crd_of(kind.resource()))) {
        Some(copy) => pair.record_usage(usage(kind, copy.size)),
        None => pair.release(),
    }
    Ok(Next::Rest)
}

async fn reconcile(tenant: &Context, kind: Kind, key: &Key) -> Outcome {
    let offer = offers::named(&tenant.platform, &offers::crd_of(kind.resource())).ok_or(Problem::Stale)?;
    let pair = Pair::load(tenant, kind, key)?;
    let Some(mut original) = current_original(&pair, offer).await? else {
        references::expect(tenant, kind, key, BTreeSet::new());
        return Ok(Next::Rest);
    };
    if original.deleting {
        references::expect(tenant, kind, key, BTreeSet::new());
        return end(&pair, offer, &original).await;
    }
    if pair.copy.as_ref().is_some_and(|copy| copy.deleting) {
        return Err(Problem::Waiting(format!("the shared cluster to finish deleting this {kind:?}")));
    }
    if !original.mentions(COPY_FINALIZER) {
        original = set_finalizer(tenant, kind, &original, true).await?;
    }
    // Status comes up even while a change can't go down.
    let pushed = push(&pair, offer, &original).await;
    if let Some(copy) = pushed.as_ref().ok().or(pair.copy.as_ref()).filter(|copy| copy.is_copy_of(&original)) {
        pull(&pair, offer, &original, copy).await?;
    }
    pushed.map(|_| Next::Rest)
}

/// A copy whose original was lost, and not deleted, may be a database. It stays, and a namesake takes it over.
async fn current_original(pair: &Pair<'_>, offer: Offer) -> Result<Option<Arc<Entry>>, Problem> {
    if let Some(copy) = &pair.copy
        && !pair.tenant.ledger().is_charged(&(pair.kind, pair.key.clone()))
    {
        pair.record_usage(usage(pair.kind, pair.original.as_ref().map_or(copy.size, |it| it.size.min(copy.size))));
    }
    if let Some(uid) = pair.stale_copy().filter(|copy| !copy.deleting).and_then(|copy| copy.origin.as_deref())
        && !deletions::was_deleted(pair.tenant, pair.kind, pair.key, uid).await?
    {
        if offer.role == Role::Snapshot && pair.original.as_ref().is_some_and(|original| !original.deleting) {
            refuse!("an earlier snapshot of this name is being kept; the operator has to prune it first");
        }
        return Ok(pair.original.clone());
    }
    pair.current_original(Deletion::default()).await
}

async fn end(pair: &Pair<'_>, offer: Offer, original: &Arc<Entry>) -> Outcome {
    let tenant = pair.tenant;
    deletions::note(tenant, pair.kind, pair.key, original, true);
    if let Some(copy) = pair.copy.as_ref().filter(|copy| copy.is_copy_of(original)) {
        if !copy.deleting {
            tenant.super_cluster.delete(pair.kind, copy, Deletion::default()).await?;
        }
        return pull(pair, offer, original, copy).await.map(|()| Next::Rest);
    }
    if original.mentions(COPY_FINALIZER) {
        // The answer to its creation may have been lost.
        if let Some(copy) =
            tenant.super_cluster.live(pair.kind, &pair.target).await?.filter(|it| it.is_copy_of(original))
            && tenant.copy_of(NAMESPACE, &Key::global(pair.key.namespace())).is_some()
        {
            tenant.super_cluster.delete(pair.kind, &copy, Deletion::default()).await?;
            return Err(Problem::Waiting("its copy to go".into()));
        }
        set_finalizer(tenant, pair.kind, original, false).await?;
    }
    Ok(Next::Rest)
}

async fn set_finalizer(
    tenant: &Context,
    kind: Kind,
    original: &Entry,
    is_wanted: bool,
) -> Result<Arc<Entry>, ApiError> {
    let mut finalizers = original.value()["metadata"]["finalizers"].items().to_vec();
    finalizers.retain(|finalizer| finalizer != COPY_FINALIZER);
    finalizers.extend(is_wanted.then(|| COPY_FINALIZER.into()));
    tenant.cluster.patch(kind, Part::Main, original, ("/metadata/finalizers", finalizers.into())).await
}

fn metadata_down(tenant: &Context, kind: Kind, original: &Value) -> Value {
    let mut metadata = tenant.profile.metadata_down(&tenant.target(kind, &Key::of(original)), &original["metadata"]);
    let labels = metadata.at("labels");
    labels.copy_from(&Value::Null, &[keys::VC_NAME, keys::VC_NAMESPACE]);
    labels.set(keys::GRANTED, label(kind.resource()));
    metadata
}

/// The copy of a whole object, and what that names.
pub fn copy_of(tenant: &Context, kind: Kind, mut object: Value) -> Result<(Value, BTreeSet<Named>), Refusal> {
    let (key, mut metadata) = (Key::of(&object), metadata_down(tenant, kind, &object));
    let references = tenant.profile.grants.crds.get(&offers::crd_of(kind.resource())).map_or(&[][..], Vec::as_slice);
    object.unset("status");
    let named = translate(references, &mut object, (key.namespace(), metadata["namespace"].text()))?;
    if object["metadata"]["name"] != key.name() {
        refuse!("its name also names a Secret or ConfigMap, and is one that the shared cluster keeps for itself");
    }
    metadata.at("annotations").set(references::ANNOTATION, (!named.is_empty()).then(|| json!(named).to_string()));
    object.set("metadata", metadata);
    Ok((object, named))
}

async fn push(pair: &Pair<'_>, offer: Offer, original: &Arc<Entry>) -> Result<Arc<Entry>, Problem> {
    let (tenant, kind, outline) = (pair.tenant, pair.kind, original.value());
    let metadata = metadata_down(tenant, kind, &outline);
    let references = tenant.profile.grants.crds.get(&offers::crd_of(kind.resource()));
    let source = format!("{} {}", outline["digest"].text(), short_hash(&format!("{metadata} {references:?}"), 12));
    // `None` if it is just like its original.
    let difference = |copy: &Entry| {
        let copy = copy.value();
        let has =
            |section: &str| metadata[section].strings().iter().all(|(key, it)| copy["metadata"][section][key] == **it);
        let state = (copy["metadata"]["annotations"][SOURCE] == source, has("labels") && has("annotations"));
        (state != (true, true) || copy["digest"] != outline["digest"])
            .then(|| fingerprint(&(&source, state, &copy["digest"])))
    };
    let (settled, subject) = (tenant.state::<Settled>(), (kind, pair.key.clone()));
    pair.charge_usage(usage(kind, original.size))?;
    if let Some(copy) = &pair.copy
        && difference(copy).is_none_or(|difference| lock(&settled.0).get(&subject) == Some(&difference))
    {
        return Ok(copy.clone());
    }

    tenant.prepared_namespace(pair.key.namespace())?;
    tenant.check_budget()?;
    let live = tenant.cluster.api.get(kind.resource(), pair.key).await?;
    let live = live.filter(|live| live["metadata"]["resourceVersion"].text().parse() == Ok(original.version));
    let (mut desired, named) = copy_of(tenant, kind, live.ok_or(Problem::Stale)?)?;
    desired.at("metadata").at("annotations").set(SOURCE, source.as_str());
    if offer.role == Role::Snapshot {
        snapshots::prepare(pair, &mut desired).await?;
    }
    // If only the grant has changed, the controller has had these names all along.
    let is_known_spec = pair.copy.as_ref().is_some_and(|copy| has_spec(&copy.value(), &outline));
    prepare_references(pair, named, is_known_spec).await?;
    let written = apply(pair, original, desired).await?;
    note_own_write(Side::Super, &written);
    references::expect(tenant, kind, pair.key, BTreeSet::new());
    match difference(&written) {
        Some(difference) => lock(&settled.0).insert(subject, difference),
        None => lock(&settled.0).remove(&subject),
    };
    pair.pass_on_warnings(&outline).await;
    Ok(written)
}

/// By server-side apply, so that what a controller adds to the spec stays.
async fn apply(pair: &Pair<'_>, original: &Entry, mut desired: Value) -> Result<Arc<Entry>, Problem> {
    let (cluster, mut copy) = (&pair.tenant.super_cluster, pair.copy.clone());
    if copy.is_none() {
        desired.at("metadata").set("resourceVersion", ONLY_IF_ABSENT);
        match cluster.apply(pair.kind, &desired).await {
            Err(error) if error.is_conflict() => desired.at("metadata").unset("resourceVersion"),
            created => return Ok(created?),
        };
        copy = Some(cluster.live(pair.kind, &pair.target).await?.ok_or(Problem::Stale)?)
            .filter(|it| it.is_copy_of(original));
    }
    let copy = copy.ok_or_else(|| pair.name_is_taken())?;
    desired.at("metadata").set("uid", &*copy.uid);
    match cluster.apply(pair.kind, &desired).await {
        Err(error) if error.to_string().contains("invalid group/version") => {
            renew_managed_fields(pair, &copy).await?;
            Ok(cluster.apply(pair.kind, &desired).await?)
        }
        applied => Ok(applied?),
    }
}

/// An apiserver can't apply to an object that was once written in a version which its CRD has dropped since.
async fn renew_managed_fields(pair: &Pair<'_>, copy: &Entry) -> Result<(), Problem> {
    let (cluster, resource) = (&pair.tenant.super_cluster, pair.kind.resource());
    let mut metadata = cluster.api.get(resource, &copy.key).await?.ok_or(Problem::Stale)?.unset("metadata");
    metadata.each("managedFields").for_each(|entry| entry.set("apiVersion", resource.api_version));
    let renewed = ("/metadata/managedFields", metadata.unset("managedFields"));
    Ok(cluster.patch(pair.kind, Part::Main, copy, renewed).await.map(drop)?)
}

async fn prepare_references(pair: &Pair<'_>, named: BTreeSet<Named>, is_known_spec: bool) -> Result<(), Problem> {
    let tenant = pair.tenant;
    let is_new = |named: &&Named| pair.copy.as_ref().is_none_or(|copy| !references::is_named_by(copy, named));
    let new: Vec<Named> = named.iter().filter(is_new).cloned().collect();
    references::expect(tenant, pair.kind, pair.key, named);
    for Named(flow, kind, name) in new {
        let (kind, key) = (references::kind_of(kind), Key::new(pair.key.namespace(), &name));
        match flow {
            ReferenceFlow::Down => bring_down(tenant, kind, &key).await?,
            ReferenceFlow::Up if is_known_spec => {}
            ReferenceFlow::Up => check_is_free(tenant, kind, &key).await?,
        }
    }
    Ok(())
}

/// A controller is about to write under this name, and whatever has it will come up.
async fn check_is_free(tenant: &Context, kind: Kind, key: &Key) -> Result<(), Problem> {
    let (own, name) = (tenant.cluster.cached(kind, key), key.name());
    if own.as_ref().is_some_and(|own| !matches!(sources::provenance_of(own), Some(Provenance::Issued(_)))) {
        refuse!("the {kind:?} {name} is this cluster's own, and would be overwritten; delete it, or name another");
    }
    let Some(real) = tenant.super_cluster.live(kind, &tenant.target(kind, key)).await? else { return Ok(()) };
    let is_ours = |image: Arc<Entry>| image.is_copy_of(&real) || real.is_copy_of(&image);
    if references::is_issued(tenant, kind, key) || own.is_some_and(is_ours) {
        return Ok(());
    }
    if real.deleting || tenant.copy_of(kind, key).is_some() {
        return Err(Problem::Waiting(format!("an earlier {kind:?} {name} to go")));
    }
    refuse!("the name of the {kind:?} {name} is taken in the shared cluster; name another")
}

/// Takes the outline of each.
fn has_spec(copy: &Value, original: &Value) -> bool {
    copy["metadata"]["annotations"][SOURCE].text().starts_with(original["digest"].text())
}

async fn pull(pair: &Pair<'_>, offer: Offer, original: &Arc<Entry>, copy: &Entry) -> Result<(), Problem> {
    let (tenant, own, mut real) = (pair.tenant, original.value(), copy.value());
    let mut status = real.unset("status");
    let is_current = has_spec(&real, &own);
    Translation { profile: &tenant.profile, original: &own["metadata"], copy: &real["metadata"], is_current }
        .apply(&mut status, &own["status"]);
    let wanted = fingerprint(&status);
    if status != own["status"] && !original.results_from(Part::Status, wanted) {
        let part = if offer.has_status_subresource { Part::Status } else { Part::Main };
        let written = tenant.cluster.patch(pair.kind, part, original, ("/status", status)).await?;
        written.note_written(Part::Status, wanted);
        note_own_write(Side::Tenant, &written);
    }
    Ok(())
}
