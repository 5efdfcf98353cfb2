//! Hand-written EndpointSlices go down, and those mirrored from Endpoints. The super cluster makes the others itself.

use std::net::IpAddr;

use serde_json::Value;

use super::{Handler, Kind, service};
use crate::api::{Deletion, Fields, Key, Resource};
use crate::cache::{Side, Tag, field};
use crate::engine::{Next, Outcome, Pair};
use crate::json::Json;
use crate::policy::ranges::{Block, is_special};
use crate::policy::{Refusal, refuse};
use crate::tenant::Tenant;

const SERVICE_NAME: &str = "kubernetes.io/service-name";

pub static HANDLER: Handler = Handler {
    tenant_filter: Some("labelSelector=endpointslice.kubernetes.io/managed-by!%3Dendpointslice-controller.k8s.io"),
    // The super cluster's own slices inherit their Service's labels.
    super_filter: Some("labelSelector=endpointslice.kubernetes.io/managed-by%3Dsyncer.tenancy.x-k8s.io"),
    tags,
    check,
    ..Handler::down(Resource::new("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"), |tenant, key| {
        Box::pin(reconcile(tenant, key))
    })
};

fn tags(side: Side, _: &str, fields: &Fields<'_>) -> Vec<Tag> {
    let endpoints: Value = field(fields, "endpoints").filter(|_| side == Side::Tenant).unwrap_or_default();
    endpoints.items().iter().flat_map(|endpoint| endpoint["addresses"].items()).filter_map(Tag::address).collect()
}

fn is_copied(slice: &Value) -> bool {
    let service = Key::new(slice["metadata"]["namespace"].text(), slice["metadata"]["labels"][SERVICE_NAME].text());
    slice["addressType"] != "FQDN" && !service::is_api_server(&service)
}

fn check(tenant: &Tenant, slice: &Value) -> Result<(), Refusal> {
    let endpoints = slice["endpoints"].items().iter().filter(|_| is_copied(slice));
    check_addresses(tenant, &outside(tenant), endpoints.flat_map(|endpoint| endpoint["addresses"].items()))
}

/// The same check for the older kind, Endpoints.
pub fn check_subsets(tenant: &Tenant, endpoints: &Value) -> Result<(), Refusal> {
    let subsets = endpoints["subsets"].items().iter().filter(|_| !service::is_api_server(&Key::of(endpoints)));
    let addresses =
        subsets.flat_map(|subset| subset["addresses"].items().iter().chain(subset["notReadyAddresses"].items()));
    check_addresses(tenant, &outside(tenant), addresses.map(|address| &address["ip"]))
}

fn outside(tenant: &Tenant) -> Vec<Block> {
    tenant.shared.surveyor.survey().outside(&tenant.profile.policy.network)
}

fn check_addresses<'a>(
    tenant: &Tenant,
    outside: &[Block],
    addresses: impl IntoIterator<Item = &'a Value>,
) -> Result<(), Refusal> {
    for address in addresses {
        if !address.text().parse().is_ok_and(|address| is_allowed(tenant, outside, address)) {
            refuse!(
                "the address {address} is neither one of this cluster's pods nor outside the shared cluster's network"
            );
        }
    }
    Ok(())
}

fn is_allowed(tenant: &Tenant, outside: &[Block], address: IpAddr) -> bool {
    let (address, cluster) = (address.to_canonical(), &tenant.shared.cluster);
    let is_held_by = |kind| cluster.has(kind, &Tag::Address(address));
    if is_special(address) || is_held_by(Kind::Node) {
        return false;
    }
    let is_own = cluster.has(Kind::Pod, &Tag::HasAddress(Key::new(&tenant.profile.cluster_key, &address.to_string())));
    is_own
        || (outside.iter().any(|block| block.contains(address))
            && !is_held_by(Kind::Pod)
            && !is_held_by(Kind::OtherPod))
}

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, Kind::EndpointSlice, key);
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let slice = original.value();
    if !is_copied(&slice) {
        return pair.withdraw().await.map(|()| Next::Rest);
    }
    let mut desired = pair.blank_copy(&slice);
    let labels = desired.at("metadata").at("labels");
    labels.copy_from(&slice["metadata"]["labels"], &[SERVICE_NAME]);
    labels.set("endpointslice.kubernetes.io/managed-by", "syncer.tenancy.x-k8s.io");
    desired.copy_from(&slice, &["addressType"]);
    *desired.at("ports") = slice["ports"].clone();

    // The rest is synced even if some are refused: a pod's address may be another tenant's once that pod has gone.
    let charged = pair.charge(&original, &slice);
    let outside = outside(tenant);
    let is_kept =
        |endpoint: &&Value| charged.is_ok() && check_addresses(tenant, &outside, endpoint["addresses"].items()).is_ok();
    let mut endpoints: Vec<Value> = slice["endpoints"].items().iter().filter(is_kept).cloned().collect();
    endpoints.iter_mut().for_each(|endpoint| drop(endpoint.unset("targetRef")));
    *desired.at("endpoints") = if endpoints.is_empty() { Value::Null } else { endpoints.into() };
    if charged.is_ok() || pair.copy.is_some() {
        let edit = |copy: &mut Value| {
            ["endpoints", "ports"].into_iter().for_each(|field| *copy.at(field) = desired[field].clone())
        };
        pair.apply_with(&desired, edit).await?;
    }
    charged?;
    check(tenant, &slice)?;
    Ok(Next::Rest)
}
