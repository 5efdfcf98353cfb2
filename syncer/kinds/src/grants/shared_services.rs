//! A shared or issued Service comes up with its real address, and its endpoints for the tenant's DNS. It has no copy.

use serde_json::{Value, json};
use syncer_cache::api::Deletion;
use syncer_cache::{Change, Entry, Side};
use syncer_engine::{Context, Handler, Interest, Outcome, Platform, Problem};
use syncer_translate::Key;
use syncer_translate::json::Json;
use vc_tenancy::names::short_hash;
use vc_tenancy::{SharedKind, keys};

use super::images::{self, Wanted};
use super::shared_objects::{self, SERVICE_IMAGE};
use crate::catalog::{ENDPOINT_SLICE, NAMESPACE, NOT_COPIES, SERVICE, SERVICE_NAME, SLICE_MANAGER};
use crate::sources::{self, OTHER_SERVICE, OTHER_SLICE, Provenance};

const SPEC: [&str; 6] =
    ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "externalName", "publishNotReadyAddresses"];

pub fn handler() -> Handler {
    let mut handler = shared_objects::handler(SERVICE_IMAGE, SERVICE);
    handler.interests.push(Interest::InTenant(Side::Tenant, ENDPOINT_SLICE, on_own_slice));
    Handler { reconcile: |tenant, _, key| Box::pin(reconcile(tenant, key)), ..handler }
}

/// The handlers that have the sources watched.
pub fn watchers() -> [(SharedKind, Handler); 2] {
    [OTHER_SERVICE, OTHER_SLICE].map(|kind| {
        let interests = vec![Interest::InSuperCluster(kind, on_source)];
        (SharedKind::Service, Handler { interests, ..Handler::watched(kind, NOT_COPIES) })
    })
}

fn on_source(platform: &Platform, change: &Change) {
    let Some(entry) = change.states().next() else { return };
    let Some(service) = (if change.kind == OTHER_SLICE { sources::service_of(entry) } else { Some(&entry.key) }) else {
        return;
    };
    images::on_source(platform, SharedKind::Service, service, SERVICE_IMAGE);
    for tenant in platform.tenants() {
        if tenant.profile.grants.shared(SharedKind::Service).any(|share| share.from == *service) {
            // For the openings in their boundaries.
            tenant.enqueue_all(NAMESPACE);
        }
    }
}

fn on_own_slice(tenant: &Context, key: &Key, change: &Change) {
    for slice in change.states().filter(|slice| slice.origin.is_some()).map(|slice| slice.value()) {
        if sources::provenance(&slice).is_some() {
            tenant.enqueue(SERVICE_IMAGE, Key::new(key.namespace(), slice["metadata"]["labels"][SERVICE_NAME].text()));
        }
    }
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    shared_objects::sync(tenant, SharedKind::Service, key, async |wanted| match wanted {
        Some(wanted) => write(tenant, key, wanted).await,
        None => Ok(()),
    })
    .await
}

async fn write(tenant: &Context, key: &Key, Wanted { source, metadata }: Wanted) -> Result<(), Problem> {
    let (real, mut spec) = (source.value().unset("spec"), json!({}));
    spec.copy_from(&real, &SPEC);
    spec.set("type", if real["type"] == "ExternalName" { "ExternalName" } else { "ClusterIP" });
    spec.set_or_omit("ports", real["ports"].items());
    spec.each("ports").for_each(|port| drop(port.unset("nodePort")));
    let desired = json!({"metadata": metadata, "spec": spec});
    let edit = |image: &mut Value| {
        image.at("spec").copy_from(&desired["spec"], &SPEC);
        image.at("spec").copy_from(&desired["spec"], &["type", "ports", "selector"]);
    };
    let image = images::write(tenant, SERVICE, &desired, edit).await?;
    if !tenant.super_cluster.is_listed(OTHER_SLICE) {
        return Err(Problem::Waiting("the shared cluster's endpoints".into()));
    }

    let prefix = format!("{}-{}-", key.name(), short_hash(&image.uid, 6));
    let mut stale = tenant.cluster.starting_with(ENDPOINT_SLICE, &Key::new(key.namespace(), &prefix));
    for real in sources::slices_of(tenant, &source.key) {
        let key = Key::new(key.namespace(), &format!("{prefix}{}", short_hash(real["metadata"]["name"].text(), 8)));
        stale.retain(|slice| slice.key != key);
        let desired = slice(&key, &image, real);
        let edit =
            |slice: &mut Value| ["endpoints", "ports"].into_iter().for_each(|it| *slice.at(it) = desired[it].clone());
        images::write(tenant, ENDPOINT_SLICE, &desired, edit).await?;
    }
    for slice in stale {
        tenant.cluster.delete(ENDPOINT_SLICE, &slice, Deletion::default()).await?;
    }
    Ok(())
}

/// It goes with its Service, which owns it.
fn slice(key: &Key, service: &Entry, mut real: Value) -> Value {
    let mut metadata = sources::image_metadata(key, real["metadata"]["uid"].text(), &Provenance::Shared);
    metadata.at("labels").set(SERVICE_NAME, service.key.name());
    metadata.at("labels").set(SLICE_MANAGER, format!("syncer.{}", keys::DOMAIN));
    metadata.set(
        "ownerReferences",
        json!([{"apiVersion": "v1", "kind": "Service", "name": service.key.name(), "uid": service.uid}]),
    );
    real.each("endpoints").for_each(|endpoint| endpoint.copy_from(&Value::Null, &["targetRef", "nodeName", "hints"]));
    json!({"metadata": metadata, "addressType": real["addressType"], "endpoints": real["endpoints"], "ports": real["ports"]})
}
