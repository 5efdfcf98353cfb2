//! A cluster-wide object of the super cluster and its image in a tenant: the steps that every kind going up shares.

use std::sync::Arc;

use serde_json::{Value, json};
use syncer_cache::api::Deletion;
use syncer_cache::{Entry, Kind, Part};
use syncer_translate::Key;
use syncer_translate::json::{Json, fingerprint};
use vc_tenancy::{SYNCER, keys};

use crate::context::Context;
use crate::outcome::Problem;

/// A tenant's duplicate of an image has its label too, but another name.
const NAME: &str = "tenancy.x-k8s.io/name";

/// The metadata that marks an object as the image of `source`.
pub fn mirrored_metadata(source: &Entry) -> Value {
    let name = source.key.name();
    json!({"name": name, "labels": {keys::MIRROR: "true", keys::MANAGED_BY: SYNCER}, "annotations": {NAME: name, keys::UID: source.uid}})
}

/// Creates, updates or, for `None`, deletes the image, and returns it. An object that the tenant made is left alone.
/// `edit` brings an existing image up to date; labels and annotations that the tenant added to it stay.
pub async fn mirror(
    tenant: &Context,
    kind: Kind,
    key: &Key,
    desired: Option<&Value>,
    edit: impl Fn(&mut Value, &Value),
) -> Result<Option<Arc<Entry>>, Problem> {
    let cluster = &tenant.cluster;
    let image = match (cluster.cached(kind, key), desired) {
        (Some(image), _) => image,
        (None, None) => return Ok(None),
        (None, Some(desired)) => match cluster.create(kind, desired).await {
            Err(error) if error.is_already_exists() => cluster.live(kind, key).await?.ok_or(Problem::Stale)?,
            created => return Ok(Some(created?)),
        },
    };
    let current = image.value();
    if current["metadata"]["annotations"][NAME] != key.name() {
        return Ok(None);
    }
    let has_same_source =
        |desired: &&Value| desired["metadata"]["annotations"][keys::UID].as_str() == image.origin.as_deref();
    let Some(desired) = desired.filter(has_same_source) else {
        if !image.deleting {
            cluster.delete(kind, &image, Deletion::default()).await?;
        }
        return if desired.is_some() { Err(Problem::Stale) } else { Ok(None) };
    };

    let mut object = current.clone();
    edit(&mut object, desired);
    for section in ["labels", "annotations"] {
        for (name, value) in desired["metadata"][section].strings() {
            object.at("metadata").at(section).set(&name, value);
        }
    }
    let fingerprint = fingerprint(desired);
    if object == current || image.results_from(Part::Main, fingerprint) {
        return Ok(Some(image));
    }
    let written = cluster.update(kind, Part::Main, &object).await?;
    written.note_written(Part::Main, fingerprint);
    Ok(Some(written))
}
