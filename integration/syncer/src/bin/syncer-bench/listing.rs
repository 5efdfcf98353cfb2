//! The baseline for a restart: lists of what the syncer keeps, which are read and thrown away.

use std::time::Instant;

use anyhow::Result;
use futures::future::try_join_all;
use syncer_integration::Client;
use vc_tenancy::keys;

use crate::pods::Place;

const ON_BOTH_SIDES: [&str; 8] = [
    "/api/v1/pods",
    "/api/v1/services",
    "/api/v1/configmaps",
    "/api/v1/secrets",
    "/api/v1/persistentvolumeclaims",
    "/apis/discovery.k8s.io/v1/endpointslices",
    "/apis/networking.k8s.io/v1/networkpolicies",
    "/apis/networking.k8s.io/v1/ingresses",
];
const WHOLE: [&str; 4] =
    ["/api/v1/namespaces", "/api/v1/nodes", "/api/v1/persistentvolumes", "/api/v1/serviceaccounts"];

/// Asks all clusters at once, and returns the seconds until the last has answered.
pub async fn seconds(host: &Client, tenants: &[Place]) -> Result<f64> {
    let started = Instant::now();
    let copies = format!("?labelSelector={}", keys::CLUSTER);
    let clusters = tenants.iter().map(|place| (&place.client, "")).chain([(host, copies.as_str())]);
    let lists = clusters.flat_map(|(client, query)| {
        let paths = ON_BOTH_SIDES.map(|path| format!("{path}{query}")).into_iter().chain(WHOLE.map(String::from));
        paths.map(async move |path| client.get_text(&path).await.map(drop))
    });
    try_join_all(lists).await?;
    Ok(started.elapsed().as_secs_f64())
}
