//! The steps that a tenant's images of Secrets, ConfigMaps, Services and Gateways share.

use std::sync::Arc;

use serde_json::Value;
use syncer_cache::api::Deletion;
use syncer_cache::{Entry, Kind, Part};
use syncer_engine::{Context, Platform, Problem};
use syncer_translate::json::{Json, fingerprint};
use syncer_translate::metadata::is_within;
use syncer_translate::{Key, refuse};
use vc_tenancy::{ReferenceFlow, SharedKind, keys};

use super::findings::{kinds_of, places_of};
use crate::catalog::{IMAGE, NAMESPACE};
use crate::sources::{self, Provenance};
use crate::{offers, references};

/// What a tenant is to have under some name.
pub struct Wanted {
    pub source: Arc<Entry>,
    pub metadata: Value,
}

/// The names that a new tenant has to have looked at.
pub fn places(tenant: &Context, sort: SharedKind) -> Vec<Key> {
    let Some((_, kind)) = kinds_of(&tenant.platform, sort) else { return Vec::new() };
    let mut keys = tenant.cluster.tagged(kind, &IMAGE.key(Key::first()));
    keys.extend(tenant.profile.grants.shared(sort).flat_map(|share| places_of(tenant, share)));
    for offer in offers::granted_to(tenant) {
        for (namespace, super_namespace) in tenant.super_namespaces() {
            for copy in tenant.super_cluster.in_namespace(offer.kind, &super_namespace) {
                let names = references::names_in(&copy.tags, ReferenceFlow::Up, kind);
                keys.extend(names.into_iter().map(|name| Key::new(&namespace, name)));
            }
        }
    }
    keys
}

/// Queues `job` for each image of an object of the super cluster.
pub fn on_source(platform: &Platform, sort: SharedKind, source: &Key, job: Kind) {
    let Some((_, kind)) = kinds_of(platform, sort) else { return };
    if let Some((tenant, namespace)) = platform.tenant_of(source.namespace()) {
        let name = kind.reserved.original_name(source.name()).filter(|_| !tenant.profile.grants.crds.is_empty());
        name.into_iter().for_each(|name| tenant.enqueue(job, Key::new(&namespace, name)));
    }
    for tenant in platform.tenants() {
        for share in tenant.profile.grants.shared(sort).filter(|share| share.from == *source) {
            places_of(&tenant, share).into_iter().for_each(|key| tenant.enqueue(job, key));
        }
    }
}

/// Whether a change of the tenant's object of this name, which need not be an image, concerns one.
pub fn is_claimed(tenant: &Context, sort: SharedKind, kind: Kind, key: &Key) -> bool {
    tenant.profile.grants.source_of(sort, key).is_some()
        || (!tenant.profile.grants.crds.is_empty() && references::is_issued(tenant, kind, key))
}

/// Removes the image if it has lost its source or its grant, and otherwise says what it should be.
pub async fn plan(tenant: &Context, sort: SharedKind, key: &Key) -> Result<Option<Wanted>, Problem> {
    let (source_kind, kind) = kinds_of(&tenant.platform, sort).ok_or(Problem::Stale)?;
    let (grants, own) = (&tenant.profile.grants, tenant.cluster.cached(kind, key));
    let marked = own.as_ref().and_then(|own| sources::provenance(&own.value()));
    let mut issuers = references::crds_naming(tenant, ReferenceFlow::Up, kind, key).into_iter();
    let issuer = issuers.find(|crd| grants.crds.contains_key(crd));
    let is_referenced = issuer.is_some();
    let (source, provenance) = match (grants.source_of(sort, key), issuer, &marked) {
        (Some(source), _, _) => (source.clone(), Provenance::Shared),
        (None, Some(crd), _) => (tenant.target(kind, key), Provenance::Issued(crd)),
        (None, None, Some(Provenance::Issued(crd))) if grants.crds.contains_key(crd) => {
            (tenant.target(kind, key), Provenance::Issued(crd.clone()))
        }
        (None, None, Some(Provenance::Shared)) => return remove(tenant, kind, own).await,
        // What was issued under an earlier grant is the tenant's to keep.
        _ => return Ok(None),
    };
    if tenant.cluster.cached(NAMESPACE, &Key::global(key.namespace())).is_none_or(|namespace| namespace.deleting) {
        return Ok(None);
    }
    if provenance != Provenance::Shared {
        // The grant may have lost its reference, and the source its watch.
        if tenant.platform.registry.get(source_kind).is_none() {
            return Ok(None);
        }
        tenant.prepared_namespace(key.namespace())?;
    }
    if !tenant.super_cluster.is_listed(source_kind) {
        return Err(Problem::Waiting(format!("the shared cluster's {}", kind.resource().plural)));
    }
    let Some(source) = tenant.super_cluster.cached(source_kind, &source) else {
        if marked.is_some() && tenant.super_cluster.live(source_kind, &source).await?.is_none() {
            return remove(tenant, kind, own).await;
        }
        return Ok(None);
    };
    if own.is_some() && marked.is_none() {
        refuse!("the tenant has a {kind:?} {key} of its own, which is left alone");
    }
    // Without a reference only the source's UID, which a tenant can't guess, shows that it is the tenant's.
    if provenance != Provenance::Shared && !is_referenced && !own.is_some_and(|image| image.is_copy_of(&source)) {
        return Ok(None);
    }
    let mut metadata = sources::image_metadata(key, &source.uid, &provenance);
    if provenance != Provenance::Shared {
        take_metadata(tenant, key, &mut metadata, &source.value()["metadata"]);
    }
    Ok(Some(Wanted { source, metadata }))
}

