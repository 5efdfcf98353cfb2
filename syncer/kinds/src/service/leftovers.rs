//! The endpoints that the super cluster made for a Service while it had a selector.
//!
//! Kubernetes leaves those to the user, who can't reach them here. The tenant's own leftovers go down as hand-written ones.

use serde_json::Value;
use syncer_cache::api::{ApiError, Deletion, Resource, field};
use syncer_engine::Context;
use syncer_translate::Key;
use syncer_translate::json::Json;

use crate::catalog::ENDPOINT_SLICE;

const ENDPOINTS: Resource = Resource::new("v1", "Endpoints", "endpoints");

/// Says whether there were any.
pub async fn delete(tenant: &Context, copy: &Key) -> Result<bool, ApiError> {
    let (api, slices, mut found) = (&tenant.super_cluster.api, ENDPOINT_SLICE.resource(), Vec::new());
    let filter = format!(
        "labelSelector=kubernetes.io/service-name%3D{},endpointslice.kubernetes.io/managed-by%3Dendpointslice-controller.k8s.io",
        copy.name()
    );
    let listed = api.list(slices, (copy.namespace(), &filter), |fields| {
        found.extend(field::<Value>(&fields, "metadata").map(|metadata| (slices, metadata)));
        Ok(())
    });
    listed.await?;
    found.extend(api.get(&ENDPOINTS, copy).await?.map(|mut endpoints| (&ENDPOINTS, endpoints.unset("metadata"))));
    for (resource, metadata) in &found {
        let key = Key::new(copy.namespace(), metadata["name"].text());
        api.delete(resource, &key, metadata["uid"].text(), Deletion::default()).await?;
    }
    Ok(!found.is_empty())
}
