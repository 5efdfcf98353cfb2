//! The classes that a tenant may use come up.

use serde_json::Value;
use syncer_cache::Kind;
use syncer_engine::{Context, Handler, Next, Outcome, mirror, mirrored_metadata};
use syncer_translate::Key;
use syncer_translate::json::Json;
use vc_tenancy::{SharedKind, keys};

use crate::catalog::{DEVICE_CLASS, PRIORITY_CLASS, RUNTIME_CLASS, STORAGE_CLASS};

pub fn handler(kind: Kind) -> Handler {
    Handler {
        sources: |tenant, kind| tenant.super_cluster.all(kind).iter().map(|class| class.key.clone()).collect(),
        ..Handler::up(kind, |tenant, kind, key| Box::pin(reconcile(tenant, kind, key)))
    }
}

/// Whether the super cluster has this class, and the tenant may use it.
pub fn is_offered(tenant: &Context, kind: Kind, name: &str) -> bool {
    let Some(class) = tenant.super_cluster.cached(kind, &Key::global(name)) else { return false };
    let (policy, is_public) = (&tenant.profile.policy, || class.value()["metadata"]["labels"][keys::PUBLIC] == "true");
    let is_granted = |sort| tenant.profile.grants.source_of(sort, &class.key).is_some();
    match kind {
        _ if kind == RUNTIME_CLASS => policy.allows_runtime_class(name),
        _ if kind == STORAGE_CLASS => policy.storage_classes.allows(name) && is_public(),
        _ if kind == PRIORITY_CLASS => policy.priority_classes.allows(name) && is_public(),
        _ if kind == DEVICE_CLASS => is_granted(SharedKind::DeviceClass),
        _ if kind.is_custom => is_granted(SharedKind::VolumeSnapshotClass),
        _ => is_public(),
    }
}

/// The annotation that makes a class of this kind the default.
pub fn default_annotation(kind: Kind) -> String {
    let name = if kind.is_custom { "snapshot.storage".to_owned() } else { kind.resource().kind.to_lowercase() };
    format!("{name}.kubernetes.io/is-default-class")
}

pub async fn reconcile(tenant: &Context, kind: Kind, key: &Key) -> Outcome {
    let source = tenant.super_cluster.cached(kind, key).filter(|_| is_offered(tenant, kind, key.name()));
    let is_default = default_annotation(kind);
    let desired = source.map(|source| {
        let mut class = source.value();
        let mut metadata = mirrored_metadata(&source);
        metadata.at("annotations").copy_from(&class["metadata"]["annotations"], &[&is_default]);
        class.set("metadata", metadata);
        // Parameters name the operator's Secrets and accounts. `scheduling` is for whichever side places the pods.
        class.unset("parameters");
        if !tenant.profile.policy.own_scheduler {
            class.unset("scheduling");
        }
        if let Some(spec) = class.get_mut("spec") {
            spec.unset("parameters");
        }
        class
    });
    let edit = |image: &mut Value, desired: &Value| {
        let mut metadata = image.unset("metadata");
        metadata.at("annotations").unset(&is_default);
        image.clone_from(desired);
        image.set("metadata", metadata);
    };
    mirror(tenant, kind, key, desired.as_ref(), edit).await?;
    Ok(Next::Rest)
}
