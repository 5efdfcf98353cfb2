//! This replica's own Lease, and its view of the others'.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::Fence;
use super::assignment::Member;
use super::fence::VALIDITY;
use crate::api::{Api, ApiError, Deletion, Key};
use crate::cache::{Entry, Side};
use crate::clock::micro_time;
use crate::json::Json;
use crate::kinds::Kind;
use crate::lock;
use crate::term::Replica;

const LABEL: &str = "tenancy.x-k8s.io/syncer";
/// Set once the replica can take tenants.
const ADDRESS: &str = "tenancy.x-k8s.io/address";
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A Lease seen unchanged for this long is deleted. The margin lets requests land that were sent at the last moment.
const EXPIRY: Duration = VALIDITY.saturating_add(Duration::from_secs(2));
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Membership {
    api: Api,
    fence: Fence,
    key: Key,
    uid: String,
    /// New in each term, so that a replica's earlier claims end with it.
    identity: String,
    lease: tokio::sync::Mutex<Value>,
    /// For each Lease by its UID: a version, and since when this replica has seen that one.
    seen: Mutex<HashMap<Box<str>, (u64, Instant)>>,
    members: Mutex<Vec<Member>>,
}

impl Membership {
    /// A Lease of the same name is from an earlier term or process of this pod, which sends nothing any more.
    pub async fn join(api: Api, replica: &Replica, fence: &Fence) -> Result<Self, ApiError> {
        let (leases, key) = (Kind::Lease.resource(), Key::new(&replica.namespace, &replica.name));
        if let Some(earlier) = api.get(leases, &key).await? {
            api.delete(leases, &key, earlier["metadata"]["uid"].text(), Deletion::default()).await?;
        }
        let identity = format!("{}_{:x}", replica.name, Timestamp::now().as_microsecond());
        let lease = json!({
            "metadata": {"namespace": key.namespace(), "name": key.name(), "labels": {LABEL: "true"}},
            "spec": {"holderIdentity": identity, "leaseDurationSeconds": EXPIRY.as_secs(), "renewTime": micro_time()},
        });
        let lease = api.create(leases, &lease).await?;
        let uid = lease["metadata"]["uid"].text().to_owned();
        let (seen, members) = Default::default();
        Ok(Self { api, fence: fence.clone(), key, uid, identity, lease: lease.into(), seen, members })
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Renews the Lease until it is lost, and says how.
    pub async fn renew(&self) -> anyhow::Error {
        let mut pause = RENEWAL_INTERVAL;
        loop {
            let attempt = async {
                tokio::time::sleep(pause).await;
                self.write(|_| {}).await
            };
            pause = match tokio::time::timeout_at(self.fence.deadline().into(), attempt).await {
                Ok(Ok(())) if self.fence.is_open() => RENEWAL_INTERVAL,
                Ok(Err(error)) if error.is_conflict() || error.is_not_found() => {
                    return anyhow::anyhow!("this replica's Lease was taken from it");
                }
                Ok(Err(_)) if self.fence.is_open() => RETRY_PAUSE,
                _ => return anyhow::anyhow!("this replica's Lease could not be renewed within {VALIDITY:?}"),
            };
        }
    }

    /// Asks for a share of the tenants, or with `None` for none.
    pub async fn announce(&self, address: Option<SocketAddr>) -> Result<(), ApiError> {
        self.write(|lease| lease.at("metadata").at("annotations").set(ADDRESS, address.map(|it| it.to_string()))).await
    }

    async fn write(&self, edit: impl FnOnce(&mut Value)) -> Result<(), ApiError> {
        let mut lease = self.lease.lock().await;
        edit(&mut lease);
        lease.at("spec").set("renewTime", micro_time());
        let sent = Instant::now();
        *lease = self.api.update(Kind::Lease.resource(), &lease).await?;
        self.fence.note_renewal(sent);
        Ok(())
    }

    pub async fn leave(&self, api: &Api) {
        let deletion = api.delete(Kind::Lease.resource(), &self.key, &self.uid, Deletion::default());
        if !matches!(tokio::time::timeout(LEAVE_TIMEOUT, deletion).await, Ok(Ok(()))) {
            tracing::debug!("this replica's Lease is left to expire");
        }
    }

    /// Reads who is there now, having deleted the Leases that have expired. No clocks are compared.
    pub async fn look_around(&self) -> Result<Vec<Member>, ApiError> {
        let (resource, mut leases) = (Kind::Lease.resource(), Vec::new());
        let (path, filter) = (resource.collection(self.key.namespace()), format!("labelSelector={LABEL}"));
        self.api
            .list(&path, &filter, |fields| Entry::new(Kind::Lease, Side::Super, fields).map(|it| leases.push(it)))
            .await?;

        let (before, now) = (lock(&self.seen).clone(), Instant::now());
        let (mut seen, mut members) = (HashMap::new(), Vec::new());
        for lease in leases {
            let unchanged = before.get(&lease.uid).filter(|(version, _)| *version == lease.version);
            let since = unchanged.map_or(now, |(_, since)| *since);
            let unless_renewed = Deletion::if_unchanged(lease.version);
            if now - since >= EXPIRY && self.api.delete(resource, &lease.key, &lease.uid, unless_renewed).await.is_ok()
            {
                tracing::info!(replica = lease.key.name(), "deleted an expired Lease");
                continue;
            }
            let object = lease.value();
            members.push(Member {
                name: lease.key.name().to_owned(),
                identity: object["spec"]["holderIdentity"].text().to_owned(),
                address: object["metadata"]["annotations"][ADDRESS].text().parse().ok(),
            });
            seen.insert(lease.uid, (lease.version, since));
        }
        *lock(&self.seen) = seen;
        lock(&self.members).clone_from(&members);
        Ok(members)
    }

    /// The other replicas, as last seen.
    pub fn others(&self) -> Vec<Member> {
        lock(&self.members).iter().filter(|member| member.identity != self.identity).cloned().collect()
    }
}