/// What a controller notes on what it issues is for the tenant. What the operator notes on a shared object is not.
fn take_metadata(tenant: &Context, key: &Key, image: &mut Value, source: &Value) {
    for section in ["labels", "annotations"] {
        for (name, value) in source[section].strings() {
            let is_ours = name.split_once('/').is_some_and(|(domain, _)| is_within(domain, keys::DOMAIN));
            if !is_ours {
                image.at(section).set(&name, tenant.profile.in_tenant_names(&value, key.namespace()));
            }
        }
    }
}

async fn remove(tenant: &Context, kind: Kind, image: Option<Arc<Entry>>) -> Result<Option<Wanted>, Problem> {
    if let Some(image) = image.filter(|image| !image.deleting) {
        tenant.cluster.delete(kind, &image, Deletion::if_unchanged(image.version)).await?;
    }
    Ok(None)
}

pub fn has_metadata(object: &Value, wanted: &Value) -> bool {
    let has =
        |section: &str| wanted[section].strings().iter().all(|(key, it)| object["metadata"][section][key] == **it);
    has("labels") && has("annotations")
}

/// Whether it was issued for a custom resource that has gone.
fn is_left_behind(tenant: &Context, kind: Kind, image: &Value) -> bool {
    matches!(sources::provenance(image), Some(Provenance::Issued(_)))
        && !references::is_issued(tenant, kind, &Key::of(image))
}

/// Makes the image `desired`. `edit` changes all but the labels and annotations of one that exists.
pub async fn write(
    tenant: &Context,
    kind: Kind,
    desired: &Value,
    edit: impl Fn(&mut Value),
) -> Result<Arc<Entry>, Problem> {
    let (cluster, key, wanted) = (&tenant.cluster, Key::of(desired), fingerprint(desired));
    let written = match cluster.cached(kind, &key) {
        None => match cluster.create(kind, desired).await {
            // The watch may show images only.
            Err(error)
                if error.is_already_exists()
                    && cluster
                        .api
                        .get(kind.resource(), &key)
                        .await?
                        .is_some_and(|it| sources::provenance(&it).is_none()) =>
            {
                refuse!("the tenant has a {kind:?} {key} of its own, which is left alone")
            }
            created => created?,
        },
        Some(image) if image.results_from(Part::Main, wanted) || image.deleting => return Ok(image),
        Some(image) => {
            let present = image.value();
            if sources::provenance(&present).is_none() {
                return Err(Problem::Stale);
            }
            let mut object = present.clone();
            edit(&mut object);
            for section in ["labels", "annotations"] {
                desired["metadata"][section]
                    .strings()
                    .into_iter()
                    .for_each(|(key, it)| object.at("metadata").at(section).set(&key, it));
            }
            if object == present {
                return Ok(image);
            }
            match cluster.update(kind, Part::Main, &object).await {
                // Deleting this one would count as the tenant's wish to be rid of its source.
                Err(error) if error.code() == Some(422) && is_left_behind(tenant, kind, &present) => {
                    refuse!("the {kind:?} {key} can't follow its source any more: {error}")
                }
                // Such as a new type or address, or an image that was made immutable.
                Err(error) if error.code() == Some(422) => {
                    return remove(tenant, kind, Some(image)).await.and(Err(Problem::Stale));
                }
                updated => updated?,
            }
        }
    };
    written.note_written(Part::Main, wanted);
    Ok(written)
}
