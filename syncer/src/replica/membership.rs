//! This replica's own Lease, and its view of the others'.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Preconditions};
use kube::{Api, Client, ResourceExt};
use syncer_cache::{clock, lock};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, timeout};
use vc_daemon::lease::{Held, Lost, Observer, Timing, holder};
use vc_tenancy::keys::SYNCER_REPLICA;

use super::assignment::Member;

/// Set once the replica can take tenants.
const ADDRESS: &str = "tenancy.x-k8s.io/address";
const LOOK_AGAIN: Duration = Duration::from_millis(200);
const TIMING: Timing = Timing {
    duration: Duration::from_secs(9),
    renew_deadline: Duration::from_secs(7),
    renew_interval: Duration::from_secs(2),
};

pub struct Membership {
    leases: Api<Lease>,
    held: Held,
    /// New each time that the replica joins, so that its earlier claims end with the Lease that they were made under.
    pub identity: String,
    observer: Mutex<Observer>,
    pub peers: Peers,
}

/// The other replicas, as last seen.
#[derive(Clone, Default)]
pub struct Peers(Arc<Mutex<Vec<Member>>>);

impl Peers {
    pub fn others(&self) -> Vec<Member> {
        lock(&self.0).clone()
    }
}

impl Membership {
    /// A Lease of the same name is from this pod's earlier membership or process, which sends nothing any more.
    pub async fn join(
        client: Client,
        namespace: &str,
        name: &str,
        address: Option<SocketAddr>,
        peers: Peers,
    ) -> anyhow::Result<Self> {
        let leases = Api::<Lease>::namespaced(client, namespace);
        let identity = format!("{name}_{:x}", clock::now().as_microsecond());
        let taking = async {
            let mut lease = leases.get_opt(name).await?.unwrap_or_default();
            lease.metadata.name = Some(name.to_owned());
            lease.labels_mut().insert(SYNCER_REPLICA.into(), "true".into());
            set_address(&mut lease.metadata, address);
            Held::take(leases.clone(), lease, &identity, TIMING).await
        };
        let held = timeout(TIMING.renew_deadline, taking).await??;
        Ok(Self { leases, held, identity, observer: Mutex::default(), peers })
    }

    pub fn valid_until(&self) -> Receiver<Instant> {
        self.held.valid_until()
    }

    pub async fn keep(&self) -> Lost {
        self.held.keep().await
    }

    /// Asks for a share of the tenants, or with `None` for none.
    pub async fn announce(&self, address: Option<SocketAddr>) -> kube::Result<()> {
        self.held.renew(|metadata| set_address(metadata, address)).await
    }

    /// Closes the fence.
    pub async fn stop(&self) -> Lease {
        self.held.stop().await
    }

    pub async fn leave(&self, lease: &Lease) {
        let preconditions = Preconditions { uid: lease.uid(), resource_version: None };
        if !matches!(timeout(TIMING.renew_interval, self.delete(lease, preconditions)).await, Ok(true)) {
            tracing::debug!("this replica's Lease is left to expire");
        }
    }

    /// Reads who is there now, having deleted the Leases that have expired.
    pub async fn look_around(&self) -> anyhow::Result<Vec<Member>> {
        let selected = ListParams::default().labels(SYNCER_REPLICA);
        let listed = timeout(TIMING.renew_deadline, self.leases.list(&selected)).await??;
        let (mut living, expired) = lock(&self.observer).sort(listed, TIMING.duration);
        for lease in expired {
            let unless_renewed = Preconditions { uid: lease.uid(), resource_version: lease.resource_version() };
            if self.delete(&lease, unless_renewed).await {
                tracing::info!(replica = lease.name_any(), "deleted an expired Lease");
            } else {
                living.push(lease);
            }
        }
        let member = |lease: &Lease| Member {
            name: lease.name_any(),
            identity: holder(lease).to_owned(),
            address: lease.annotations().get(ADDRESS).and_then(|address| address.parse().ok()),
        };
        let members: Vec<Member> = living.iter().map(member).collect();
        *lock(&self.peers.0) = members.iter().filter(|member| member.identity != self.identity).cloned().collect();
        Ok(members)
    }

    /// Or until the Leases can't be read.
    pub async fn until_all_can_serve(&self) {
        while self.look_around().await.is_ok_and(|members| members.iter().any(|member| member.address.is_none())) {
            sleep(LOOK_AGAIN).await;
        }
    }

    async fn delete(&self, lease: &Lease, preconditions: Preconditions) -> bool {
        self.leases.delete(&lease.name_any(), &DeleteParams::default().preconditions(preconditions)).await.is_ok()
    }
}

fn set_address(metadata: &mut ObjectMeta, address: Option<SocketAddr>) {
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.remove(ADDRESS);
    annotations.extend(address.map(|address| (ADDRESS.to_owned(), address.to_string())));
}
