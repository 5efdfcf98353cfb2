//! Secrets, ConfigMaps and Gateways come up: those that a grant shares, and those that a controller issues.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::{Value, json};
use syncer_cache::api::{Deletion, Resource};
use syncer_cache::{Change, Definition, Kind, Side, lock};
use syncer_engine::{Context, Handler, Interest, MIRRORED, Next, Outcome, Platform, Problem};
use syncer_translate::Key;
use syncer_translate::custom::status::Translation;
use syncer_translate::json::Json;
use vc_tenancy::{ReferenceFlow, SharedKind};

use super::findings::{self, kinds_of};
use super::images::{self, Wanted};
use crate::catalog::{CONFIG_MAP, CONTENT, NAMESPACE, NOT_COPIES, SECRET, SECRETS, SERVICE};
use crate::sources::{self, OTHER_CONFIG_MAP, OTHER_SECRET, Provenance};
use crate::{offers, references};

const fn job(part: &'static str, resource: Resource) -> Definition {
    Definition { part, ..Definition::of(resource) }
}

static SECRET_IMAGE: Kind = Kind(&job("SecretImage", SECRETS));
static CONFIG_MAP_IMAGE: Kind = Kind(&job("ConfigMapImage", Resource::new("v1", "ConfigMap", "configmaps")));
pub static SERVICE_IMAGE: Kind = Kind(&job("ServiceImage", Resource::new("v1", "Service", "services")));

/// The issued objects whose images the tenant was seen to delete, each with its UID. Their jobs take them out.
#[derive(Default)]
struct Discarded(Mutex<HashMap<(Kind, Key), Box<str>>>);

/// Each kind that can be issued: in a grant, in a tenant, and as a job.
fn sorts() -> [(SharedKind, Kind, Kind); 3] {
    [
        (SharedKind::Secret, SECRET, SECRET_IMAGE),
        (SharedKind::ConfigMap, CONFIG_MAP, CONFIG_MAP_IMAGE),
        (SharedKind::Service, SERVICE, SERVICE_IMAGE),
    ]
}

fn sort_of(job: Kind) -> SharedKind {
    sorts().into_iter().find(|(_, _, own)| *own == job).map_or(SharedKind::Gateway, |(sort, _, _)| sort)
}

pub fn handlers() -> [Handler; 2] {
    let mut secrets = handler(SECRET_IMAGE, SECRET);
    secrets.interests.push(Interest::InTenant(Side::Tenant, NAMESPACE, on_namespace));
    [secrets, handler(CONFIG_MAP_IMAGE, CONFIG_MAP)]
}

pub fn handler(job: Kind, kind: Kind) -> Handler {
    Handler {
        interests: vec![Interest::InTenant(Side::Tenant, kind, on_own)],
        sources: |tenant, job| images::places(tenant, sort_of(job)),
        ..Handler::of(job, |tenant, job, key| Box::pin(reconcile(tenant, job, key)))
    }
}

pub fn gateways(kind: Kind) -> Handler {
    let on_source = |platform: &Platform, change: &Change| on_source(platform, change, change.kind);
    Handler {
        tenant_filter: Some(MIRRORED),
        super_filter: Some(""),
        interests: vec![Interest::InSuperCluster(kind, on_source)],
        sources: |tenant, kind| {
            let images = tenant.cluster.all(kind).into_iter().map(|image| image.key.clone());
            images.chain(images::places(tenant, SharedKind::Gateway)).collect()
        },
        ..Handler::of(kind, |tenant, job, key| Box::pin(reconcile(tenant, job, key)))
    }
}

/// What it says of its listeners counts everyone's routes, and so changes with each.
pub fn trim_gateway(side: Side, gateway: &mut Value) {
    if side == Side::Super {
        gateway.at("status").unset("listeners");
        gateway.at("metadata").unset("resourceVersion");
    }
}

/// The handlers that have the sources watched.
pub fn watchers() -> [(SharedKind, Handler); 2] {
    // Helm's records are large, and nobody shares them.
    let secrets = "labelSelector=%21tenancy.x-k8s.io/vcname&fieldSelector=type%21%3Dhelm.sh/release.v1";
    let on_secret =
        Interest::InSuperCluster(OTHER_SECRET, |platform, change| on_source(platform, change, SECRET_IMAGE));
    let on_map =
        Interest::InSuperCluster(OTHER_CONFIG_MAP, |platform, change| on_source(platform, change, CONFIG_MAP_IMAGE));
    [
        (SharedKind::Secret, Handler { interests: vec![on_secret], ..Handler::watched(OTHER_SECRET, secrets) }),
        (SharedKind::ConfigMap, Handler { interests: vec![on_map], ..Handler::watched(OTHER_CONFIG_MAP, NOT_COPIES) }),
    ]
}

pub fn on_source(platform: &Platform, change: &Change, job: Kind) {
    change.states().take(1).for_each(|source| images::on_source(platform, sort_of(job), &source.key, job));
}

/// The copy of a custom resource has begun or ceased to have something issued.
pub fn on_issuer(tenant: &Context, key: &Key, change: &Change) {
    for (_, kind, job) in sorts() {
        for name in references::names_in(change.changed_tags(), ReferenceFlow::Up, kind) {
            [job, kind].into_iter().for_each(|it| tenant.enqueue(it, Key::new(key.namespace(), name)));
        }
    }
}

