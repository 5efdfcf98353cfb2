//! How a tenant's apiserver is reached, and the admin's kubeconfig for that way.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use k8s_openapi::api::core::v1::{Node, Secret, Service, ServicePort};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig, NamedContext};
use kube::{Api, Client, Config, ResourceExt};
use vc_tenancy::control_plane::{API_PORT, LOAD_BALANCER};
use vc_tenancy::{ADMIN_KUBECONFIG, GATEWAY, Phase, VirtualCluster};

use crate::api::{Explain, secret_file};
use crate::super_cluster::SuperCluster;
use crate::tunnel::Tunnel;
use crate::wait::State;

/// Longer than an apiserver waits for a webhook or a node, so that its account of a failure arrives.
const READ_TIMEOUT: Duration = Duration::from_secs(45);
/// A name in every tenant apiserver's certificate, so that TLS is verified at any address.
const TLS_SERVER_NAME: &str = "kubernetes";

#[derive(Args, Default)]
pub struct ServerOptions {
    /// Where you reach the tenant's apiserver, such as https://shop.example.com:6443 [default: the
    /// gateway, or its load balancer, node port or ClusterIP]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    tenant_server: Option<String>,
}

fn https_url(text: &str) -> anyhow::Result<String> {
    ensure!(text.strip_prefix("https://").is_some_and(|rest| !rest.is_empty()), "give it as https://HOST:PORT");
    Ok(text.into())
}

impl ServerOptions {
    /// A kubeconfig that outlasts this process.
    pub async fn kubeconfig(&self, cluster: &SuperCluster, vc: &VirtualCluster) -> anyhow::Result<Kubeconfig> {
        let mut kubeconfig = stored(cluster, vc).await?;
        if let Some(server) = self.server(cluster, vc).await? {
            let name = vc.gateway().and_then(|gateway| gateway.names.first()).map(String::as_str);
            redirect(&mut kubeconfig, &server, name.or(vc.spec.imported.is_none().then_some(TLS_SERVER_NAME)));
        }
        Ok(kubeconfig)
    }

    /// The way in: the exposed address, or else a port-forward.
    pub async fn enter(&self, cluster: &SuperCluster, vc: &VirtualCluster) -> anyhow::Result<Entrance> {
        match self.server(cluster, vc).await? {
            Some(_) => Ok(Entrance { kubeconfig: self.kubeconfig(cluster, vc).await?, tunnel: None }),
            None => Entrance::open(cluster, vc, 0).await,
        }
    }

    async fn server(&self, cluster: &SuperCluster, vc: &VirtualCluster) -> anyhow::Result<Option<String>> {
        match (&self.tenant_server, service(vc)) {
            (None, Some((root, service))) => match vc.gateway() {
                Some(gateway) => gateway_server(cluster, &gateway.namespace).await.map(Some),
                None => exposed_server(cluster, root, service).await,
            },
            (given, _) => Ok(given.clone()),
        }
    }
}

/// A kubeconfig that works from this machine for as long as this lives.
pub struct Entrance {
    pub kubeconfig: Kubeconfig,
    tunnel: Option<Tunnel>,
}

impl Entrance {
    /// Through a port-forward from `port`, or any free port for 0. An imported control plane is reached directly.
    pub async fn open(cluster: &SuperCluster, vc: &VirtualCluster, port: u16) -> anyhow::Result<Self> {
        let mut kubeconfig = stored(cluster, vc).await?;
        let Some((root, service)) = service(vc) else { return Ok(Self { kubeconfig, tunnel: None }) };
        let tunnel = Tunnel::open(cluster, root, service, port).await?;
        redirect(&mut kubeconfig, &format!("https://{}", tunnel.address), Some(TLS_SERVER_NAME));
        Ok(Self { kubeconfig, tunnel: Some(tunnel) })
    }

    pub async fn client(&self) -> anyhow::Result<Client> {
        let mut config = Config::from_custom_kubeconfig(self.kubeconfig.clone(), &KubeConfigOptions::default()).await?;
        config.read_timeout = Some(READ_TIMEOUT);
        config.default_retry = false;
        config.proxy_url = config.proxy_url.filter(|_| self.tunnel.is_none());
        Client::try_from(config).explain("can't set up a client of the tenant")
    }
}

/// The root namespace and the apiserver's Service in it.
fn service(vc: &VirtualCluster) -> Option<(&str, &str)> {
    vc.cluster_key().zip(vc.status.as_ref()?.api_server.as_ref().map(|address| address.service.as_str()))
}

