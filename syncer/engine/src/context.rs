//! All that a handler can reach: both sides' caches, the queue, the quota and its own state.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use syncer_cache::{Cluster, Entry, Kind, lock};
use syncer_translate::policy::quota::Ledger;
use syncer_translate::settings::Settings;
use syncer_translate::{Key, Profile};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::metrics::Metrics;
use crate::outcome::{Next, Outcome, Problem};
use crate::ownership::{self, NAMESPACE};
use crate::queue::{Cause, Lane, LaneId, Request, Urgency};
use crate::slots::Slots;
use crate::workers::{Job, Workers};

pub type Handler = crate::handler::Handler<Context, Platform>;
pub type Interest = crate::handler::Interest<Context, Platform>;
pub type Registry = crate::registry::Registry<Context, Platform>;

/// What all tenants of a replica share. It lives as long as the process.
pub struct Platform {
    pub super_cluster: Arc<Cluster>,
    pub settings: Arc<Settings>,
    /// The namespace that VirtualCluster is installed in.
    pub namespace: String,
    pub metrics: Metrics,
    pub registry: Registry,
    pub(crate) workers: Arc<Workers>,
    /// Those that this replica holds, connected or not, by UID.
    pub(crate) tenants: Mutex<HashMap<String, Arc<Context>>>,
    pub(crate) state: Slots,
}

/// One tenant under one profile. A new profile makes a new context, which shares all else with this one.
pub struct Context {
    pub profile: Profile,
    pub cluster: Arc<Cluster>,
    pub super_cluster: Arc<Cluster>,
    pub platform: Arc<Platform>,
    pub(crate) held: Arc<Held>,
}

/// What lives for as long as this replica holds a tenant, beside its caches.
pub(crate) struct Held {
    pub lane: LaneId,
    pub ledger: Mutex<Ledger<(Kind, Key)>>,
    pub state: Slots,
    pub kinds_changed: watch::Sender<()>,
}

impl Platform {
    /// The one value of this type in the process.
    pub fn state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.state.get()
    }

    pub fn tenant(&self, vc_uid: &str) -> Option<Arc<Context>> {
        lock(&self.tenants).get(vc_uid).cloned()
    }

    pub fn tenants(&self) -> Vec<Arc<Context>> {
        lock(&self.tenants).values().cloned().collect()
    }

    /// The tenant that a super namespace belongs to, if this replica holds it, and its name for that namespace.
    pub fn tenant_of(&self, super_namespace: &str) -> Option<(Arc<Context>, String)> {
        let namespace = self.super_cluster.cached(NAMESPACE, &Key::global(super_namespace))?;
        let (vc_uid, name) = ownership::tenant_of(&namespace)?;
        Some((self.tenant(vc_uid)?, name.to_owned()))
    }

    /// The same for a namespace that holds a control plane.
    pub fn tenant_rooted_in(&self, super_namespace: &str) -> Option<Arc<Context>> {
        self.tenant(ownership::root_of(&*self.super_cluster.cached(NAMESPACE, &Key::global(super_namespace))?)?)
    }
}

impl Context {
    /// This tenant's one value of this type.
    pub fn state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.held.state.get()
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger<(Kind, Key)>> {
        lock(&self.held.ledger)
    }

    pub fn enqueue(&self, kind: Kind, key: Key) {
        if let Some(handler) = self.platform.registry.get(kind) {
            self.push(Job { kind, key }, handler.urgency, Cause::Other);
        }
    }

    /// Says that [`Handler::is_granted`] may have another answer now.
    pub fn note_kinds_changed(&self) {
        self.held.kinds_changed.send_replace(());
    }

    /// Hears of that.
    pub fn kinds_changes(&self) -> watch::Receiver<()> {
        self.held.kinds_changed.subscribe()
    }

    /// Queues the copies of a kind, under the tenant's names.
    pub fn enqueue_copies(&self, kind: Kind) {
        for (namespace, super_namespace) in self.super_namespaces() {
            for copy in self.super_cluster.in_namespace(kind, &super_namespace) {
                copy.original_name(kind).into_iter().for_each(|name| self.enqueue(kind, Key::new(&namespace, name)));
            }
        }
    }

    /// Queues the tenant's objects of a kind.
    pub fn enqueue_all(&self, kind: Kind) {
        self.cluster.all(kind).iter().for_each(|entry| self.enqueue(kind, entry.key.clone()));
    }

    pub(crate) fn push(&self, job: Job, urgency: Urgency, cause: Cause) {
        let bytes = self.cluster.cached(job.kind, &job.key).map_or(0, |it| it.size.try_into().unwrap_or(u32::MAX));
        self.platform.workers.edit(self.held.lane, |lane, now| lane.push(job, Request { urgency, cause, bytes }, now));
    }

