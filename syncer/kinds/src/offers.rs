//! The super cluster's custom resources that tenants can have at present, each as a kind.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use syncer_cache::api::{Fields, Resource, field};
use syncer_cache::{Definition, Entry, Index, Keep, Kind, Side, Tag, lock};
use syncer_engine::{Context, Platform};
use syncer_translate::Key;
use syncer_translate::custom::definition;
use syncer_translate::grants::{GATEWAYS, ROUTES, SNAPSHOT_CLASSES, SNAPSHOTS};
use syncer_translate::json::Json;
use vc_tenancy::keys;

/// On the image of a CRD that is no longer granted, once none of its objects waits for the syncer.
pub const RELEASED: &str = "tenancy.x-k8s.io/released";

pub static DEFINITION: Kind = Kind(&Definition {
    keep: Keep::Trimmed(|_, crd| definition::trim(crd)),
    tags: definition_tags,
    ..Definition::of(Resource::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"))
});

/// An API version that the image of a CRD serves.
static SERVES: Index = Index::new("serves");

#[derive(Clone, Copy, PartialEq)]
pub struct Offer {
    pub kind: Kind,
    pub role: Role,
    pub has_status_subresource: bool,
}

/// How a kind is synced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Custom,
    Snapshot,
    SnapshotClass,
    Route,
    Gateway,
}

/// By the name of the CRD.
#[derive(Default)]
struct Offers(Mutex<Arc<BTreeMap<String, Offer>>>);

impl Role {
    pub fn of(crd: &str) -> Self {
        match crd {
            SNAPSHOTS => Self::Snapshot,
            SNAPSHOT_CLASSES => Self::SnapshotClass,
            GATEWAYS => Self::Gateway,
            _ if ROUTES.contains(&crd) => Self::Route,
            _ => Self::Custom,
        }
    }

    /// Whether its objects stand for data, so that their deletion waits for a controller, and their loss deletes nothing.
    pub fn holds_data(self) -> bool {
        matches!(self, Self::Custom | Self::Snapshot)
    }
}

pub fn crd_of(resource: &Resource) -> String {
    format!("{}.{}", resource.plural, resource.group())
}

pub fn all(platform: &Platform) -> Arc<BTreeMap<String, Offer>> {
    lock(&platform.state::<Offers>().0).clone()
}

pub fn replace(platform: &Platform, offers: BTreeMap<String, Offer>) {
    *lock(&platform.state::<Offers>().0) = Arc::new(offers);
}

pub fn named(platform: &Platform, crd: &str) -> Option<Offer> {
    all(platform).get(crd).copied()
}

/// Those that a tenant's grants name.
pub fn granted_to(tenant: &Context) -> Vec<Offer> {
    let offers = all(&tenant.platform);
    tenant.profile.grants.crds.keys().filter_map(|crd| offers.get(crd).copied()).collect()
}

/// The tenant's CRD of this name, unless that is its own.
pub fn image_of(tenant: &Context, crd: &str) -> Option<Arc<Entry>> {
    tenant.cluster.cached(DEFINITION, &Key::global(crd)).filter(|image| image.origin_name.as_deref() == Some(crd))
}

/// Whether the kind is granted, and the tenant serves it by our CRD.
pub fn is_installed(tenant: &Context, kind: Kind) -> bool {
    let crd = crd_of(kind.resource());
    let serves = |image: Arc<Entry>| SERVES.keys(&image.tags).any(|it| it.name() == kind.resource().api_version);
    tenant.profile.grants.crds.contains_key(&crd) && image_of(tenant, &crd).is_some_and(serves)
}

fn definition_tags(side: Side, _: &str, crd: &Fields<'_>) -> Vec<Tag> {
    let part = |name| field::<Value>(crd, name).filter(|_| side == Side::Tenant).unwrap_or_default();
    let annotations = &part("metadata")["annotations"];
    let is_established = part("status")["conditions"].find("type", "Established")["status"] == "True";
    if !is_established || annotations[keys::NAME].is_null() || !annotations[RELEASED].is_null() {
        return Vec::new();
    }
    let spec = part("spec");
    let served = spec["versions"].items().iter().filter(|version| version["served"] == true);
    served.map(|it| SERVES.key(Key::global(&format!("{}/{}", spec["group"].text(), it["name"].text())))).collect()
}
