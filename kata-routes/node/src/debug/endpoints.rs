//! The addresses that DNS would give a pod for a name without a ClusterIP.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kata_routes_table::{Frontend, Protocol};
use kube::Api;
use kube::api::ListParams;

use super::source::{Daemon, Source};
use super::target::Headless;
use crate::routing::{Key, SERVICE_NAME};

const DNS_DEADLINE: Duration = Duration::from_secs(10);

/// Routing needs no headless Service's slices, so they are read only now.
pub async fn of_headless(daemon: &Daemon, source: &Source, headless: &Headless) -> anyhow::Result<Vec<Frontend>> {
    let Headless { service, hostname, port, protocol } = headless;
    let slices = Api::<EndpointSlice>::namespaced(daemon.fleet.node().client.clone(), &service.namespace);
    let its_own = ListParams::default().labels(&format!("{SERVICE_NAME}={}", service.name));
    let slices = slices.list(&its_own).await.context("can't list the Service's endpoints")?;
    let mut endpoints: Vec<_> = slices.into_iter().flat_map(|slice| slice.endpoints).collect();
    endpoints.retain(|endpoint| {
        endpoint.conditions.as_ref().and_then(|it| it.ready) != Some(false)
            && (hostname.is_none() || hostname_of(daemon, &service.namespace, endpoint) == *hostname)
    });
    let addresses = endpoints.iter().filter_map(|endpoint| endpoint.addresses.first()?.parse().ok());
    Ok(usable(daemon, source, addresses, *port, *protocol))
}

/// A pod's copy has no `subdomain`, so the super cluster's slices give it no hostname.
fn hostname_of(daemon: &Daemon, namespace: &str, endpoint: &Endpoint) -> Option<String> {
    endpoint.hostname.clone().or_else(|| {
        let name = endpoint.target_ref.as_ref()?.name.as_deref()?;
        let own = daemon.firewall.read(|cluster| cluster.pod(&Key::new(namespace, name))?.hostname.clone());
        Some(own.map_or_else(|| name.to_owned(), String::from))
    })
}

/// A tenant's DNS asks the node's resolver too.
pub async fn of_outside_name(
    daemon: &Daemon,
    source: &Source,
    name: &str,
    port: u16,
    protocol: Protocol,
) -> Vec<Frontend> {
    let found = tokio::time::timeout(DNS_DEADLINE, tokio::net::lookup_host((name, port))).await;
    usable(daemon, source, found.into_iter().flatten().flatten().map(|socket| socket.ip()), port, protocol)
}

/// Those of a family that the pod has.
fn usable(
    daemon: &Daemon,
    source: &Source,
    addresses: impl Iterator<Item = IpAddr>,
    port: u16,
    protocol: Protocol,
) -> Vec<Frontend> {
    let own =
        daemon.firewall.read(|cluster| cluster.pod(&source.pod).map(|pod| pod.addresses.clone())).unwrap_or_default();
    let has_family = |address: &IpAddr| own.is_empty() || own.iter().any(|it| it.is_ipv4() == address.is_ipv4());
    addresses.filter(has_family).map(|address| Frontend { address, protocol, port }).collect()
}
