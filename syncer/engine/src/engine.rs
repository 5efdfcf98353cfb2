//! What all tenants of one replica share: the view of the super cluster, and the workers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Notify;

use crate::api::{Api, Key};
use crate::cache::{Cluster, Side};
use crate::engine::{Workers, routing};
use crate::kinds::Kind;
use crate::kinds::network::surveyor::Surveyor;
use crate::lock;
use crate::metrics::Metrics;
use crate::server::Identity;
use crate::settings::Settings;
use crate::shard::Fence;
use crate::tenant::Tenant;

pub struct Shared {
    pub cluster: Cluster,
    pub workers: Workers,
    pub metrics: Metrics,
    pub settings: Arc<Settings>,
    /// The namespace that VirtualCluster is installed in.
    pub namespace: String,
    pub identity: Identity,
    pub fence: Fence,
    pub surveyor: Surveyor,
    /// Told when the tenants, or what is to be reported about them, may have changed.
    pub fleet_changed: Notify,
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
}

impl Shared {
    pub fn new(
        api: Api,
        fence: Fence,
        identity: Identity,
        namespace: &str,
        settings: &Arc<Settings>,
        metrics: &Metrics,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let on_change = move |change| this.upgrade().iter().for_each(|this| routing::super_changed(this, &change));
            Self {
                cluster: Cluster::new(api, Side::Super, usize::MAX, on_change),
                workers: Workers::default(),
                metrics: metrics.clone(),
                settings: settings.clone(),
                namespace: namespace.to_owned(),
                identity,
                fence,
                surveyor: Surveyor::default(),
                fleet_changed: Notify::new(),
                tenants: Mutex::default(),
            }
        })
    }

    /// The kinds that the operator has not switched off.
    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        let is_on = |kind: &Kind| self.settings.ingress || !matches!(kind, Kind::Ingress | Kind::IngressClass);
        Kind::ALL.iter().copied().filter(is_on)
    }

    pub fn tenant(&self, vc_uid: &str) -> Option<Arc<Tenant>> {
        lock(&self.tenants).get(vc_uid).cloned()
    }

    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        lock(&self.tenants).values().cloned().collect()
    }

    /// The tenant that a super namespace belongs to, if this replica syncs it, and its name for that namespace.
    pub fn tenant_of(&self, super_namespace: &str) -> Option<(Arc<Tenant>, String)> {
        let namespace = self.cluster.cached(Kind::Namespace, &Key::global(super_namespace))?;
        let owner = namespace.owner.as_ref()?;
        Some((self.tenant(&owner.vc_uid)?, owner.tenant_namespace()?.to_owned()))
    }

    pub fn attach(&self, tenant: &Arc<Tenant>) {
        lock(&self.tenants).insert(tenant.profile.uid.clone(), tenant.clone());
        self.workers.open(tenant);
        self.metrics.tenants.inc();
    }

    pub fn detach(&self, tenant: &Tenant) {
        self.workers.close(tenant);
        let mut tenants = lock(&self.tenants);
        if tenants.get(&tenant.profile.uid).is_some_and(|attached| attached.lane == tenant.lane) {
            tenants.remove(&tenant.profile.uid);
            self.metrics.tenants.dec();
        }
    }
}
