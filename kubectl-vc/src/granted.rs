//! The custom resources that a tenant has by a grant.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, ListParams};
use kube::core::GroupVersionKind;
use kube::{Api, Client};
use vc_tenancy::keys;

use crate::api::Explain;

/// Those whose CRD the syncer has put into the tenant, also if their grant has been revoked since.
pub async fn kinds(tenant: &Client) -> anyhow::Result<Vec<ApiResource>> {
    let crds =
        Api::<CustomResourceDefinition>::all(tenant.clone()).list(&ListParams::default().labels(keys::MIRROR)).await;
    let resource = |crd: CustomResourceDefinition| {
        let (spec, names) = (&crd.spec, &crd.spec.names);
        let version = spec.versions.iter().filter(|version| version.served).max_by_key(|version| version.storage)?;
        let kind = GroupVersionKind::gvk(&spec.group, &version.name, &names.kind);
        // The tenant wrote these, and they go into the paths of the operator's requests.
        let is_plain =
            [&spec.group, &version.name, &names.plural].into_iter().all(|it| vc_tenancy::names::is_dns_subdomain(it));
        (is_plain && spec.scope == "Namespaced").then(|| ApiResource::from_gvk_with_plural(&kind, &names.plural))
    };
    Ok(crds.explain("can't list the tenant's CRDs")?.into_iter().filter_map(resource).collect())
}
