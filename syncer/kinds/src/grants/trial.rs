//! Tries an object of a granted kind in the super cluster, so that its refusal shows at `kubectl apply`.

use std::time::Duration;

use serde_json::Value;
use syncer_cache::api::Resource;
use syncer_engine::{Context, Problem};
use syncer_translate::custom::references::Named;
use syncer_translate::json::Json;
use syncer_translate::{Key, devices};
use tokio::time::{Instant, sleep};
use vc_tenancy::{COPY_FINALIZER, ReferenceFlow, SharedKind, keys};

use super::custom;
use super::{routes, snapshots};
use crate::catalog::RESOURCE_CLAIM;
use crate::offers::{self, Offer, Role};
use crate::references;

const CLAIM_TEMPLATES: Resource =
    Resource::new("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates");
/// A chart's objects follow their new namespace at once.
const NAMESPACE_PATIENCE: Duration = Duration::from_secs(3);
const NAMESPACE_POLL: Duration = Duration::from_millis(50);

/// Those that the webhook is to be called for.
pub fn reviewed_kinds(tenant: &Context) -> Vec<Resource> {
    let offers = offers::granted_to(tenant).into_iter().filter(|it| it.role.holds_data() || it.role == Role::Route);
    let has_devices = tenant.profile.grants.shares_any(SharedKind::DeviceClass);
    let devices = [*RESOURCE_CLAIM.resource(), CLAIM_TEMPLATES].into_iter().filter(|_| has_devices);
    offers.map(|offer| *offer.kind.resource()).chain(devices).collect()
}

/// Judges an object that is of no built-in kind that goes down. Returns it if it is to be changed.
pub async fn admit(tenant: &Context, request: &Value, object: &Value) -> Result<Option<Value>, Problem> {
    let (resource, old) = (&request["resource"], &request["oldObject"]);
    if resource["resource"] == CLAIM_TEMPLATES.plural && resource["group"] == CLAIM_TEMPLATES.group() {
        devices::check(&tenant.profile, &object["spec"]["spec"])?;
        return Ok(None);
    }
    let crd = format!("{}.{}", resource["resource"].text(), resource["group"].text());
    let is_synced = |offer: &Offer| {
        tenant.profile.grants.crds.contains_key(&crd)
            && offers::image_of(tenant, &crd).is_some()
            && object["apiVersion"] == offer.kind.resource().api_version
    };
    let Some(offer) = offers::named(&tenant.platform, &crd).filter(is_synced) else { return Ok(None) };
    if !old.is_null() && !differs(old, object) {
        return Ok(None);
    }

    let mut named = object.clone();
    named.at("metadata").set("namespace", request["namespace"].clone());
    let is_nameless = object["metadata"]["name"].text().is_empty();
    if is_nameless {
        // The apiserver has yet to make up the rest.
        named
            .at("metadata")
            .set("name", format!("{}{:.5}", object["metadata"]["generateName"].text(), request["uid"].text()));
    }
    let (key, bytes) = (Key::of(&named), named.to_string().len());
    let Some(copy) = copy_of(tenant, offer, named, old.is_null())? else { return Ok(None) };
    try_in_super_cluster(tenant, offer, &key, copy).await?;
    let (usage, is_dry_run) = (custom::usage(offer.kind, bytes), request["dryRun"] == true || is_nameless);
    tenant.ledger().hold(&(offer.kind, key), usage, std::time::Instant::now(), is_dry_run)?;

    // Here it costs no write of its own.
    let lacks_finalizer = !object["metadata"]["finalizers"].items().iter().any(|it| it == COPY_FINALIZER);
    Ok((old.is_null() && offer.role.holds_data() && lacks_finalizer).then(|| {
        let mut object = object.clone();
        object.at("metadata").list("finalizers").push(COPY_FINALIZER.into());
        object
    }))
}

/// In what goes down.
fn differs(old: &Value, new: &Value) -> bool {
    let fields = old.as_object().into_iter().chain(new.as_object()).flat_map(|members| members.keys());
    fields.filter(|field| !matches!(field.as_str(), "metadata" | "status")).any(|field| old[field] != new[field])
        || ["labels", "annotations"].iter().any(|section| old["metadata"][section] != new["metadata"][section])
}

fn copy_of(tenant: &Context, offer: Offer, object: Value, is_new: bool) -> Result<Option<Value>, Problem> {
    if offer.role == Role::Route {
        return Ok(routes::copy_of(tenant, offer.kind, &object)?);
    }
    let namespace = Key::of(&object).namespace().to_owned();
    let (mut copy, _) = custom::copy_of(tenant, offer.kind, object)?;
    if offer.role == Role::Snapshot && is_new {
        let class = snapshots::check(tenant, &namespace, &copy["spec"])?;
        copy.at("spec").set("volumeSnapshotClassName", class);
    }
    Ok((offer.role != Role::Snapshot || is_new).then_some(copy))
}

/// Only a verdict on the object counts. If there is none to be had, the syncer's own attempt will get it.
async fn try_in_super_cluster(tenant: &Context, offer: Offer, key: &Key, mut copy: Value) -> Result<(), Problem> {
    let (resource, deadline) = (offer.kind.resource(), Instant::now() + NAMESPACE_PATIENCE);
    while tenant.prepared_namespace(key.namespace()).is_err() || !tenant.super_cluster.is_listed(offer.kind) {
        if Instant::now() > deadline {
            return Ok(());
        }
        sleep(NAMESPACE_POLL).await;
    }
    // A dry run is judged against what is there, which for a new object must not be a predecessor's copy.
    if copy["metadata"]["annotations"][keys::UID].is_null() && tenant.copy_of(offer.kind, key).is_some() {
        return Ok(());
    }
    if tenant.copy_of(offer.kind, key).is_none() {
        copy.at("metadata").set("resourceVersion", custom::ONLY_IF_ABSENT);
    }
    copy.set("apiVersion", resource.api_version);
    copy.set("kind", resource.kind);
    match tenant.super_cluster.api.try_apply(resource, &copy).await {
        // A webhook can refuse with any code.
        Err(error) if error.to_string().starts_with("admission webhook") => {
            let refusal = error.to_string();
            if lacking(tenant, key, &copy).any(|name| refusal.contains(&name)) {
                Ok(())
            } else {
                Err(Problem::Refused(refusal))
            }
        }
        Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => Err(Problem::Api(error)),
        _ => Ok(()),
    }
}

/// What the object names that will go down only with it, and that a webhook may therefore miss for now.
fn lacking<'a>(tenant: &'a Context, key: &'a Key, copy: &Value) -> impl Iterator<Item = String> + use<'a> {
    let named: Vec<Named> =
        serde_json::from_str(copy["metadata"]["annotations"][references::ANNOTATION].text()).unwrap_or_default();
    let has_copy =
        |kind, name: &str| tenant.copy_of(references::kind_of(kind), &Key::new(key.namespace(), name)).is_some();
    named
        .into_iter()
        .filter(move |Named(flow, kind, name)| *flow == ReferenceFlow::Down && !has_copy(*kind, name))
        .map(|it| it.2)
}
