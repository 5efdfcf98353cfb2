//! The API of volume snapshots, which is no part of Kubernetes' own types.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("snapshot.storage.k8s.io", "v1", kind))
}

/// Those of one namespace, or of all.
pub fn snapshots(client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
    let (client, resource) = (client.clone(), resource("VolumeSnapshot"));
    match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    }
}

pub fn contents(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &resource("VolumeSnapshotContent"))
}
