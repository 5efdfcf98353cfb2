//! Keeps the survey of the super cluster's addresses current.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ipnet::IpNet;
use serde_json::Value;
use tokio::sync::Notify;

use crate::api::{ApiError, Key, Resource, found};
use crate::json::Json;
use crate::kinds::Kind;
use crate::lock;
use crate::policy::survey::Survey;
use crate::shared::Shared;

/// Kubernetes has them from 1.33, so they are asked for and not watched.
const SERVICE_CIDRS: Resource = Resource::new("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs");
/// Nodes come in bursts, and a survey reads all of them.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Surveyor {
    survey: Mutex<Arc<Survey>>,
    outdated: Notify,
    has_ipv6_pods: AtomicBool,
}

impl Surveyor {
    pub fn survey(&self) -> Arc<Survey> {
        lock(&self.survey).clone()
    }

    pub(super) fn note_node_change(&self) {
        self.outdated.notify_one();
    }

    pub(super) fn note_ipv6_pod(&self) {
        if !self.has_ipv6_pods.swap(true, Relaxed) {
            self.outdated.notify_one();
        }
    }
}

/// Makes the first survey, and returns the task that makes the later ones.
pub async fn start(shared: Arc<Shared>) -> Result<impl Future<Output = ()>, ApiError> {
    let mut ranges = service_ranges(&shared).await?;
    renew(&shared, &ranges);
    Ok(async move {
        loop {
            tokio::time::sleep(PAUSE).await;
            let outdated = tokio::time::timeout(shared.settings.scan_interval(), shared.surveyor.outdated.notified());
            let mut is_outdated = outdated.await.is_ok();
            match service_ranges(&shared).await {
                Ok(present) if present != ranges => (ranges, is_outdated) = (present, true),
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "can't list ServiceCIDRs"),
            }
            if is_outdated {
                renew(&shared, &ranges);
            }
        }
    })
}

async fn service_ranges(shared: &Shared) -> Result<Vec<IpNet>, ApiError> {
    let body = found(shared.cluster.api.get_bytes(&SERVICE_CIDRS.collection("")).await)?;
    let list: Value = body.map(|body| serde_json::from_slice(&body)).transpose()?.unwrap_or_default();
    let listed = list["items"].items().iter().flat_map(|item| item["spec"]["cidrs"].items());
    let listed = listed.filter_map(|range| range.text().parse().ok());
    Ok(listed.chain(shared.settings.service_ranges.iter().copied()).collect())
}

fn renew(shared: &Shared, service_ranges: &[IpNet]) {
    let nodes = shared.cluster.all(Kind::Node).into_iter().map(|node| node.value());
    let new = Arc::new(Survey::new(nodes, service_ranges, shared.surveyor.has_ipv6_pods.load(Relaxed)));
    let old = std::mem::replace(&mut *lock(&shared.surveyor.survey), new.clone());
    if old == new {
        return;
    }
    if let Ok(policy) = shared.settings.policy_for("", "") {
        for advice in new.advice(&policy.network) {
            tracing::warn!(advice, "the nodes are too many to list in NetworkPolicies");
        }
    }
    for tenant in shared.tenants() {
        let network = &tenant.profile.policy.network;
        if old.outside(network) != new.outside(network) {
            [Kind::Namespace, Kind::NetworkPolicy, Kind::EndpointSlice]
                .into_iter()
                .for_each(|it| tenant.enqueue_all(it));
        }
        for (name, copy) in tenant.super_namespaces() {
            if !super::present_openings(shared, copy.key.name()).is_empty() {
                tenant.enqueue(Kind::Namespace, Key::global(&name));
            }
        }
    }
}