async fn stored(cluster: &SuperCluster, vc: &VirtualCluster) -> anyhow::Result<Kubeconfig> {
    let Some(root) = vc.cluster_key().filter(|_| vc.is_served() || vc.phase() == Phase::Sleeping) else {
        bail!("virtualcluster/{} is not running: {}", vc.name_any(), State::of(vc).message());
    };
    let secret = Api::<Secret>::namespaced(cluster.client.clone(), root).get(ADMIN_KUBECONFIG).await;
    let secret = secret.explain("can't read the tenant's kubeconfig")?;
    let yaml = str::from_utf8(secret_file(&secret, ADMIN_KUBECONFIG)?)?;
    let mut kubeconfig = Kubeconfig::from_yaml(yaml).context("the tenant's kubeconfig is damaged")?;
    rename(&mut kubeconfig, &context_name(&vc.namespace().unwrap_or_default(), &vc.name_any()));
    Ok(kubeconfig)
}

pub fn context_name(namespace: &str, name: &str) -> String {
    format!("vc-{namespace}-{name}")
}

/// Lets several tenants' files stand in one `KUBECONFIG`. The context `default` stays too, since scripts name it.
fn rename(kubeconfig: &mut Kubeconfig, name: &str) {
    kubeconfig.clusters.iter_mut().for_each(|cluster| cluster.name = name.into());
    kubeconfig.auth_infos.iter_mut().for_each(|user| user.name = name.into());
    for context in kubeconfig.contexts.iter_mut().filter_map(|named| named.context.as_mut()) {
        (context.cluster, context.user) = (name.into(), Some(name.into()));
    }
    if let Some(default) = kubeconfig.contexts.first().cloned() {
        kubeconfig.contexts.insert(0, NamedContext { name: name.into(), ..default });
        kubeconfig.current_context = Some(name.into());
    }
}

async fn exposed_server(cluster: &SuperCluster, root: &str, service: &str) -> anyhow::Result<Option<String>> {
    let (services, unreadable) =
        (Api::<Service>::namespaced(cluster.client.clone(), root), "can't read the Service of the tenant's apiserver");
    let service = match services.get_opt(LOAD_BALANCER).await.explain(unreadable)? {
        Some(separate) if separate.metadata.deletion_timestamp.is_none() => separate,
        _ => services.get(service).await.explain(unreadable)?,
    };
    outside_address(cluster, &service).await
}

/// By address, so that no DNS record is needed.
async fn gateway_server(cluster: &SuperCluster, namespace: &str) -> anyhow::Result<String> {
    let service = Api::<Service>::namespaced(cluster.client.clone(), namespace).get(GATEWAY).await;
    let service = service.explain("can't find the gateway's address; give --tenant-server")?;
    let inside = || Some(url(service.spec.as_ref()?.cluster_ip.as_ref()?, api_port(&service)?.port.try_into().ok()?));
    outside_address(cluster, &service)
        .await?
        .or_else(inside)
        .context("the gateway has no address; give --tenant-server")
}

async fn outside_address(cluster: &SuperCluster, service: &Service) -> anyhow::Result<Option<String>> {
    if let Some(server) = load_balancer(service) {
        return Ok(Some(server));
    }
    let Some(port) = api_port(service).and_then(|port| port.node_port?.try_into().ok()) else { return Ok(None) };
    let nodes = Api::<Node>::all(cluster.client.clone()).list(&ListParams::default()).await;
    let nodes = nodes.explain("can't list nodes for the tenant's node port; give --tenant-server")?;
    let address = nodes.iter().find_map(ready_address).context("no node is ready to serve the tenant's node port")?;
    Ok(Some(url(address, port)))
}

fn load_balancer(service: &Service) -> Option<String> {
    let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?;
    Some(url(ingress.hostname.as_ref().or(ingress.ip.as_ref())?, api_port(service)?.port.try_into().ok()?))
}

fn api_port(service: &Service) -> Option<&ServicePort> {
    let ports = service.spec.as_ref()?.ports.as_ref()?;
    ports.iter().find(|port| port.port == i32::from(API_PORT)).or(ports.first())
}

fn ready_address(node: &Node) -> Option<&str> {
    let status = node.status.as_ref()?;
    status.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
    Some(&status.addresses.as_ref()?.iter().find(|address| address.type_ == "InternalIP")?.address)
}

fn url(host: &str, port: u16) -> String {
    match host.parse::<IpAddr>() {
        Ok(address) => format!("https://{}", SocketAddr::new(address, port)),
        Err(_) => format!("https://{host}:{port}"),
    }
}

fn redirect(kubeconfig: &mut Kubeconfig, server: &str, tls_server_name: Option<&str>) {
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        cluster.server = Some(server.into());
        if let Some(name) = tls_server_name {
            cluster.tls_server_name = Some(name.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_load_balancer_is_found_by_name_or_address() {
        let server = |ingress| {
            let service = json!({"spec": {"ports": [{"port": 7443}]}, "metadata": {}, "status": {"loadBalancer": {"ingress": ingress}}});
            load_balancer(&serde_json::from_value(service).unwrap())
        };
        assert_eq!(server(json!([{"ip": "fd00::1"}])).unwrap(), "https://[fd00::1]:7443");
        assert_eq!(server(json!([{"hostname": "lb.example"}])).unwrap(), "https://lb.example:7443");
        assert_eq!(server(json!([])), None);
    }
}
