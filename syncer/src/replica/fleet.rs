//! Claims and releases tenants, starts and stops their sessions, and reports on them in their Leases.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use vc_tenancy::{VirtualCluster, keys, syncer_lease};

use super::Membership;
use super::assignment::{Member, Step, next_step};
use crate::api::{ApiError, Deletion, Key};
use crate::cache::{Entry, Part};
use crate::clock::micro_time;
use crate::json::Json;
use crate::kinds::Kind;
use crate::shared::Shared;
use crate::tenant::Session;

const INTERVAL: Duration = Duration::from_secs(1);
/// Changes come in bursts, and each pass asks the apiserver.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Each report has the manager write a status, so in a burst they would rival the pods.
const USAGE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Fleet<'a> {
    shared: Arc<Shared>,
    membership: &'a Membership,
    sessions: HashMap<String, Session>,
    /// The tenants whose usage has been reported within the last interval, and when.
    reported: HashMap<String, Instant>,
}

/// The identity of the replica that last claimed a tenant.
pub fn holder_of(shared: &Shared, vc_uid: &str) -> Option<String> {
    let lease = shared.cluster.cached(Kind::Lease, &Key::new(&shared.namespace, &syncer_lease(vc_uid)))?;
    Some(lease.value()["spec"]["holderIdentity"].text().to_owned())
}

impl<'a> Fleet<'a> {
    pub fn new(shared: Arc<Shared>, membership: &'a Membership) -> Self {
        Self { shared, membership, sessions: HashMap::new(), reported: HashMap::new() }
    }

    pub async fn run(mut self) {
        loop {
            if let Err(error) = self.pass().await {
                tracing::warn!(%error, "can't read the replicas' Leases");
            }
            self.shared.metrics.queued.set(self.shared.workers.queued() as i64);
            tokio::time::sleep(SHORTEST_INTERVAL).await;
            let _ = tokio::time::timeout(INTERVAL - SHORTEST_INTERVAL, self.shared.fleet_changed.notified()).await;
        }
    }

    async fn pass(&mut self) -> Result<(), ApiError> {
        self.reported.retain(|_, at| at.elapsed() < USAGE_INTERVAL);
        let cluster = &self.shared.cluster;
        let with_uid = |lease: Arc<Entry>| (lease.value()["metadata"]["labels"][keys::TENANT].text().to_owned(), lease);
        let leases: HashMap<String, Arc<Entry>> = cluster.all(Kind::Lease).into_iter().map(with_uid).collect();
        let members = self.membership.look_around().await?;
        let served = cluster.all(Kind::VirtualCluster).into_iter().filter_map(|entry| {
            let tenant = entry.parse::<VirtualCluster>().ok().filter(VirtualCluster::is_served)?;
            Some((entry.uid.to_string(), tenant))
        });
        let served: HashMap<String, VirtualCluster> = served.collect();

        let uids: BTreeSet<String> = leases.keys().chain(served.keys()).chain(self.sessions.keys()).cloned().collect();
        for uid in uids {
            match self.tend(&uid, served.get(&uid), leases.get(&uid), &members).await {
                Err(error) if !error.is_conflict() => tracing::warn!(uid, %error, "can't write a tenant's Lease"),
                _ => {}
            }
        }
        Ok(())
    }

    async fn tend(
        &mut self,
        uid: &str,
        tenant: Option<&VirtualCluster>,
        lease: Option<&Arc<Entry>>,
        members: &[Member],
    ) -> Result<(), ApiError> {
        let object = lease.map(|lease| lease.value());
        let holder = object.as_ref().map(|lease| lease["spec"]["holderIdentity"].text());
        let step = next_step(self.membership.identity(), members, uid, tenant.is_some(), holder);
        let is_current =
            |session: &Session| step == Step::Serve && tenant.is_some_and(|it| session.serves(&self.shared, it));
        if !self.sessions.get(uid).is_some_and(is_current)
            && let Some(session) = self.sessions.remove(uid)
        {
            session.stop().await;
        }

        match (step, tenant, lease) {
            (Step::Release, _, Some(lease)) => {
                return self.shared.cluster.delete(Kind::Lease, lease, Deletion::if_unchanged(lease.version)).await;
            }
            (Step::Claim, ..) => self.claim(uid, object).await?,
            (Step::Serve, ..) => self.report(uid, object.unwrap_or_default()).await?,
            _ => return Ok(()),
        }
        if let Some(tenant) = tenant {
            self.sessions.entry(uid.to_owned()).or_insert_with(|| Session::start(&self.shared, tenant));
        }
        Ok(())
    }

    async fn claim(&self, uid: &str, lease: Option<Value>) -> Result<(), ApiError> {
        let spec = json!({"holderIdentity": self.membership.identity(), "acquireTime": micro_time()});
        let cluster = &self.shared.cluster;
        if let Some(mut lease) = lease {
            lease.set("spec", spec);
            return cluster.update(Kind::Lease, Part::Main, &lease).await.map(drop);
        }
        let metadata =
            json!({"namespace": self.shared.namespace, "name": syncer_lease(uid), "labels": {keys::TENANT: uid}});
        cluster.create(Kind::Lease, &json!({"metadata": metadata, "spec": spec})).await.map(drop)
    }

    async fn report(&mut self, uid: &str, lease: Value) -> Result<(), ApiError> {
        let Some(session) = self.sessions.get(uid) else { return Ok(()) };
        let mut annotations = lease["metadata"]["annotations"].strings();
        annotations.remove(keys::SYNC_ERROR);
        annotations.extend(session.error().map(|error| (keys::SYNC_ERROR.to_owned(), error)));
        let is_due = !annotations.contains_key(keys::USAGE) || !self.reported.contains_key(uid);
        if let Some(tenant) = self.shared.tenant(uid).filter(|tenant| is_due && tenant.is_set_up()) {
            annotations.insert(keys::USAGE.to_owned(), tenant.ledger().total().amounts().to_string());
        }
        if annotations != lease["metadata"]["annotations"].strings() {
            self.reported.insert(uid.to_owned(), Instant::now());
            let mut lease = lease;
            lease.at("metadata").set("annotations", json!(annotations));
            self.shared.cluster.update(Kind::Lease, Part::Main, &lease).await?;
        }
        Ok(())
    }
}