fn on_own(tenant: &Context, key: &Key, change: &Change) {
    let Some((sort, kind, job)) = sorts().into_iter().find(|(_, kind, _)| *kind == change.kind) else { return };
    if let Some(image) = change.old.as_ref().filter(|_| change.new.is_none() && !change.is_from_list)
        && let Some(Provenance::Issued(crd)) = sources::provenance_of(image)
        && tenant.profile.grants.crds.contains_key(&crd)
    {
        lock(&tenant.state::<Discarded>().0).extend(image.origin.clone().map(|uid| ((kind, key.clone()), uid)));
    }
    if change.states().any(|it| sources::provenance_of(it).is_some()) || images::is_claimed(tenant, sort, kind, key) {
        tenant.enqueue(job, key.clone());
    }
}

fn on_namespace(tenant: &Context, namespace: &Key, _: &Change) {
    let gateways = kinds_of(&tenant.platform, SharedKind::Gateway).map(|(kind, _)| (SharedKind::Gateway, kind, kind));
    for (sort, _, job) in sorts().into_iter().chain(gateways) {
        for share in tenant.profile.grants.shared(sort) {
            let key = Key::new(namespace.name(), share.to.name());
            share.leads_to(&key).then(|| tenant.enqueue(job, key));
        }
    }
}

async fn reconcile(tenant: &Context, job: Kind, key: &Key) -> Outcome {
    let sort = sort_of(job);
    let (source_kind, kind) = kinds_of(&tenant.platform, sort).ok_or(Problem::Stale)?;
    sync(tenant, sort, key, async |wanted| match wanted {
        Some(wanted) if sort == SharedKind::Gateway => write_gateway(tenant, kind, wanted).await,
        Some(wanted) => write_content(tenant, (source_kind, kind), key, wanted).await,
        None => Ok(()),
    })
    .await
}

/// Has `write` make the image what it should be, and notes how that went for the grant's status.
pub async fn sync(
    tenant: &Context,
    sort: SharedKind,
    key: &Key,
    write: impl AsyncFnOnce(Option<Wanted>) -> Result<(), Problem>,
) -> Outcome {
    let (_, kind) = kinds_of(&tenant.platform, sort).ok_or(Problem::Stale)?;
    discard_source(tenant, kind, key).await?;
    let outcome = match images::plan(tenant, sort, key).await {
        Ok(wanted) => write(wanted).await.map(|()| Next::Rest),
        Err(problem) => Err(problem),
    };
    let is_shared = tenant.profile.grants.source_of(sort, key).is_some();
    findings::note(tenant, kind, key, if is_shared { &outcome } else { &Ok(Next::Rest) });
    outcome
}

/// Some controllers leave what they have issued. Deleting it is then the tenant's to do, and frees the name.
async fn discard_source(tenant: &Context, kind: Kind, key: &Key) -> Result<(), Problem> {
    let (discarded, subject) = (tenant.state::<Discarded>(), (kind, key.clone()));
    let Some(uid) = lock(&discarded.0).get(&subject).cloned() else { return Ok(()) };
    let is_unknown = |offer: &offers::Offer| !tenant.super_cluster.is_listed(offer.kind);
    if offers::granted_to(tenant).iter().any(is_unknown) {
        return Err(Problem::Stale);
    }
    if !references::is_issued(tenant, kind, key) && tenant.prepared_namespace(key.namespace()).is_ok() {
        match tenant
            .super_cluster
            .api
            .delete(kind.resource(), &tenant.target(kind, key), &uid, Deletion::default())
            .await
        {
            Err(error) if error.is_conflict() => {}
            deleted => deleted?,
        }
    }
    lock(&discarded.0).remove(&subject);
    Ok(())
}

/// Only a digest of either side's content is cached.
async fn write_content(
    tenant: &Context,
    (source_kind, kind): (Kind, Kind),
    key: &Key,
    wanted: Wanted,
) -> Result<(), Problem> {
    let Wanted { source, metadata } = wanted;
    let image = tenant.cluster.cached(kind, key).map(|image| image.value()).unwrap_or_default();
    if image["digest"] == source.value()["digest"] && images::has_metadata(&image, &metadata) {
        return Ok(());
    }
    let live = tenant.super_cluster.api.get(source_kind.resource(), &source.key).await?;
    let live = live.filter(|live| live["metadata"]["uid"] == *source.uid).ok_or(Problem::Stale)?;
    let mut desired = json!({"metadata": metadata});
    desired.copy_from(&live, CONTENT);
    // The tenant would fill one of that type with a token of its own, or delete it.
    if live["type"] != "kubernetes.io/service-account-token" {
        desired.copy_from(&live, &["type"]);
    }
    let edit = |image: &mut Value| image.copy_from(&desired, &["digest", "data", "binaryData", "type"]);
    images::write(tenant, kind, &desired, edit).await.map(drop)
}

async fn write_gateway(tenant: &Context, kind: Kind, Wanted { source, metadata }: Wanted) -> Result<(), Problem> {
    let mut real = source.value();
    let mut desired = json!({"metadata": metadata, "spec": real.unset("spec")});
    desired.at("spec").unset("infrastructure");
    let image = images::write(tenant, kind, &desired, |image| image.copy_from(&desired, &["spec"])).await?;
    let (own, mut status) = (image.value(), real.unset("status"));
    Translation { profile: &tenant.profile, original: &own["metadata"], copy: &real["metadata"], is_current: true }
        .apply(&mut status, &own["status"]);
    Ok(tenant.cluster.set_status(kind, &image, &own, status).await.map(drop)?)
}
