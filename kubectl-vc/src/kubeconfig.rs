//! `kubectl vc kubeconfig`, and how every command gets and stores a tenant's kubeconfig.

use std::fs;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use k8s_openapi::api::core::v1::{Node, Secret, Service};
use kube::api::ListParams;
use kube::config::Kubeconfig;
use kube::{Api, ResourceExt};
use tempfile::NamedTempFile;
use vc_tenancy::{ADMIN_KUBECONFIG, VirtualCluster};

use crate::super_cluster::{Explain, SuperCluster};
use crate::wait::State;

const API_PORT: u16 = 6443;
/// A name in every tenant apiserver's certificate, so that TLS is verified at any address.
const TLS_SERVER_NAME: &str = "kubernetes";

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// Where to write it; - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    server: ServerOptions,
}

#[derive(Args)]
pub struct ServerOptions {
    /// Where you reach the tenant's apiserver, such as https://127.0.0.1:6443 for a port-forward [default: its
    /// load balancer, node port or ClusterIP]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    tenant_server: Option<String>,
}

fn https_url(text: &str) -> anyhow::Result<String> {
    ensure!(text.strip_prefix("https://").is_some_and(|rest| !rest.is_empty()), "give it as https://HOST:PORT");
    Ok(text.into())
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let destination = Destination::new(options.output)?;
    let vc = cluster.target(&options.name)?.get().await?;
    destination.write(&fetch(cluster, &vc, &options.server).await?)
}

/// The tenant's admin kubeconfig, in YAML.
pub async fn fetch(cluster: &SuperCluster, vc: &VirtualCluster, options: &ServerOptions) -> anyhow::Result<String> {
    let address = vc.status.as_ref().and_then(|status| status.api_server.as_ref());
    let Some((root, address)) = vc.cluster_key().zip(address).filter(|_| vc.is_served()) else {
        bail!("virtualcluster/{} is not running: {}", vc.name_any(), State::of(vc).message());
    };
    let secret = Api::<Secret>::namespaced(cluster.client.clone(), root).get(ADMIN_KUBECONFIG).await;
    let mut files = secret.explain("can't read the tenant's kubeconfig")?.data.unwrap_or_default();
    let yaml = String::from_utf8(files.remove(ADMIN_KUBECONFIG).context("the tenant's kubeconfig is empty")?.0)?;
    let server = match &options.tenant_server {
        Some(server) => Some(server.clone()),
        None => exposed_server(cluster, root, &address.service).await?,
    };
    match server {
        Some(server) => redirect(&yaml, &server),
        None => Ok(yaml),
    }
}

async fn exposed_server(cluster: &SuperCluster, root: &str, service: &str) -> anyhow::Result<Option<String>> {
    let service = Api::<Service>::namespaced(cluster.client.clone(), root).get(service).await;
    let service = service.explain("can't read the Service of the tenant's apiserver")?;
    if let Some(server) = load_balancer(&service) {
        return Ok(Some(server));
    }
    let Some(port) = node_port(&service) else { return Ok(None) };
    let nodes = Api::<Node>::all(cluster.client.clone()).list(&ListParams::default()).await;
    let nodes = nodes.explain("can't list nodes for the tenant's node port; give --tenant-server")?;
    let address = nodes.iter().find_map(ready_address).context("no node is ready to serve the tenant's node port")?;
    Ok(Some(url(address, port)))
}

fn load_balancer(service: &Service) -> Option<String> {
    let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?;
    Some(url(ingress.hostname.as_ref().or(ingress.ip.as_ref())?, API_PORT))
}

fn node_port(service: &Service) -> Option<u16> {
    let ports = service.spec.as_ref()?.ports.as_ref()?;
    ports.iter().find(|port| port.port == i32::from(API_PORT))?.node_port?.try_into().ok()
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

fn redirect(yaml: &str, server: &str) -> anyhow::Result<String> {
    let mut kubeconfig = Kubeconfig::from_yaml(yaml).context("the tenant's kubeconfig is damaged")?;
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        cluster.server = Some(server.into());
        cluster.tls_server_name = Some(TLS_SERVER_NAME.into());
    }
    Ok(serde_saphyr::to_string(&kubeconfig)?)
}

pub enum Destination {
    StandardOutput,
    File(PathBuf),
}

impl Destination {
    /// Fails now, and not after a long wait, if the file can't be written.
    pub fn new(path: PathBuf) -> anyhow::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::StandardOutput);
        }
        let exists = path.exists();
        ensure!(!exists || path.is_file(), "can't write {}: it is not a regular file", path.display());
        // A link stays, and the file behind it is replaced.
        let path = if exists && path.is_symlink() { fs::canonicalize(path)? } else { path };
        draft(&path)?;
        Ok(Self::File(path))
    }

    /// The file has mode 0600 and all of its content from its first moment.
    pub fn write(&self, kubeconfig: &str) -> anyhow::Result<()> {
        let Self::File(path) = self else { return Ok(crate::print(kubeconfig)?) };
        let mut draft = draft(path)?;
        let written = draft.write_all(kubeconfig.as_bytes()).and_then(|()| Ok(draft.persist(path)?));
        written.map(drop).with_context(|| format!("can't write {}", path.display()))
    }
}

fn draft(path: &Path) -> anyhow::Result<NamedTempFile> {
    NamedTempFile::new_in(path.parent().unwrap_or(path))
        .map_err(|error| anyhow::anyhow!("can't write {}: {}", path.display(), error.kind()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use serde_json::json;

    use super::*;

    #[test]
    fn a_readable_file_is_replaced_by_a_private_one_even_behind_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
        fs::write(&file, "an older and longer text").unwrap();
        fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
        symlink(&file, &link).unwrap();
        Destination::new(link).unwrap().write("new").unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "new");
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }

    #[test]
    fn a_bad_path_fails_early() {
        let folder = tempfile::tempdir().unwrap();
        assert!(Destination::new(folder.path().join("missing/file")).is_err());
        assert!(Destination::new(folder.path().into()).is_err());
    }

    #[test]
    fn a_load_balancer_is_found_by_name_or_address() {
        let server = |ingress| {
            let service = json!({"metadata": {}, "status": {"loadBalancer": {"ingress": ingress}}});
            load_balancer(&serde_json::from_value(service).unwrap())
        };
        assert_eq!(server(json!([{"ip": "fd00::1"}])).unwrap(), "https://[fd00::1]:6443");
        assert_eq!(server(json!([{"hostname": "lb.example"}])).unwrap(), "https://lb.example:6443");
        assert_eq!(server(json!([])), None);
    }
}
