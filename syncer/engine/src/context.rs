//! One tenant while this replica syncs it, and the mapping between its objects and their copies.

mod kubeconfig;
mod profile;
mod session;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::profile::Profile;
pub use self::session::Session;
use crate::api::{Api, Key};
use crate::cache::{Cluster, Entry, Side};
use crate::engine::{Job, Problem, routing};
use crate::kinds::{Kind, Notes, network};
use crate::lock;
use crate::policy::quota::Ledger;
use crate::server::Endpoint;
use crate::shared::Shared;

/// A super namespace starts with its cluster key, or with this much of it if the name had to be shortened.
const UNSHORTENED: usize = 57;

pub struct Tenant {
    pub lane: u64,
    pub profile: Profile,
    pub cluster: Cluster,
    pub shared: Arc<Shared>,
    pub notes: Notes,
    pub endpoint: Endpoint,
    ledger: Mutex<Ledger>,
    set_up: AtomicBool,
    /// Asks tasks to finish what they are doing, shortly before they are ended.
    pub closing: CancellationToken,
    ended: CancellationToken,
    tasks: TaskTracker,
}

impl Tenant {
    fn new(shared: &Arc<Shared>, profile: Profile, api: Api) -> Arc<Self> {
        static LANES: AtomicU64 = AtomicU64::new(0);
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let on_change = move |change| this.upgrade().iter().for_each(|this| routing::tenant_changed(this, &change));
            Self {
                lane: LANES.fetch_add(1, Relaxed),
                ledger: Mutex::new(Ledger::new(profile.quota)),
                cluster: Cluster::new(api, Side::Tenant, profile.policy.cache_bytes.whole(), on_change),
                profile,

                shared: shared.clone(),
                notes: Notes::default(),
                endpoint: Endpoint::default(),
                set_up: AtomicBool::new(false),
                closing: CancellationToken::new(),
                ended: CancellationToken::new(),
                tasks: TaskTracker::new(),
            }
        })
    }

    /// Runs a task that ends with the session.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    pub fn enqueue(&self, kind: Kind, key: Key) {
        self.shared.workers.push(self, Job { kind, key });
    }

    /// Queues the tenant's objects of a kind.
    pub fn enqueue_all(&self, kind: Kind) {
        self.cluster.all(kind).iter().for_each(|entry| self.enqueue(kind, entry.key.clone()));
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    pub fn is_set_up(&self) -> bool {
        self.set_up.load(Relaxed)
    }

    /// Where the copy of an object belongs.
    pub fn target(&self, kind: Kind, key: &Key) -> Key {
        match kind {
            Kind::Namespace => Key::global(&self.profile.super_namespace(key.name())),
            _ => Key::new(&self.profile.super_namespace(key.namespace()), &kind.copy_name(key.name())),
        }
    }

    pub fn copy_of(&self, kind: Kind, key: &Key) -> Option<Arc<Entry>> {
        self.copy_at(kind, key, &self.target(kind, key))
    }

    /// What is at `target`, provided that its namespace is the one for `key` of this tenant.
    pub fn copy_at(&self, kind: Kind, key: &Key, target: &Key) -> Option<Arc<Entry>> {
        let cached = |kind, key: &Key| self.shared.cluster.cached(kind, key);
        if kind == Kind::Namespace {
            return cached(kind, target).filter(|space| self.owns(space, key.name()));
        }
        cached(Kind::Namespace, &Key::global(target.namespace())).filter(|space| self.owns(space, key.namespace()))?;
        cached(kind, target)
    }

    pub fn owns(&self, super_namespace: &Entry, namespace: &str) -> bool {
        super_namespace.owner.as_ref().is_some_and(|owner| owner.holds(&self.profile.uid, namespace))
    }

    /// Each super namespace of this tenant, with the tenant's name for it.
    pub fn super_namespaces(&self) -> Vec<(String, Arc<Entry>)> {
        let key = &self.profile.cluster_key;
        let prefix = Key::global(&key[..key.floor_char_boundary(UNSHORTENED)]);
        let owned = self.shared.cluster.starting_with(Kind::Namespace, &prefix).into_iter().filter_map(|space| {
            let owner = space.owner.as_ref().filter(|owner| owner.vc_uid == self.profile.uid)?;
            Some((owner.tenant_namespace()?.to_owned(), space.clone()))
        });
        owned.collect()
    }

    /// Fails unless the super namespace is there, is this namespace's, and has its network boundary.
    pub fn prepared_namespace(&self, namespace: &str) -> Result<(), Problem> {
        let key = Key::global(namespace);
        match (self.cluster.cached(Kind::Namespace, &key), self.copy_of(Kind::Namespace, &key)) {
            (Some(original), Some(copy))
                if copy.is_copy_of(&original) && !copy.deleting && network::has_boundary(self, copy.key.name()) =>
            {
                Ok(())
            }
            _ => Err(Problem::Waiting(format!("namespace {namespace} to be synced"))),
        }
    }

    /// Asks the apiserver whether it still has the state that the tenant started with. Call it before deleting.
    pub async fn confirm_identity(&self) -> Result<(), Problem> {
        let kube_system = self.cluster.live(Kind::Namespace, &Key::global("kube-system")).await?;
        let uid = kube_system.as_ref().map(|namespace| &*namespace.uid);
        if uid.is_some() && uid == self.profile.kube_system_uid.as_deref() {
            return Ok(());
        }
        Err(Problem::Refused(
            "kube-system has a new UID, so etcd has lost its data; nothing is synced or deleted".into(),
        ))
    }
}
