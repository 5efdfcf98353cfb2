//! Keeps the survey of the super cluster's addresses current.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ipnet::IpNet;
use serde_json::Value;
use syncer_cache::api::{Api, ApiError, Resource, found};
use syncer_cache::{Change, lock};
use syncer_engine::{Handler, Interest, Platform};
use syncer_translate::Key;
use syncer_translate::json::Json;
use syncer_translate::policy::survey::Survey;
use tokio::sync::Notify;

use crate::catalog::{
    ADDRESS, ENDPOINT_SLICE, NAMESPACE, NETWORK_POLICY, NODE, NOT_COPIES, OTHER_POD, POD, USES_NODE_DNS,
};

/// Kubernetes has them from 1.33, so they are asked for and not watched.
pub const SERVICE_CIDRS: Resource = Resource::new("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs");
/// Nodes come in bursts, and a survey reads all of them.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Surveyor {
    survey: Mutex<Arc<Survey>>,
    /// Those of the ServiceCIDRs beside `kubernetes`.
    added_service_ranges: Mutex<Vec<IpNet>>,
    outdated: Notify,
    has_ipv6_pods: AtomicBool,
}

/// Has the pods watched that are no copies, too.
pub(crate) fn handler() -> Handler {
    Handler {
        interests: vec![
            Interest::InSuperCluster(NODE, on_node),
            Interest::InSuperCluster(POD, on_pod),
            Interest::InSuperCluster(OTHER_POD, on_pod),
        ],
        ..Handler::watched(OTHER_POD, NOT_COPIES)
    }
}

pub(crate) fn survey(platform: &Platform) -> Arc<Survey> {
    lock(&platform.state::<Surveyor>().survey).clone()
}

pub fn added_service_ranges(platform: &Platform) -> Vec<IpNet> {
    lock(&platform.state::<Surveyor>().added_service_ranges).clone()
}

fn on_node(platform: &Platform, change: &Change) {
    if change.changed_tags().next().is_some() {
        platform.state::<Surveyor>().outdated.notify_one();
    }
}

fn on_pod(platform: &Platform, change: &Change) {
    if ADDRESS.addresses(change.changed_tags()).any(|address| address.is_ipv6()) {
        let surveyor = platform.state::<Surveyor>();
        if !surveyor.has_ipv6_pods.swap(true, Relaxed) {
            surveyor.outdated.notify_one();
        }
    }
}

/// Makes the first survey, and returns the task that makes the later ones.
pub async fn start(platform: Arc<Platform>) -> Result<impl Future<Output = ()>, ApiError> {
    let mut ranges = service_ranges(&platform).await?;
    renew(&platform, &ranges);
    Ok(async move {
        loop {
            tokio::time::sleep(PAUSE).await;
            let surveyor = platform.state::<Surveyor>();
            let outdated = tokio::time::timeout(platform.settings.scan_interval(), surveyor.outdated.notified());
            let mut is_outdated = outdated.await.is_ok();
            match service_ranges(&platform).await {
                Ok(present) if present != ranges => (ranges, is_outdated) = (present, true),
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "can't list ServiceCIDRs"),
            }
            if is_outdated {
                renew(&platform, &ranges);
            }
        }
    })
}

async fn service_ranges(platform: &Platform) -> Result<Vec<IpNet>, ApiError> {
    let listed = listed_service_ranges(&platform.super_cluster.api).await?.unwrap_or_default();
    let added = listed.iter().filter(|(name, _)| name != "kubernetes").map(|(_, range)| *range);
    *lock(&platform.state::<Surveyor>().added_service_ranges) = added.collect();
    Ok(listed.into_iter().map(|(_, range)| range).chain(platform.settings.service_ranges.iter().copied()).collect())
}

/// Each range with the name of its ServiceCIDR. `None` for an apiserver that is too old to have them.
pub async fn listed_service_ranges(api: &Api) -> Result<Option<Vec<(String, IpNet)>>, ApiError> {
    let Some(body) = found(api.read(&SERVICE_CIDRS, &SERVICE_CIDRS.collection("")).await)? else { return Ok(None) };
    let (list, mut ranges) = (serde_json::from_slice::<Value>(&body)?, Vec::new());
    for item in list["items"].items() {
        let own = item["spec"]["cidrs"].items().iter().filter_map(|range| range.text().parse().ok());
        ranges.extend(own.map(|range| (item["metadata"]["name"].text().to_owned(), range)));
    }
    Ok(Some(ranges))
}

fn renew(platform: &Platform, service_ranges: &[IpNet]) {
    let nodes = platform.super_cluster.all(NODE).into_iter().map(|node| node.value());
    let new = Arc::new(Survey::new(nodes, service_ranges, platform.state::<Surveyor>().has_ipv6_pods.load(Relaxed)));
    let old = std::mem::replace(&mut *lock(&platform.state::<Surveyor>().survey), new.clone());
    if old == new {
        return;
    }
    if let Ok(policy) = platform.settings.policy_for("", "") {
        for advice in new.advice(&policy.network) {
            tracing::warn!(advice, "the nodes are too many to list in NetworkPolicies");
        }
    }
    for tenant in platform.tenants() {
        let network = &tenant.profile.policy.network;
        if old.outside(network) != new.outside(network) {
            [NAMESPACE, NETWORK_POLICY, ENDPOINT_SLICE].into_iter().for_each(|kind| tenant.enqueue_all(kind));
        } else if old.possible_resolvers(network) != new.possible_resolvers(network) && network.resolvers.is_empty() {
            for (name, namespace) in tenant.super_namespaces() {
                if platform.super_cluster.has(POD, &USES_NODE_DNS.key(Key::global(&namespace))) {
                    tenant.enqueue(NAMESPACE, Key::global(&name));
                }
            }
        }
    }
}
