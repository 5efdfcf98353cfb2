//! Lets a tenant's pods find the issuer of their tokens by its name, as on any cluster.

use serde_json::json;
use syncer_cache::api::ApiError;
use syncer_engine::Context;
use syncer_kinds::catalog::SERVICE;
use syncer_translate::Key;
use vc_tenancy::{issuer_host, issuer_service};

use super::objects::put;

/// One that is published, or that the ClusterVersion has named, needs nothing.
pub async fn ensure(tenant: &Context) -> Result<(), ApiError> {
    let profile = &tenant.profile;
    if profile.token_issuer
        != Some(format!("https://{}", issuer_host(&profile.namespace, &profile.name, &profile.domain)))
    {
        return Ok(());
    }
    let key = Key::new("kube-system", &issuer_service(&profile.namespace, &profile.name));
    let spec = json!({"type": "ExternalName", "externalName": format!("kubernetes.default.svc.{}", profile.domain)});
    put(tenant, SERVICE.resource(), &key, json!({"spec": spec})).await
}
