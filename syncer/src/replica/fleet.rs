//! Claims and releases tenants, and starts and stops their sessions.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::json;
use syncer_cache::api::{ApiError, Deletion};
use syncer_cache::clock::micro_time;
use syncer_cache::{Entry, Part};
use syncer_engine::{Engine, ownership};
use syncer_kinds::grants;
use syncer_translate::json::{Json, fingerprint};
use tokio::time::{sleep, timeout};
use vc_tenancy::{Phase, TenantGrant, VirtualCluster, keys, syncer_lease};

use super::assignment::{Member, Step, is_preferred, next_step};
use super::grant_status::GrantStatus;
use super::membership::Membership;
use super::reports::Reports;
use super::watched::{TENANT_LEASE, VIRTUAL_CLUSTER, lease_key};
use crate::tenant::{KUBECONFIG, Means, Session};

const INTERVAL: Duration = Duration::from_secs(1);
/// Changes come in bursts, and each pass asks the apiserver.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Each pass also goes over all tenants, so a larger fleet has fewer of them.
const INTERVAL_PER_TENANT: Duration = Duration::from_millis(1);
const WRITES_AT_ONCE: usize = 16;

pub struct Fleet {
    engine: Arc<Engine>,
    sessions: HashMap<String, Session>,
    /// The identity under which this replica last claimed each tenant that the engine may hold.
    claimed_as: HashMap<String, String>,
    /// For each tenant, a fingerprint of all that was last acted on.
    settled: HashMap<String, u64>,
    reports: Reports,
    grant_status: GrantStatus,
}

/// A tenant as the caches have it.
#[derive(Default)]
struct Found {
    cluster: Option<Arc<Entry>>,
    lease: Option<Arc<Entry>>,
}

impl Found {
    fn holder(&self) -> Option<String> {
        self.lease.as_ref().map(|lease| lease.value()["spec"]["holderIdentity"].text().to_owned())
    }
}

/// What has to be done about it.
struct Plan {
    uid: String,
    fingerprint: u64,
    step: Step,
    served: Option<Arc<VirtualCluster>>,
    sleeps: bool,
    holder: Option<String>,
    found: Found,
}

impl Fleet {
    pub fn new(engine: Arc<Engine>) -> Self {
        let (sessions, claimed_as, settled, reports, grant_status) = Default::default();
        Self { engine, sessions, claimed_as, settled, reports, grant_status }
    }

    pub async fn run(&mut self, membership: &Membership, means: Arc<Means>) -> Infallible {
        loop {
            if let Err(error) = self.pass(membership, &means).await {
                tracing::warn!(%error, "can't read the replicas' Leases");
            }
            let tenants = u32::try_from(self.settled.len()).unwrap_or(u32::MAX);
            let rest = (INTERVAL_PER_TENANT * tenants).clamp(SHORTEST_INTERVAL, INTERVAL);
            sleep(rest).await;
            let _ = timeout(INTERVAL - rest, means.news.notified()).await;
        }
    }

    /// Stops all work, and forgets nothing.
    pub async fn pause(&mut self) {
        join_all(self.sessions.drain().map(|(_, session)| session.stop())).await;
        // A pass that was cut short may have dropped a session that it was stopping.
        join_all(self.claimed_as.keys().map(|uid| self.engine.pause(uid))).await;
        self.settled.clear();
    }

    /// Whether one of these replicas has a tenant.
    pub fn is_any_held_by(&self, members: &[Member]) -> bool {
        let mut holders = self.find().into_values().filter_map(|found| found.holder());
        holders.any(|holder| members.iter().any(|member| member.identity == holder))
    }

    async fn pass(&mut self, membership: &Membership, means: &Arc<Means>) -> anyhow::Result<()> {
        let found = self.find();
        let (me, members) = (membership.identity.as_str(), membership.look_around().await?);
        self.settled.retain(|uid, _| found.contains_key(uid));
        let grants = fingerprint(&Vec::from_iter(grants::all(&self.engine.platform).iter().map(TenantGrant::revision)));
        let plans: Vec<Plan> =
            found.into_iter().filter_map(|(uid, found)| self.plan(me, &members, grants, uid, found)).collect();

        let is_current = |plan: &Plan, session: &Session| {
            plan.step == Step::Serve
                && plan.served.as_ref().is_some_and(|cluster| session.serves(&means.engine, cluster))
        };
        let outdated = plans.iter().filter(|plan| self.sessions.get(&plan.uid).is_some_and(|it| !is_current(plan, it)));
        let outdated: Vec<_> = outdated.collect();
        join_all(outdated.iter().filter_map(|plan| self.sessions.remove(&plan.uid)).map(Session::stop)).await;
        plans.iter().for_each(|plan| self.let_go(plan, me, &members));

        let writes = plans.into_iter().map(|plan| async { (write_lease(&means.engine, &plan, me).await, plan) });
        let mut writes = stream::iter(writes.collect::<Vec<_>>()).buffer_unordered(WRITES_AT_ONCE);
        while let Some((written, plan)) = writes.next().await {
            match written {
                Ok(()) => self.settle(plan, me, means),
                Err(error) if error.is_conflict() => {}
                Err(error) => tracing::warn!(uid = plan.uid, %error, "can't write a tenant's Lease"),
            }
        }
        self.reports.write(&self.engine, me, &self.sessions).await;
        self.grant_status.write(&self.engine.platform, |grant| is_preferred(me, &members, grant)).await;
        Ok(())
    }

