//! Hand-written EndpointSlices go down, and those mirrored from Endpoints. The super cluster makes the others itself.

use std::collections::HashSet;
use std::net::IpAddr;

use serde_json::Value;
use syncer_cache::Change;
use syncer_cache::api::Deletion;
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Pair, Platform};
use syncer_translate::json::Json;
use syncer_translate::policy::ranges::{Block, is_special};
use syncer_translate::{Key, Refusal, refuse};

use crate::catalog::{ADDRESS, API_SERVER_SERVICE, ENDPOINT_SLICE, NODE, OTHER_POD, POD, SERVICE_NAME, SLICE_MANAGER};
use crate::{sources, surveyor};

pub fn handler() -> Handler {
    Handler {
        tenant_filter: Some("labelSelector=endpointslice.kubernetes.io/managed-by!%3Dendpointslice-controller.k8s.io"),
        // The super cluster's own slices inherit their Service's labels.
        super_filter: Some("labelSelector=endpointslice.kubernetes.io/managed-by%3Dsyncer.tenancy.x-k8s.io"),
        interests: [POD, OTHER_POD, NODE].map(|kind| Interest::InSuperCluster(kind, on_address)).into(),
        check,
        check_edit: Some(check_edit),
        ..Handler::down(ENDPOINT_SLICE, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

/// A pod or node has gained or lost an address. Copies that name it may no longer, and its tenant's slices may now.
fn on_address(platform: &Platform, change: &Change) {
    let Some(holder) = change.states().next() else { return };
    for address in ADDRESS.addresses(change.changed_tags()).map(|address| ADDRESS.address(address)) {
        for copy in platform.super_cluster.tagged(ENDPOINT_SLICE, &address) {
            if let Some((tenant, namespace)) = platform.tenant_of(copy.namespace()) {
                tenant.enqueue(ENDPOINT_SLICE, Key::new(&namespace, copy.name()));
            }
        }
        if let Some((tenant, _)) = platform.tenant_of(holder.key.namespace()) {
            tenant
                .cluster
                .tagged(ENDPOINT_SLICE, &address)
                .into_iter()
                .for_each(|key| tenant.enqueue(ENDPOINT_SLICE, key));
        }
    }
}

fn is_copied(slice: &Value) -> bool {
    let service = Key::new(slice["metadata"]["namespace"].text(), slice["metadata"]["labels"][SERVICE_NAME].text());
    slice["addressType"] != "FQDN" && service != *API_SERVER_SERVICE && sources::provenance(slice).is_none()
}

fn check(tenant: &Context, slice: &Value) -> Result<(), Refusal> {
    check_edit(tenant, &Value::Null, slice)
}

/// Judges the addresses that a slice, or an object of the older kind Endpoints, did not have before.
pub fn check_edit(tenant: &Context, old: &Value, new: &Value) -> Result<(), Refusal> {
    let known: HashSet<&str> = addresses(old).map(Json::text).collect();
    check_addresses(tenant, &outside(tenant), addresses(new).filter(|address| !known.contains(address.text())))
}

fn addresses(object: &Value) -> impl Iterator<Item = &Value> {
    let endpoints = object["endpoints"].items().iter().filter(|_| is_copied(object));
    let subsets = object["subsets"].items().iter().filter(|_| Key::of(object) != *API_SERVER_SERVICE);
    let in_subsets =
        subsets.flat_map(|subset| subset["addresses"].items().iter().chain(subset["notReadyAddresses"].items()));
    endpoints.flat_map(|endpoint| endpoint["addresses"].items()).chain(in_subsets.map(|address| &address["ip"]))
}

fn outside(tenant: &Context) -> Vec<Block> {
    surveyor::survey(&tenant.platform).outside(&tenant.profile.policy.network)
}

fn check_addresses<'a>(
    tenant: &Context,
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

fn is_allowed(tenant: &Context, outside: &[Block], address: IpAddr) -> bool {
    let (address, cluster) = (address.to_canonical(), &tenant.super_cluster);
    let tag = ADDRESS.address(address);
    if is_special(address) || cluster.has(NODE, &tag) {
        return false;
    }
    let is_own = |pod: &Key| {
        tenant.platform.tenant_of(pod.namespace()).is_some_and(|(it, _)| it.profile.uid == tenant.profile.uid)
    };
    let pods = cluster.tagged(POD, &tag);
    pods.iter().any(is_own)
        || (outside.iter().any(|block| block.contains(address)) && pods.is_empty() && !cluster.has(OTHER_POD, &tag))
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, ENDPOINT_SLICE, key)?;
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let slice = original.value();
    if !is_copied(&slice) {
        return pair.withdraw().await.map(|()| Next::Rest);
    }
    let mut desired = pair.blank_copy(&slice);
    let labels = desired.at("metadata").at("labels");
    labels.copy_from(&slice["metadata"]["labels"], &[SERVICE_NAME]);
    labels.set(SLICE_MANAGER, "syncer.tenancy.x-k8s.io");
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
