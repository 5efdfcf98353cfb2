//! The super cluster's own Secrets, ConfigMaps and Services, and how a tenant's images of them are marked.
//!
//! They are watched only while a grant has something come up.

use serde_json::{Value, json};
use syncer_cache::api::{Fields, Resource, field};
use syncer_cache::{Definition, Entry, Index, Keep, Kind, Side, Tag};
use syncer_engine::{Context, Problem};
use syncer_translate::json::Json;
use syncer_translate::{Key, refuse};
use vc_tenancy::{SYNCER, keys};

use crate::catalog::{CONTENT, IMAGE, SECRETS, SERVICE_NAME};
use crate::references;

/// On an image: the CRD whose controller made its source, or [`SHARED`].
const ISSUER: &str = "tenancy.x-k8s.io/issuer";
const SHARED: &str = "shared";

const fn source(part: &'static str, resource: Resource) -> Definition {
    Definition { part, ..Definition::of(resource) }
}

pub static OTHER_SECRET: Kind = Kind(&Definition { keep: Keep::DigestOf(CONTENT), ..source("OtherSecret", SECRETS) });
pub static OTHER_CONFIG_MAP: Kind = Kind(&Definition {
    keep: Keep::DigestOf(CONTENT),
    ..source("OtherConfigMap", Resource::new("v1", "ConfigMap", "configmaps"))
});
pub static OTHER_SERVICE: Kind = Kind(&source("OtherService", Resource::new("v1", "Service", "services")));
pub static OTHER_SLICE: Kind = Kind(&Definition {
    tags: slice_tags,
    ..source("OtherSlice", Resource::new("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"))
});

/// The Service that a slice belongs to.
static OF_SERVICE: Index = Index::new("of-service");

fn slice_tags(_: Side, namespace: &str, slice: &Fields<'_>) -> Vec<Tag> {
    let metadata: Value = field(slice, "metadata").unwrap_or_default();
    Vec::from_iter(metadata["labels"][SERVICE_NAME].as_str().map(|name| OF_SERVICE.key(Key::new(namespace, name))))
}

pub fn service_of(slice: &Entry) -> Option<&Key> {
    OF_SERVICE.keys(&slice.tags).next()
}

pub fn slices_of(tenant: &Context, service: &Key) -> Vec<Value> {
    let keys = tenant.super_cluster.tagged(OTHER_SLICE, &OF_SERVICE.key(service.clone()));
    keys.iter().filter_map(|key| Some(tenant.super_cluster.cached(OTHER_SLICE, key)?.value())).collect()
}

/// Where an image comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Provenance {
    /// From a grant's `up`.
    Shared,
    /// From the controller of this CRD, which made it in the tenant's own super namespace.
    Issued(String),
}

/// `None` for an object of the tenant's own, such as its duplicate of an image. A tenant can forge these marks.
pub fn provenance(object: &Value) -> Option<Provenance> {
    let (metadata, annotations) = (&object["metadata"], &object["metadata"]["annotations"]);
    let is_in_place =
        annotations[keys::NAME] == metadata["name"] && annotations[keys::NAMESPACE] == metadata["namespace"];
    let issuer = annotations[ISSUER].as_str().filter(|_| is_in_place && metadata["labels"][keys::MIRROR] == "true")?;
    Some(if issuer == SHARED { Provenance::Shared } else { Provenance::Issued(issuer.to_owned()) })
}

/// The same for a Secret, ConfigMap or Service, most of which need not be parsed for it.
pub fn provenance_of(entry: &Entry) -> Option<Provenance> {
    IMAGE.keys(&entry.tags).next().and_then(|_| provenance(&entry.value()))
}

pub fn image_metadata(key: &Key, source_uid: &str, provenance: &Provenance) -> Value {
    let issuer = if let Provenance::Issued(crd) = provenance { crd } else { SHARED };
    let mut metadata = json!({
        "namespace": key.namespace(),
        "name": key.name(),
        "labels": {keys::MIRROR: "true"},
        "annotations": {keys::NAMESPACE: key.namespace(), keys::NAME: key.name(), keys::UID: source_uid, ISSUER: issuer},
    });
    // What was issued is the tenant's, and stays when the syncer's own objects are removed.
    metadata.at("labels").set(keys::MANAGED_BY, (*provenance == Provenance::Shared).then_some(SYNCER));
    metadata
}

/// Whether a controller has made, or is to make, an object in the very place that this one's copy would take.
pub async fn is_left_to_issuer(tenant: &Context, kind: Kind, original: &Entry) -> Result<bool, Problem> {
    let is_image = matches!(provenance_of(original), Some(Provenance::Issued(_)));
    if references::is_issued(tenant, kind, &original.key) {
        if !is_image {
            refuse!("a controller of the shared cluster issues the {kind:?} of this name; choose another name");
        }
        return Ok(true);
    }
    // The source's UID is the proof, since a tenant learns it only from a true image.
    let target = tenant.target(kind, &original.key);
    Ok(is_image && tenant.super_cluster.live(kind, &target).await?.is_some_and(|source| original.is_copy_of(&source)))
}
