//! Reaches the Services of a root namespace through the super apiserver, from anywhere.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, Client};
use tokio::io::{DuplexStream, copy_bidirectional};
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};
use vc_tenancy::control_plane::IN_CLUSTER_PORT_NAME;

use crate::api::Explain;
use crate::super_cluster::SuperCluster;

/// Each holds a connection to the super apiserver. More wait their turn.
const MAX_CONNECTIONS: usize = 128;

/// A local port that leads to a tenant's apiserver, until this is dropped.
pub struct Tunnel {
    pub address: SocketAddr,
    task: AbortHandle,
}

#[derive(Clone)]
struct Route {
    client: Client,
    root: String,
    service: String,
}

impl Tunnel {
    /// Port 0 is any free one.
    pub async fn open(cluster: &SuperCluster, root: &str, service: &str, port: u16) -> anyhow::Result<Self> {
        let route = Route { client: cluster.streaming_client.clone(), root: root.into(), service: service.into() };
        // A missing right or a dead apiserver is told now, and not as a closed connection.
        route.dial().await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("can't listen on port {port}"))?;
        Ok(Self { address: listener.local_addr()?, task: tokio::spawn(route.serve(listener)).abort_handle() })
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Route {
    async fn serve(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let (mut local, _) = tokio::select! {
                Ok(accepted) = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
                Some(_) = connections.join_next() => continue,
                else => return eprintln!("error: the port-forward can accept no more connections"),
            };
            let route = self.clone();
            connections.spawn(async move {
                match route.dial().await {
                    // Either end may hang up, and the client reports it if that matters.
                    Ok(mut remote) => drop(copy_bidirectional(&mut local, &mut remote).await),
                    Err(error) => eprintln!("warning: {error:#}"),
                }
            });
        }
    }

    /// Picks a pod for each connection, so the tunnel outlasts a restart of the apiserver.
    async fn dial(&self) -> anyhow::Result<DuplexStream> {
        let params = ListParams::default().labels(&format!("kubernetes.io/service-name={}", self.service));
        let slices = Api::<EndpointSlice>::namespaced(self.client.clone(), &self.root).list(&params).await;
        let slices = slices.explain("can't find the tenant's apiserver")?;
        let (pod, port) = slices.iter().find_map(ready_backend).context("the tenant has no apiserver that is ready")?;
        forward(&self.client, &self.root, pod, port).await
    }
}

fn ready_backend(slice: &EndpointSlice) -> Option<(&str, u16)> {
    let ports = slice.ports.as_ref()?;
    let port = ports.iter().find(|port| port.name.as_deref() == Some(IN_CLUSTER_PORT_NAME)).or(ports.first())?.port?;
    let mut endpoints = slice.endpoints.iter();
    let ready = endpoints.find(|it| it.conditions.as_ref().is_some_and(|state| state.ready == Some(true)))?;
    Some((ready.target_ref.as_ref()?.name.as_deref()?, port.try_into().ok()?))
}

pub async fn forward(client: &Client, namespace: &str, pod: &str, port: u16) -> anyhow::Result<DuplexStream> {
    let forwarder = Api::<Pod>::namespaced(client.clone(), namespace).portforward(pod, &[port]).await;
    let mut forwarder = forwarder.explain(format_args!("can't forward a port to pod {namespace}/{pod}"))?;
    forwarder.take_stream(port).context("the port-forward has no stream")
}