    /// Does another object's work within this job, for one that this one needs.
    pub async fn reconcile(&self, kind: Kind, key: &Key) -> Outcome {
        let Some(handler) = self.platform.registry.get(kind) else { return Ok(Next::Rest) };
        (handler.reconcile)(self, handler.kind, key).await
    }

    /// Counts what was written to the super cluster for this tenant.
    pub fn spend(&self, bytes: usize) {
        if bytes > 0 {
            self.platform.workers.edit(self.held.lane, |lane, now| lane.budget.spend(bytes, now));
        }
    }

    /// Tells the queue how many objects wait outside it, so that it knows a burst when it sees one.
    pub fn note_held_back(&self, count: usize) {
        self.platform.workers.edit(self.held.lane, |lane, _| lane.held_back = count);
    }

    pub fn has_burst(&self) -> bool {
        self.platform.workers.read(self.held.lane, Lane::has_burst).unwrap_or_default()
    }

    /// Fails while the tenant has written more than it may. Ask before a write that can wait.
    pub fn check_budget(&self) -> Result<(), Problem> {
        let until = self.platform.workers.read(self.held.lane, |lane| lane.budget.overdrawn_until(Instant::now()));
        until.flatten().map_or(Ok(()), |_| Err(Problem::OverBudget))
    }

    /// Where the copy of an object belongs.
    pub fn target(&self, kind: Kind, key: &Key) -> Key {
        if kind == NAMESPACE {
            return Key::global(&self.profile.super_namespace(key.name()));
        }
        let namespace = self.profile.super_namespace(key.namespace());
        let whole = Key::new(&namespace, &kind.reserved.copy_name(key.name()));
        match kind.fit_name.map(|fit| fit(&namespace, whole.name())) {
            // Earlier releases made copies under any name.
            Some(name) if name != whole.name() && self.super_cluster.cached(kind, &whole).is_none() => {
                Key::new(&namespace, &name)
            }
            _ => whole,
        }
    }

    pub fn copy_of(&self, kind: Kind, key: &Key) -> Option<Arc<Entry>> {
        self.copy_at(kind, key, &self.target(kind, key))
    }

    /// What is at `target`, provided that its namespace is the one for `key` of this tenant.
    pub fn copy_at(&self, kind: Kind, key: &Key, target: &Key) -> Option<Arc<Entry>> {
        let found = self.super_cluster.cached(kind, target)?;
        if kind == NAMESPACE {
            return self.owns(&found, key.name()).then_some(found);
        }
        // One object's shortened name can be another's whole one.
        if kind.fit_name.is_some() && found.original_name(kind) != Some(key.name()) {
            return None;
        }
        let namespace = self.super_cluster.cached(NAMESPACE, &Key::global(target.namespace()))?;
        self.owns(&namespace, key.namespace()).then_some(found)
    }

    pub fn owns(&self, super_namespace: &Entry, namespace: &str) -> bool {
        ownership::tenant_of(super_namespace) == Some((&self.profile.uid, namespace))
    }

    /// The tenant's name for each of its namespaces, and the super cluster's.
    pub fn super_namespaces(&self) -> Vec<(String, String)> {
        ownership::namespaces_of(&self.super_cluster, &self.profile.uid)
    }

    /// Fails unless the super namespace is there, is this namespace's, and has all that has to be there first.
    pub fn prepared_namespace(&self, namespace: &str) -> Result<(), Problem> {
        let (key, kinds) = (Key::global(namespace), self.platform.registry.kinds());
        let is_prepared = |copy: &Entry| {
            kinds
                .handlers
                .iter()
                .filter_map(|it| it.has_prepared)
                .all(|has_prepared| has_prepared(self, copy.key.name()))
        };
        match (self.cluster.cached(NAMESPACE, &key), self.copy_of(NAMESPACE, &key)) {
            (Some(original), Some(copy)) if copy.is_copy_of(&original) && !copy.deleting && is_prepared(&copy) => {
                Ok(())
            }
            _ => Err(Problem::Waiting(format!("namespace {namespace} to be synced"))),
        }
    }

    /// Asks the apiserver whether it still has the state that the tenant started with. Call it before deleting.
    pub async fn confirm_identity(&self) -> Result<(), Problem> {
        let kube_system = self.cluster.live(NAMESPACE, &Key::global("kube-system")).await?;
        let uid = kube_system.as_ref().map(|namespace| &*namespace.uid);
        if uid.is_some() && uid == self.profile.kube_system_uid.as_deref() {
            return Ok(());
        }
        Err(Problem::Refused(
            "kube-system has a new UID, so etcd has lost its data; nothing is synced or deleted".into(),
        ))
    }
}