    fn find(&self) -> BTreeMap<String, Found> {
        let cluster = &self.engine.platform.super_cluster;
        let known = self.settled.keys().chain(self.claimed_as.keys());
        let mut found: BTreeMap<String, Found> = known.map(|uid| (uid.clone(), Found::default())).collect();
        for entry in cluster.all(VIRTUAL_CLUSTER) {
            found.entry(entry.uid.to_string()).or_default().cluster = Some(entry.clone());
        }
        let prefix = syncer_lease("");
        for lease in cluster.all(TENANT_LEASE) {
            if let Some(uid) = lease.key.name().strip_prefix(&prefix) {
                found.entry(uid.to_owned()).or_default().lease = Some(lease.clone());
            }
        }
        found
    }

    /// `None` if nothing has changed, which is told without parsing anything. `grants` is a fingerprint of them all.
    fn plan(&self, me: &str, members: &[Member], grants: u64, uid: String, found: Found) -> Option<Plan> {
        let platform = &self.engine.platform;
        let root = ownership::root_namespace_of(&platform.super_cluster, &uid);
        let credentials =
            root.map(|root| platform.super_cluster.in_namespace(KUBECONFIG, root.name())).unwrap_or_default();
        let versions =
            [&found.cluster, &found.lease, &credentials.first().cloned()].map(|it| it.as_ref().map(|it| it.version));
        let fingerprint = fingerprint(&(versions, members, grants));
        if self.settled.get(&uid) == Some(&fingerprint) {
            return None;
        }
        let cluster: Option<VirtualCluster> = found.cluster.as_ref().and_then(|entry| entry.parse().ok());
        let sleeps = cluster.as_ref().is_some_and(|cluster| cluster.phase() == Phase::Sleeping);
        let served = cluster.filter(VirtualCluster::is_served).map(Arc::new);
        let holder = found.holder();
        let step = next_step(me, members, &uid, served.is_some(), holder.as_deref());
        Some(Plan { uid, fingerprint, step, served, sleeps, holder, found })
    }

    /// What is known of a tenant stays only while nobody else can have written for it.
    fn let_go(&mut self, plan: &Plan, me: &str, members: &[Member]) {
        let is_unbroken =
            matches!(plan.step, Step::Claim | Step::Serve) && plan.holder.as_ref() == self.claimed_as.get(&plan.uid);
        if !is_unbroken && self.claimed_as.remove(&plan.uid).is_some() {
            self.engine.release(&plan.uid);
        }
        if plan.found.cluster.is_none() {
            self.engine.forget(&plan.uid);
        } else if plan.sleeps || !is_preferred(me, members, &plan.uid) {
            self.engine.set_aside(&plan.uid);
        }
    }

    fn settle(&mut self, plan: Plan, me: &str, means: &Arc<Means>) {
        if let Some(cluster) = plan.served.filter(|_| matches!(plan.step, Step::Claim | Step::Serve)) {
            self.claimed_as.insert(plan.uid.clone(), me.to_owned());
            self.sessions.entry(plan.uid.clone()).or_insert_with(|| Session::start(means, &cluster));
        }
        if plan.found.cluster.is_some() || plan.found.lease.is_some() {
            self.settled.insert(plan.uid, plan.fingerprint);
        } else {
            self.settled.remove(&plan.uid);
        }
    }
}

async fn write_lease(engine: &Engine, plan: &Plan, me: &str) -> Result<(), ApiError> {
    let (cluster, key) = (&engine.platform.super_cluster, lease_key(&engine.platform, &plan.uid));
    let spec = json!({"holderIdentity": me, "acquireTime": micro_time()});
    match (plan.step, &plan.found.lease) {
        (Step::Release, Some(lease)) => {
            cluster.delete(TENANT_LEASE, lease, Deletion::if_unchanged(lease.version)).await
        }
        (Step::Claim, Some(lease)) => {
            let mut lease = lease.value();
            lease.set("spec", spec);
            cluster.update(TENANT_LEASE, Part::Main, &lease).await.map(drop)
        }
        (Step::Claim, None) => {
            let metadata =
                json!({"namespace": key.namespace(), "name": key.name(), "labels": {keys::TENANT: plan.uid}});
            cluster.create(TENANT_LEASE, &json!({"metadata": metadata, "spec": spec})).await.map(drop)
        }
        _ => Ok(()),
    }
}
