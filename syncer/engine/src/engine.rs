//! How the layers above drive the engine: which tenants it holds, and which of them it works on.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use futures::StreamExt;
use futures::future::{OptionFuture, try_join_all};
use futures::stream::FuturesUnordered;
use syncer_cache::api::{Api, ApiError};
use syncer_cache::{Change, Cluster, Side, Watch, lock};
use syncer_translate::Profile;
use syncer_translate::policy::quota::Ledger;
use syncer_translate::settings::Settings;
use tokio::time::Instant;

use crate::context::{Context, Handler, Held, Platform, Registry};
use crate::metrics::Metrics;
use crate::ownership::{self, NAMESPACE};
use crate::queue::{Cause, Share};
use crate::slots::Slots;
use crate::tasks::Tasks;
use crate::workers::Workers;
use crate::{attempt, routing, scan};

pub struct Engine {
    pub platform: Arc<Platform>,
    /// The tenants that are being worked on, by UID.
    connected: Mutex<HashMap<String, (Arc<Context>, Tasks)>>,
    lanes: AtomicU64,
}

/// The UIDs of the tenants that other replicas hold.
#[derive(Default)]
struct Elsewhere(Mutex<HashSet<String>>);

impl Engine {
    pub fn new(handlers: Vec<Handler>, settings: Arc<Settings>, namespace: String, metrics: Metrics) -> Arc<Self> {
        let platform = Arc::new_cyclic(|this: &Weak<Platform>| {
            let this = this.clone();
            let on_change = move |change| {
                let Some(platform) = this.upgrade() else { return };
                follow_namespaces(&platform, &change);
                routing::super_changed(&platform, &change);
            };
            Platform {
                super_cluster: Arc::new(Cluster::new(Api::new(metrics.meter(Side::Super)), Side::Super, on_change)),
                workers: Workers::new(settings.workers.get(), metrics.clone()),
                registry: Registry::new(handlers),
                tenants: Mutex::default(),
                state: Slots::default(),
                settings,
                namespace,
                metrics,
            }
        });
        Arc::new(Self { platform, connected: Mutex::default(), lanes: AtomicU64::new(0) })
    }

    /// Runs the timers and the periodic scan.
    pub async fn run(&self) {
        let scans = async {
            loop {
                tokio::time::sleep(self.platform.settings.scan_interval()).await;
                let (started, kinds) = (Instant::now(), self.platform.registry.kinds());
                for tenant in self.platform.tenants() {
                    tenant.ledger().retain(|(kind, _)| kinds.get(*kind).is_some());
                    scan::for_differences(&tenant);
                    tokio::task::yield_now().await;
                }
                self.platform.metrics.scan_seconds.observe(started.elapsed().as_secs_f64());
            }
        };
        tokio::join!(self.platform.workers.keep_time(), scans);
    }

    /// What one side watches whatever the grants. It is listed before anything is done.
    pub fn watches(&self, side: Side) -> Vec<Watch> {
        self.watches_of(side, |handler| side == Side::Super || handler.is_granted.is_none())
    }

    fn watches_of(&self, side: Side, is_wanted: impl Fn(&Handler) -> bool) -> Vec<Watch> {
        let watch = |handler: &Arc<Handler>| {
            let namespace = if handler.is_in_own_namespace { self.platform.namespace.clone() } else { String::new() };
            Some(Watch { kind: handler.kind, namespace, filter: handler.filter(side)? })
        };
        self.platform.registry.kinds().handlers.iter().filter(|it| is_wanted(it)).filter_map(watch).collect()
    }

    /// Runs `follow` for each watch of a tenant, or else of the super cluster, as kinds come and go, until one returns.
    pub async fn follow_kinds<F: Future>(&self, tenant: Option<&Context>, follow: impl Fn(Watch) -> F) -> F::Output {
        let cluster = tenant.map_or(&self.platform.super_cluster, |tenant| &tenant.cluster);
        let (mut changes, mut running) = (self.platform.registry.subscribe(), Vec::<(Watch, _)>::new());
        let mut own_changes = tenant.map(Context::kinds_changes);
        loop {
            changes.mark_unchanged();
            let watches = self.watches_of(cluster.side, |handler| tenant.is_none_or(|it| handler.applies_to(it)));
            cluster.retain(&watches);
            running.retain(|(watch, _)| watches.contains(watch));
            for watch in watches {
                if running.iter().all(|(known, _)| *known != watch) {
                    running.push((watch.clone(), Box::pin(follow(watch))));
                }
            }
            let mut all: FuturesUnordered<_> = running.iter_mut().map(|(_, it)| it).collect();
            tokio::select! {
                Some(ended) = all.next() => return ended,
                _ = changes.changed() => {}
                Some(Ok(())) = OptionFuture::from(own_changes.as_mut().map(|it| it.changed())) => {}
            }
        }
    }

