//! Takes a snapshot of a tenant that is awake, through a port-forward to its etcd.

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use vc_snapshot::Source;
use vc_snapshot::encryption::Recipient;
use vc_snapshot::etcd::Etcd;
use vc_tenancy::VirtualCluster;
use vc_tenancy::control_plane::{ETCD_CLIENTS, ETCD_PORT, SIGNING_KEYS};
use vc_tenancy::pod::is_ready;

use crate::api::Explain;
use crate::private_file::PrivateFile;
use crate::super_cluster::SuperCluster;
use crate::tunnel;
use crate::wait::State;

/// Many, since each page is a round trip from this machine.
const PAGE_KEYS: u8 = 200;

/// Returns the number of objects.
pub async fn save(
    cluster: &SuperCluster,
    vc: &VirtualCluster,
    recipients: &[Recipient],
    file: &PrivateFile,
) -> anyhow::Result<usize> {
    let (draft, outcome) = vc_snapshot::save(source(cluster, vc).await?, recipients, file.draft()?).await?;
    let objects = outcome.with_context(|| format!("nothing was written to {file}"))?;
    file.publish(draft).map(|()| objects)
}

pub async fn source<'a>(cluster: &SuperCluster, vc: &'a VirtualCluster) -> anyhow::Result<Source<'a>> {
    let Some(root) = vc.cluster_key().filter(|_| vc.is_served() && !vc.spec.restoring && !vc.spec.recovering) else {
        bail!("virtualcluster/{} is not running: {}", vc.name_any(), State::of(vc).message());
    };
    let (secrets, mut signing_keys) = (Api::<Secret>::namespaced(cluster.client.clone(), root), Vec::new());
    for name in SIGNING_KEYS {
        signing_keys.push(secrets.get(name).await.explain("can't read the tenant's keys")?);
    }
    Ok(Source { vc, etcd: connect(cluster, root).await?, signing_keys, taken_at: Timestamp::now(), backup: None })
}

pub async fn connect(cluster: &SuperCluster, root: &str) -> anyhow::Result<Etcd> {
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), root).list(&ListParams::default()).await;
    let mut pods = pods.explain("can't list the tenant's control plane")?.into_iter();
    let pod = pods.find(|pod| pod.name_any().starts_with("etcd-") && is_ready(pod));
    let pod = pod.context("no member of the tenant's etcd is ready")?.name_any();
    let secrets = Api::<Secret>::namespaced(cluster.client.clone(), root);
    for name in ETCD_CLIENTS {
        if let Some(secret) = secrets.get_opt(name).await.explain("can't read the client certificate for etcd")? {
            let stream = tunnel::forward(&cluster.streaming_client, root, &pod, ETCD_PORT).await?;
            return Etcd::over(stream, &secret, PAGE_KEYS).await;
        }
    }
    bail!("the tenant's ClusterVersion mounts none of the Secrets {ETCD_CLIENTS:?}")
}
