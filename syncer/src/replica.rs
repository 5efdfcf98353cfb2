//! A term lasts as long as this replica's Lease. When that lapses everything is dropped, and the next starts afresh.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use vc_daemon::Readiness;

use crate::api::Api;
use crate::cache::{Reflector, ReflectorError, Side};
use crate::engine::scan;
use crate::kinds::network::surveyor;
use crate::kinds::{Kind, event};
use crate::metrics::Metrics;
use crate::server::{self, Identity};
use crate::settings::Settings;
use crate::shard::{Fence, Fleet, Membership};
use crate::shared::Shared;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
const HAND_OVER: Duration = Duration::from_secs(4);

pub struct Replica {
    pub name: String,
    pub namespace: String,
    pub address: SocketAddr,
    pub config: kube::Config,
    pub settings: Arc<Settings>,
    pub listener: TcpListener,
    pub metrics: Metrics,
    pub readiness: Readiness,
}

impl Replica {
    pub async fn serve_one_term(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let fence = Fence::new();
        // Renewals have their own connection, so that they never wait behind a large list.
        let Some(membership) = stop.run_until_cancelled(Membership::join(self.connect(&fence)?, self, &fence)).await
        else {
            return Ok(());
        };
        let membership = Arc::new(membership.context("can't write this replica's Lease")?);
        let ended = tokio::select! {
            lapse = membership.renew() => Err(lapse),
            failed = self.sync(&fence, &membership) => failed,
            () = self.hand_over_on(stop, &membership) => Ok(()),
        };
        self.readiness.set(false);
        fence.close();
        // Nothing more is sent, so the others need not wait for the Lease to expire.
        membership.leave(&self.connect(&Fence::new())?).await;
        ended
    }

    /// Gives the tenants up, and passes their calls on until no Service leads here any more.
    async fn hand_over_on(&self, stop: &CancellationToken, membership: &Membership) {
        stop.cancelled().await;
        if self.readiness.is_ready() && membership.others().iter().any(|other| other.address.is_some()) {
            let withdrawal = tokio::time::timeout(HAND_OVER, membership.announce(None));
            let _ = tokio::join!(withdrawal, tokio::time::sleep(HAND_OVER));
        }
    }

    fn connect(&self, fence: &Fence) -> anyhow::Result<Api> {
        Api::connect(&self.config, fence.clone(), self.metrics.writes(Side::Super))
    }

    async fn sync(&self, fence: &Fence, membership: &Arc<Membership>) -> anyhow::Result<()> {
        let api = self.connect(fence)?;
        let identity = Identity::load(&api, &self.namespace).await?;
        let shared = Shared::new(api, fence.clone(), identity, &self.namespace, &self.settings, &self.metrics);
        let watched = || shared.kinds().filter(|kind| kind.handler().super_filter.is_some());
        let listing = watched().map(|kind| {
            let shared = shared.clone();
            async move {
                let mut reflector = reflector(&shared, kind, 0);
                let listing =
                    reflector.list().await.with_context(|| format!("can't list {}", kind.resource().plural))?;
                reflector.accept(listing);
                anyhow::Ok(reflector.version())
            }
        });
        let versions = try_join_all(listing).await?;

        let mut tasks = JoinSet::new();
        for (kind, version) in watched().zip(versions) {
            tasks.spawn(keep_current(shared.clone(), kind, version));
        }
        tasks.spawn(surveyor::start(shared.clone()).await.context("can't list ServiceCIDRs")?);
        tasks.spawn(event::follow(shared.clone()));
        tasks.spawn(scan::run(shared.clone()));
        let dispatcher = shared.clone();
        tasks.spawn(async move { dispatcher.workers.run(dispatcher.settings.workers.get()).await });

        membership.announce(Some(self.address)).await?;
        self.readiness.set(true);
        tracing::info!(replica = membership.identity(), "ready for tenants");
        tokio::select! {
            () = Fleet::new(shared.clone(), membership).run() => {}
            () = server::serve(&self.listener, &shared, membership) => {}
            _ = tasks.join_next() => {}
        }
        anyhow::bail!("a task of the engine has ended")
    }
}

fn reflector(shared: &Shared, kind: Kind, version: u64) -> Reflector<'_> {
    let namespace = if kind == Kind::Lease { &shared.namespace } else { "" };
    let filter = kind.handler().super_filter.unwrap_or_default();
    Reflector::new(&shared.cluster, kind, namespace, filter).resuming_at(version)
}

async fn keep_current(shared: Arc<Shared>, kind: Kind, version: u64) {
    let mut reflector = reflector(&shared, kind, version);
    loop {
        let mut error = reflector.follow().await;
        while error.needs_new_list() {
            match reflector.list().await {
                Ok(listing) => {
                    reflector.accept(listing);
                    break;
                }
                Err(ReflectorError::Api(cause)) => tracing::warn!(?kind, %cause, "can't list in the super cluster"),
                Err(other) => error = other,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        tracing::debug!(?kind, %error, "a watch of the super cluster has ended");
    }
}