    /// Keeps next to nothing of a tenant's copies, until [`Self::take_back`].
    pub fn set_aside(&self, vc_uid: &str) {
        let cluster = &self.platform.super_cluster;
        if lock(&self.platform.state::<Elsewhere>().0).insert(vc_uid.to_owned()) {
            ownership::namespaces_of(cluster, vc_uid).iter().for_each(|(_, namespace)| cluster.set_aside(namespace));
        }
    }

    /// For a VirtualCluster that has gone.
    pub fn forget(&self, vc_uid: &str) {
        lock(&self.platform.state::<Elsewhere>().0).remove(vc_uid);
    }

    pub async fn take_back(&self, vc_uid: &str) -> Result<(), ApiError> {
        self.forget(vc_uid);
        let cluster = &self.platform.super_cluster;
        for some in ownership::namespaces_of(cluster, vc_uid).chunks(4) {
            try_join_all(some.iter().map(|(_, namespace)| cluster.take_back(namespace)).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// A context with empty caches and no connection, or one that shares all but its profile with the present one.
    pub fn context(&self, profile: Profile) -> Arc<Context> {
        let (cluster, held) = match self.platform.tenant(&profile.uid) {
            Some(present) => (present.cluster.clone(), present.held.clone()),
            None => {
                let (platform, uid) = (Arc::downgrade(&self.platform), profile.uid.clone());
                let on_change = move |change| {
                    let tenant = platform.upgrade().and_then(|platform| platform.tenant(&uid));
                    tenant.iter().for_each(|tenant| routing::tenant_changed(tenant, &change));
                };
                let cluster =
                    Cluster::new(Api::new(self.platform.metrics.meter(Side::Tenant)), Side::Tenant, on_change);
                let (lane, ledger) = (self.lanes.fetch_add(1, Relaxed), Ledger::new(profile.quota.clone()).into());
                (
                    Arc::new(cluster),
                    Arc::new(Held { lane, ledger, state: Slots::default(), kinds_changed: Default::default() }),
                )
            }
        };
        cluster.set_byte_limit(profile.policy.cache_bytes.whole());
        let (super_cluster, platform) = (self.platform.super_cluster.clone(), self.platform.clone());
        Arc::new(Context { profile, cluster, super_cluster, platform, held })
    }

    /// Starts to work on a tenant whose caches are filled, or goes on where it was paused.
    pub fn resume(&self, tenant: &Arc<Context>) -> Tasks {
        let (workers, lane, profile) = (&self.platform.workers, tenant.held.lane, &tenant.profile);
        let share = Share {
            weight: profile.weight,
            max_running: profile.policy.requests_in_flight.get(),
            bytes_per_minute: profile.policy.write_bytes_per_minute.whole(),
        };
        if workers.edit(lane, |lane, _| lane.set_share(share)).is_none() {
            workers.open(lane, share);
        }
        tenant.ledger().set_limits(profile.quota.clone());
        let earlier = lock(&self.platform.tenants).insert(profile.uid.clone(), tenant.clone());
        match earlier {
            None => {
                scan::charge_what_exists(tenant);
                scan::everything(tenant, Cause::Scan);
            }
            Some(earlier) if earlier.profile.fingerprint != profile.fingerprint => {
                scan::everything(tenant, Cause::Other)
            }
            Some(_) => {}
        }
        let (tasks, own) = (Tasks::default(), tenant.clone());
        let runner = move |started| {
            let tenant = own.clone();
            Box::pin(async move { attempt::run(&tenant, started).await }) as _
        };
        workers.resume(lane, Box::new(runner), tasks.clone());
        let mut connected = lock(&self.connected);
        connected.insert(profile.uid.clone(), (tenant.clone(), tasks.clone()));
        self.platform.metrics.tenants.set(connected.len() as i64);
        tasks
    }

    /// Returns once no task of the tenant runs. Its caches, queue, timers and quota stay.
    pub async fn pause(&self, vc_uid: &str) {
        let Some((tenant, tasks)) = self.connected(vc_uid) else { return };
        self.platform.workers.pause(tenant.held.lane);
        tasks.close().await;
        let mut connected = lock(&self.connected);
        connected.remove(vc_uid);
        self.platform.metrics.tenants.set(connected.len() as i64);
    }

    /// Drops all that is known of a paused tenant.
    pub fn release(&self, vc_uid: &str) {
        let tenant = lock(&self.platform.tenants).remove(vc_uid);
        tenant.iter().for_each(|tenant| self.platform.workers.close(tenant.held.lane));
    }

    pub fn connected(&self, vc_uid: &str) -> Option<(Arc<Context>, Tasks)> {
        lock(&self.connected).get(vc_uid).cloned()
    }
}

fn follow_namespaces(platform: &Platform, change: &Change) {
    let (Some(namespace), true) = (change.states().next(), change.kind == NAMESPACE) else { return };
    let elsewhere = platform.state::<Elsewhere>();
    if change.new.is_none() {
        platform.super_cluster.forget_namespace(namespace.key.name());
    } else if ownership::tenant_of(namespace).is_some_and(|(vc_uid, _)| lock(&elsewhere.0).contains(vc_uid)) {
        platform.super_cluster.set_aside(namespace.key.name());
    }
}
