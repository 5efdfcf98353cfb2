//! The Service `default/kubernetes`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;
use syncer_cache::api::{ApiError, Deletion};
use syncer_engine::Context;
use syncer_translate::json::Json;

use crate::catalog::{API_SERVER_SERVICE, SERVICE};

/// The manager takes the first placing as the sign that the tenant is usable, so no job may be ahead of it.
#[derive(Default)]
struct WasPlaced(AtomicBool);

pub async fn place(tenant: &Context) -> Result<(), ApiError> {
    tenant.state::<WasPlaced>().0.store(true, Relaxed);
    keep_placed(tenant).await
}

pub fn is_misplaced(tenant: &Context) -> bool {
    let (api_server, service) = (&tenant.profile.api_server, tenant.cluster.cached(SERVICE, &API_SERVER_SERVICE));
    api_server.is_service && service.is_none_or(|service| service.value()["spec"]["clusterIP"] != *api_server.host)
}

/// An apiserver gives itself the first address of the range, which in the super cluster leads to another apiserver.
pub(super) async fn keep_placed(tenant: &Context) -> Result<(), ApiError> {
    if !tenant.state::<WasPlaced>().0.load(Relaxed) || !is_misplaced(tenant) {
        return Ok(());
    }
    let (cluster, address) = (&tenant.cluster, &tenant.profile.api_server.host);
    let mut ports = json!([{"name": "https", "port": 443, "targetPort": 6443}]);
    if let Some(existing) = cluster.live(SERVICE, &API_SERVER_SERVICE).await? {
        let mut spec = existing.value().unset("spec");
        if spec["clusterIP"] == **address {
            return Ok(());
        }
        ports = spec.unset("ports");
        cluster.delete(SERVICE, &existing, Deletion::default()).await?;
    }
    let labels = json!({"component": "apiserver", "provider": "kubernetes"});
    let metadata = json!({"namespace": "default", "name": "kubernetes", "labels": labels});
    cluster
        .create(SERVICE, &json!({"metadata": metadata, "spec": {"clusterIP": address, "ports": ports}}))
        .await
        .map(drop)
}
