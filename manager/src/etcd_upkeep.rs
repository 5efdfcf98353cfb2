//! Looks at every running tenant's etcd once a minute, frees its space and replaces a lost member.

mod replacement;
mod space;

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::reflector::Store;
use tokio::time::{MissedTickBehavior, timeout};
use vc_snapshot::etcd::{Etcd, Status};
use vc_tenancy::VirtualCluster;
use vc_tenancy::pod::is_ready;

use crate::manager::Manager;
use crate::tenant_metrics::EtcdSpace;
use crate::{etcd_member, namespaces};

const ROUND: Duration = Duration::from_mins(1);
const AT_ONCE: usize = 16;
const STATUS_DEADLINE: Duration = Duration::from_secs(5);
const TENANT_DEADLINE: Duration = Duration::from_mins(5);

/// One that answers.
struct Member<'a> {
    pod: &'a Pod,
    etcd: Etcd,
    status: Status,
}

pub async fn run(manager: &Manager, tenants: Store<VirtualCluster>) {
    let mut rounds = tokio::time::interval(ROUND);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        let running = tenants.state_filter(|vc| vc.is_served() && vc.spec.imported.is_none() && !vc.spec.restoring);
        let each = stream::iter(running).for_each_concurrent(AT_ONCE, |vc| async move {
            if let Err(error) =
                timeout(TENANT_DEADLINE, tend(manager, &vc)).await.unwrap_or_else(|late| Err(late.into()))
            {
                tracing::warn!(tenant = vc.reference(), error = format!("{error:#}"), "can't look after etcd");
            }
        });
        each.await;
    }
}

async fn tend(manager: &Manager, vc: &VirtualCluster) -> anyhow::Result<()> {
    let Some(root) = namespaces::find_root(manager, vc).await? else { return Ok(()) };
    let (pods, certificate) = tokio::try_join!(etcd_member::pods(&root), etcd_member::client_certificate(&root))?;
    let mut members = Vec::new();
    for pod in pods.iter().filter(|pod| is_ready(pod)) {
        let mut etcd = etcd_member::connect(pod, &certificate).await?;
        members.push(Member { pod, status: timeout(STATUS_DEADLINE, etcd.status()).await??, etcd });
    }
    let Some(quota) = pods.first().map(space::quota) else { return Ok(()) };
    let earlier_size = manager.metrics.tenants.etcd(vc).map_or(0, |space| space.size);
    // Each member is deaf while it is defragmented, which the others must be able to make up for.
    let outcome =
        if members.len() == pods.len() { space::free(vc, &mut members, quota, earlier_size).await } else { Ok(()) };
    if let Some(fullest) = members.iter().map(|member| &member.status).max_by_key(|status| status.size) {
        manager.metrics.tenants.note_etcd(vc, EtcdSpace { size: fullest.size, in_use: fullest.size_in_use, quota });
    }
    if pods.len() > 1 {
        replacement::replace_lost(vc, &root, &pods, &mut members).await?;
    }
    outcome
}
