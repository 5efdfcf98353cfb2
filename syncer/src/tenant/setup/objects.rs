//! The objects that the syncer installs.

use serde_json::Value;
use syncer_cache::api::{ApiError, Resource};
use syncer_engine::Context;
use syncer_translate::Key;
use syncer_translate::json::Json;
use vc_tenancy::SYNCER;
use vc_tenancy::keys::MANAGED_BY;

/// An object of the syncer's, from its place and its other top-level fields.
pub fn object(resource: &Resource, key: &Key, mut fields: Value) -> Value {
    fields.set("apiVersion", resource.api_version);
    fields.set("kind", resource.kind);
    let metadata = fields.at("metadata");
    metadata.set("name", key.name());
    metadata.set("namespace", Some(key.namespace()).filter(|namespace| !namespace.is_empty()));
    metadata.at("labels").set(MANAGED_BY, SYNCER);
    fields
}

pub fn is_ours(object: &Value) -> bool {
    object["metadata"]["labels"][MANAGED_BY] == SYNCER
}

pub async fn put(tenant: &Context, resource: &Resource, key: &Key, fields: Value) -> Result<(), ApiError> {
    replace(tenant, resource, tenant.cluster.api.get(resource, key).await?, object(resource, key, fields)).await
}

pub async fn replace(
    tenant: &Context,
    resource: &Resource,
    existing: Option<Value>,
    mut desired: Value,
) -> Result<(), ApiError> {
    match existing {
        None => tenant.cluster.api.create(resource, &desired).await.map(drop),
        Some(existing) if contains(&existing, &desired) => Ok(()),
        Some(existing) => {
            desired.at("metadata").copy_from(&existing["metadata"], &["resourceVersion"]);
            tenant.cluster.api.update(resource, &desired).await.map(drop)
        }
    }
}

/// Whether `whole` has everything that `part` has. An apiserver fills in defaults.
fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(members) => members.iter().all(|(key, member)| contains(&whole[key], member)),
        Value::Array(items) => {
            items.len() == whole.items().len() && whole.items().iter().zip(items).all(|(a, b)| contains(a, b))
        }
        _ => whole == part,
    }
}
