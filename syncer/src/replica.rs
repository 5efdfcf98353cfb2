//! This process among its peers: its Lease, its share of the tenants, and the port that tenants call.
//!
//! Every replica renews a Lease of its own. A tenant's Lease names the replica that holds it, and counts for as long as
//! that replica's Lease does. So the renewals don't grow with the number of tenants.

mod assignment;
mod fleet;
mod grant_status;
mod membership;
mod port;
mod reports;
mod watched;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use syncer_cache::api::Fence;
use syncer_cache::{Side, Watch, WatchError};
use syncer_engine::metrics::Metrics;
use syncer_engine::{Engine, ownership};
use syncer_kinds::catalog::NAMESPACE;
use syncer_kinds::{grants, surveyor};
use syncer_translate::settings::Settings;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use vc_daemon::{Backoff, Readiness};

use self::fleet::Fleet;
use self::membership::{Membership, Peers};
use crate::tenant::{Connector, Identity, Means};

const RETRY: Backoff = Backoff::new(Duration::from_millis(500), LONGEST_PAUSE);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const HAND_OVER: Duration = Duration::from_secs(4);
const PATIENCE_WITH_PEERS: Duration = Duration::from_secs(5);
const TENANTS_CONNECTING_AT_ONCE: usize = 32;

pub struct Replica {
    pub name: String,
    pub address: SocketAddr,
    pub config: kube::Config,
    pub connect: Connector,
    pub engine: Arc<Engine>,
    pub listener: Arc<TcpListener>,
    pub readiness: Readiness,
}

/// What outlives a Lease.
struct Process {
    fleet: Fleet,
    peers: Peers,
    /// From when the super cluster has been listed.
    identity: Option<Arc<Identity>>,
    tasks: JoinSet<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("a task of the engine has ended")]
struct EngineEnded;

/// An engine with the built-in kinds, and those that a replica reads itself.
pub fn engine(settings: Settings, namespace: String, metrics: Metrics) -> Arc<Engine> {
    let handlers = syncer_kinds::built_in(&settings).into_iter().chain(watched::handlers()).collect();
    Engine::new(handlers, Arc::new(settings), namespace, metrics)
}

impl Replica {
    pub async fn run(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let peers = Peers::default();
        let mut process =
            Process { fleet: Fleet::new(self.engine.clone()), peers, identity: None, tasks: JoinSet::new() };
        let mut backoff = RETRY;
        while let Some(joined) = stop.run_until_cancelled(self.join(&process)).await {
            let error = match joined {
                Ok(membership) => {
                    let ended = self.serve(&membership, &mut process, stop).await;
                    if self.readiness.is_ready() {
                        backoff.reset();
                    }
                    self.readiness.set(false);
                    let lease = membership.stop().await;
                    process.fleet.pause().await;
                    // Nothing more is sent, so the others need not wait for the Lease to expire.
                    let Err(error) = ended else {
                        membership.leave(&lease).await;
                        return Ok(());
                    };
                    error
                }
                Err(error) => error.context("can't write this replica's Lease"),
            };
            if error.is::<EngineEnded>() {
                return Err(error);
            }
            tracing::warn!(error = format!("{error:#}"), "not syncing");
            stop.run_until_cancelled(backoff.wait()).await;
        }
        Ok(())
    }

    async fn join(&self, process: &Process) -> anyhow::Result<Membership> {
        // Renewals have their own connection, so that they never wait behind a large list.
        let client = (self.connect)(&self.config, None)?;
        // One that comes back says at once that it can serve, or the first to return would take every tenant.
        let address = process.identity.as_ref().map(|_| self.address);
        Membership::join(client, &self.engine.platform.namespace, &self.name, address, process.peers.clone()).await
    }

    /// Returns when it is told to stop, or fails when its Lease lapses.
    async fn serve(
        &self,
        membership: &Membership,
        process: &mut Process,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        tokio::select! {
            biased;
            lost = membership.keep() => Err(lost).context("this replica has lost its Lease"),
            () = self.hand_over_on(stop, membership) => Ok(()),
            failed = self.sync(membership, process) => failed.map(|never| match never {}),
        }
    }

