//! Who the tenants are and which pods of this node are theirs. It answers from memory, so it goes on answering while
//! the super apiserver is down.

mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::sync::watch::Sender;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use vc_tenancy::{Owner, Pin, VirtualCluster, keys, names};
use vn_agent_protocol::Refusal;
use vn_agent_protocol::names::PodNames;
use vn_agent_protocol::route::PodRequest;

use crate::options::Limits;
use crate::tenant::Tenant;

/// A tenant can hear of its new pod a moment before the agent does.
const CATCH_UP: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Directory {
    state: Sender<State>,
    limits: Limits,
    expired: CancellationToken,
}

/// Namespace and name in the super cluster.
type Key = (String, String);

#[derive(Debug, Default)]
struct State {
    clusters: HashMap<Key, Cluster>,
    namespaces: HashMap<Key, Owner>,
    pods: HashMap<Key, Pod>,
    /// By UID. A tenant outlives changes to its VirtualCluster, and so do its sessions.
    tenants: HashMap<String, Arc<Tenant>>,
    /// `None` for a certificate that two tenants claim.
    pins: HashMap<Pin, Option<Arc<Tenant>>>,
}

#[derive(Debug, PartialEq)]
struct Cluster {
    uid: String,
    key: String,
    pins: Vec<Pin>,
}

impl Cluster {
    fn if_served(cluster: &VirtualCluster) -> Option<Self> {
        let pins = cluster.status.as_ref().filter(|_| cluster.is_served())?.kubelet_client_certificate_hashes.clone();
        Some(Self { uid: cluster.metadata.uid.clone()?, key: cluster.cluster_key()?.to_owned(), pins })
    }
}

#[derive(Debug)]
struct Pod {
    cluster_key: String,
    names: Arc<PodNames>,
}

impl Pod {
    fn if_synced(metadata: &ObjectMeta) -> Option<Self> {
        let annotation = |key| metadata.annotations.as_ref()?.get(key).cloned();
        let names = PodNames {
            name: metadata.name.clone()?,
            long_name: annotation(keys::NAME),
            tenant_namespace: annotation(keys::NAMESPACE)?,
            tenant_uid: annotation(keys::UID)?,
            super_namespace: metadata.namespace.clone()?,
            super_uid: metadata.uid.clone()?,
            containers: annotation(keys::CONTAINERS)?.split(',').map(str::to_owned).collect(),
        };
        Some(Self { cluster_key: annotation(keys::CLUSTER)?, names: Arc::new(names) })
    }
}

impl State {
    /// Both the pod and its namespace must say so.
    fn owns(&self, tenant: &Tenant, pod: &Pod) -> bool {
        let owner = self.namespaces.get(&(String::new(), pod.names.super_namespace.clone()));
        pod.cluster_key == tenant.cluster_key
            && owner.is_some_and(|owner| owner.holds(&tenant.uid, &pod.names.tenant_namespace))
    }

    /// Whatever is not the tenant's looks the same as what does not exist.
    fn resolve(&self, tenant: &Tenant, request: &PodRequest) -> Result<Arc<PodNames>, Refusal> {
        let PodRequest { namespace, pod, uid, action } = request;
        let super_namespace = names::super_namespace(&tenant.cluster_key, namespace);
        let super_name = names::super_pod_name(&super_namespace, pod);
        let found = self.pods.get(&(super_namespace, super_name));
        let names = found.filter(|found| self.owns(tenant, found)).map(|found| &found.names).filter(|names| {
            names.tenant_namespace == *namespace
                && names.long_name.as_ref().unwrap_or(&names.name) == pod
                && uid.as_ref().is_none_or(|uid| *uid == names.tenant_uid)
        });
        let missing = match (names, action.container()) {
            (None, _) => format!("pod {namespace}/{pod} does not exist on this node"),
            (Some(names), Some(container)) if !names.has_container(container) => {
                format!("container {container} does not exist in pod {namespace}/{pod}")
            }
            (Some(names), _) => return Ok(names.clone()),
        };
        Err(Refusal::new(StatusCode::NOT_FOUND, missing))
    }

    /// Brings `tenants` and `pins` into line with `clusters`, and cuts off the tenants that have gone.
    fn settle_tenants(&mut self, limits: Limits, expired: &CancellationToken) {
        let mut former = std::mem::take(&mut self.tenants);
        self.pins.clear();
        for ((namespace, name), cluster) in &self.clusters {
            let tenant = former.remove(&cluster.uid).unwrap_or_else(|| {
                let (uid, key) = (cluster.uid.clone(), cluster.key.clone());
                Arc::new(Tenant::new(format!("{namespace}/{name}"), uid, key, limits, expired))
            });
            for pin in &cluster.pins {
                let holder = self.pins.entry(pin.clone()).or_insert_with(|| Some(tenant.clone()));
                holder.take_if(|holder| holder.uid != tenant.uid);
            }
            self.tenants.insert(cluster.uid.clone(), tenant);
        }
        for tenant in former.values() {
            tracing::info!(tenant = tenant.name, "no longer served");
            tenant.cut_off.cancel();
        }
    }
}

impl Directory {
    pub fn new(limits: Limits, expired: CancellationToken) -> Self {
        Self { state: Sender::default(), limits, expired }
    }

    pub fn identify(&self, pin: &Pin) -> Option<Arc<Tenant>> {
        self.state.borrow().pins.get(pin)?.clone()
    }

    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.state.borrow().tenants.values().cloned().collect()
    }

    pub fn owner_of(&self, super_namespace: &str) -> Option<Owner> {
        self.state.borrow().namespaces.get(&(String::new(), super_namespace.into())).cloned()
    }

    pub fn pods_of(&self, tenant: &Tenant) -> Vec<Arc<PodNames>> {
        let state = self.state.borrow();
        state.pods.values().filter(|pod| state.owns(tenant, pod)).map(|pod| pod.names.clone()).collect()
    }

    pub async fn resolve(&self, tenant: &Tenant, request: &PodRequest) -> Result<Arc<PodNames>, Refusal> {
        let mut changes = self.state.subscribe();
        // Whether the pod came or the time ran out, the answer is what is known then.
        let _ = timeout(CATCH_UP, changes.wait_for(|state| state.resolve(tenant, request).is_ok())).await;
        self.state.borrow().resolve(tenant, request)
    }
}
