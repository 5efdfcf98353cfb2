//! Connects to the members of a tenant's etcd.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::ListParams;
use tokio::net::TcpStream;
use vc_snapshot::etcd::Etcd;
use vc_tenancy::control_plane::{ETCD_CLIENTS, ETCD_PORT};
use vc_tenancy::keys;

use crate::component::Component;
use crate::halt::During;
use crate::root::Root;

/// Few, since a tenant can make each as large as etcd allows.
const PAGE_KEYS: u8 = 10;
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

pub async fn pods(root: &Root) -> anyhow::Result<Vec<Pod>> {
    let of_etcd = ListParams::default().labels(&format!("{}={}", keys::COMPONENT, Component::Etcd.name()));
    Ok(root.api::<Pod>().list(&of_etcd).await.during("list etcd's pods")?.items)
}

pub async fn client_certificate(root: &Root) -> anyhow::Result<Secret> {
    for name in ETCD_CLIENTS {
        if let Some(secret) = root.api().get_opt(name).await.during("read the client certificate for etcd")? {
            return Ok(secret);
        }
    }
    anyhow::bail!("the tenant's ClusterVersion mounts none of the Secrets {ETCD_CLIENTS:?}")
}

pub async fn connect(pod: &Pod, certificate: &Secret) -> anyhow::Result<Etcd> {
    let address = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse::<IpAddr>().ok());
    let address = address.context("its pod has no address")?;
    let connecting = async {
        let stream = TcpStream::connect((address, ETCD_PORT)).await?;
        stream.set_nodelay(true)?;
        Etcd::over(stream, certificate, PAGE_KEYS).await
    };
    tokio::time::timeout(CONNECT_DEADLINE, connecting).await.context("etcd does not answer")?
}