    /// Gives the tenants up, and passes their calls on until no Service leads here any more.
    async fn hand_over_on(&self, stop: &CancellationToken, membership: &Membership) {
        stop.cancelled().await;
        if self.readiness.is_ready() && membership.peers.others().iter().any(|other| other.address.is_some()) {
            let _ = tokio::join!(timeout(HAND_OVER, membership.announce(None)), sleep(HAND_OVER));
        }
    }

    async fn sync(&self, membership: &Membership, process: &mut Process) -> anyhow::Result<Infallible> {
        let (platform, fence) = (&self.engine.platform, Fence::new(membership.valid_until()));
        platform.super_cluster.api.set_client((self.connect)(&self.config, Some(fence.clone()))?);
        let identity = match process.identity.clone() {
            Some(identity) => identity,
            None => {
                let identity = self.start(membership, process).await?;
                process.identity = Some(identity.clone());
                let is_any_served = process.fleet.is_any_held_by(&membership.look_around().await?);
                membership.announce(Some(self.address)).await?;
                // The first of those that start together would take every tenant, only to give most of them back.
                if !is_any_served {
                    let _ = timeout(PATIENCE_WITH_PEERS, membership.until_all_can_serve()).await;
                }
                identity
            }
        };
        self.readiness.set(true);
        tracing::info!(replica = membership.identity, "ready for tenants");
        let (engine, connect, news) = (self.engine.clone(), self.connect.clone(), watched::news(platform));
        let means = Means { engine, identity, connect, fence, turns: Semaphore::new(TENANTS_CONNECTING_AT_ONCE), news };
        tokio::select! {
            never = process.fleet.run(membership, Arc::new(means)) => match never {},
            _ = process.tasks.join_next() => bail!(EngineEnded),
        }
    }

    /// Lists the super cluster, and starts what runs for the life of the process.
    async fn start(&self, membership: &Membership, process: &mut Process) -> anyhow::Result<Arc<Identity>> {
        let (engine, cluster) = (self.engine.clone(), &self.engine.platform.super_cluster);
        let identity = Arc::new(Identity::load(&cluster.api, &engine.platform.namespace).await?);
        let own = identity.clone();
        grants::set_conversion_client(&engine.platform, Box::new(move |uid, crd| own.conversion_client(uid, crd)));
        let mut watches = engine.watches(Side::Super);
        // An earlier attempt may have registered granted kinds, and nothing waits for those.
        watches.retain(|watch| !watch.kind.is_custom || watch.kind == grants::TENANT_GRANT);
        let namespaces: Vec<_> = watches.extract_if(.., |watch| watch.kind == NAMESPACE).collect();
        cluster.list_where_needed(&namespaces, trusted).await?;
        // What will be the other replicas' is never held here, not even for a moment.
        let members = membership.look_around().await?;
        for namespace in cluster.all(NAMESPACE) {
            let elsewhere =
                |(uid, _): &(&str, _)| assignment::preferred(&members, uid).is_some_and(|it| it.name != self.name);
            ownership::tenant_of(&namespace).filter(elsewhere).iter().for_each(|(uid, _)| engine.set_aside(uid));
        }
        cluster.list_where_needed(&watches, trusted).await?;

        process.tasks.spawn(surveyor::start(engine.platform.clone()).await.context("can't list ServiceCIDRs")?);
        process.tasks.spawn(port::serve(
            self.listener.clone(),
            engine.clone(),
            identity.clone(),
            process.peers.clone(),
        ));
        process.tasks.spawn(async move {
            let watching = engine.follow_kinds(None, |watch| keep_current(&engine, watch));
            tokio::join!(engine.run(), watching);
        });
        Ok(identity)
    }
}

/// The super cluster's lists need no proof.
async fn trusted() -> Result<(), String> {
    Ok(())
}

async fn keep_current(engine: &Engine, watch: Watch) {
    let mut backoff = RETRY;
    loop {
        let started = Instant::now();
        match engine.platform.super_cluster.follow(&watch, trusted).await {
            error @ WatchError::Api { verb: "watch", .. } => tracing::debug!(%error, "in the super cluster"),
            error => tracing::warn!(%error, "in the super cluster"),
        }
        if started.elapsed() > LONGEST_PAUSE {
            backoff.reset();
        }
        backoff.wait().await;
    }
}
