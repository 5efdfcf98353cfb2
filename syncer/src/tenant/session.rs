//! Keeps a tenant connected. A broken connection ends only its watches, which go on from where they were.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::FutureExt;
use kube::ResourceExt;
use serde_json::json;
use syncer_cache::api::Fence;
use syncer_cache::{Side, Watch, WatchError, lock};
use syncer_engine::{Context, Engine};
use syncer_kinds::catalog::NAMESPACE;
use syncer_kinds::{event, grants};
use syncer_translate::Profile;
use syncer_translate::json::fingerprint;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use vc_daemon::Backoff;
use vc_tenancy::{TenantGrant, VirtualCluster};

use super::identity::Identity;
use super::{kubeconfig, setup};

const RETRY: Backoff = Backoff::new(Duration::from_millis(400), LONGEST_PAUSE);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// After a list that outgrew the cache, the next waits in proportion to what it cost, up to this.
const LONGEST_COSTLY_PAUSE: Duration = Duration::from_secs(30);
/// A tenant that takes longer to connect lets the next one start.
const CONNECTING_TURN: Duration = Duration::from_secs(2);
/// Most failures pass with a restart of the apiserver, and are not worth reporting.
const REPORT_AFTER: Duration = Duration::from_secs(5);
const MAX_REPORT: usize = 500;

pub type Connector = Arc<dyn Fn(&kube::Config, Option<Fence>) -> anyhow::Result<kube::Client> + Send + Sync>;

/// What all sessions under one Lease of this replica share.
pub struct Means {
    pub engine: Arc<Engine>,
    pub identity: Arc<Identity>,
    pub connect: Connector,
    pub fence: Fence,
    /// Keeps a thousand tenants from listing at once.
    pub turns: Semaphore,
    /// Told when a tenant has been set up.
    pub news: Arc<Notify>,
}

pub struct Session {
    inputs: u64,
    health: Arc<Health>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("etcd has gone back to an earlier state")]
struct WentBack;

/// Since when the tenant has not been fully served, and the latest reason.
#[derive(Default)]
struct Health(Mutex<Option<(Instant, String)>>);

impl Health {
    fn fail(&self, cluster: &VirtualCluster, error: &anyhow::Error) {
        let mut cause = format!("{error:#}");
        cause.truncate(cause.floor_char_boundary(MAX_REPORT));
        let mut state = lock(&self.0);
        if state.as_ref().is_none_or(|(_, known)| *known != cause) {
            let tenant = format!("{}/{}", cluster.namespace().unwrap_or_default(), cluster.name_any());
            tracing::warn!(tenant, cause, "can't serve the tenant");
        }
        *state = Some((state.as_ref().map_or_else(Instant::now, |(since, _)| *since), cause));
    }
}

impl Session {
    pub fn start(means: &Arc<Means>, cluster: &Arc<VirtualCluster>) -> Self {
        let (health, stop) = (Arc::<Health>::default(), CancellationToken::new());
        let task = tokio::spawn(keep_connected(means.clone(), cluster.clone(), health.clone(), stop.clone()));
        Self { inputs: Self::inputs(&means.engine, cluster), health, stop, task: AbortOnDropHandle::new(task) }
    }

    /// Whether the session was started from what holds now.
    pub fn serves(&self, engine: &Engine, cluster: &VirtualCluster) -> bool {
        self.inputs == Self::inputs(engine, cluster)
    }

    pub fn error(&self) -> Option<String> {
        lock(&self.health.0).clone().filter(|(since, _)| since.elapsed() >= REPORT_AFTER).map(|(_, cause)| cause)
    }

    /// Returns once no task of the tenant runs. The engine still holds the tenant.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }

    fn inputs(engine: &Engine, cluster: &VirtualCluster) -> u64 {
        let status = cluster.status.as_ref().map(|it| (&it.api_server, &it.kube_system_uid, it.restore_count));
        let (namespace, name, all) =
            (cluster.namespace().unwrap_or_default(), cluster.name_any(), grants::all(&engine.platform));
        let grants: Vec<_> =
            all.iter().filter(|grant| grant.matches(&namespace, &name)).map(TenantGrant::revision).collect();
        fingerprint(&json!([
            cluster.spec,
            status,
            Profile::identity(cluster),
            kubeconfig::digest(&engine.platform, cluster),
            grants
        ]))
    }
}

async fn keep_connected(means: Arc<Means>, cluster: Arc<VirtualCluster>, health: Arc<Health>, stop: CancellationToken) {
    let (uid, mut failures) = (cluster.uid().unwrap_or_default(), 0);
    loop {
        let started = Instant::now();
        let ended = stop.run_until_cancelled(serve(&means, &cluster, &health)).await;
        let was_well = lock(&health.0).is_none() && started.elapsed() > LONGEST_PAUSE;
        means.engine.pause(&uid).await;
        let Some(Err(error)) = ended else { return };
        health.fail(&cluster, &error);
        failures = if was_well { 1 } else { u32::saturating_add(failures, 1) };
        let mut pause = RETRY.after(failures);
        if matches!(error.downcast_ref(), Some(WatchError::OverLimit(_))) {
            pause = pause.max(started.elapsed() * 10).min(LONGEST_COSTLY_PAUSE);
            means.engine.release(&uid);
        } else if error.is::<WentBack>() {
            means.engine.release(&uid);
        }
        stop.run_until_cancelled(sleep(pause)).await;
    }
}

async fn serve(means: &Means, cluster: &VirtualCluster, health: &Health) -> anyhow::Result<Infallible> {
    let (turn, mut connecting) = (means.turns.acquire().await?, connect(means, cluster).boxed());
    let in_time = timeout(CONNECTING_TURN, &mut connecting).await;
    drop(turn);
    let tenant = if let Ok(connected) = in_time { connected? } else { connecting.as_mut().await? };
    drop(connecting);

    let is_new = means.engine.platform.tenant(&tenant.profile.uid).is_none();
    let tasks = means.engine.resume(&tenant);
    if is_new {
        tasks.spawn(tasks.closing.clone().run_until_cancelled_owned(event::catch_up(tenant.clone())).map(drop));
    }
    tracing::info!(tenant = %tenant.profile, is_new, "connected");
    let tenant = &*tenant;
    tokio::select! {
        ended = means.engine.follow_kinds(Some(tenant), |watch| follow(tenant, watch)) => Err(ended.into()),
        ended = keep_set_up(means, tenant, cluster, health) => ended,
    }
}

/// A tenant can break a granted kind, by its CRD. That must not cost it the others.
async fn follow(tenant: &Context, watch: Watch) -> WatchError {
    let is_granted = tenant.platform.registry.get(watch.kind).is_some_and(|handler| handler.is_granted.is_some());
    let mut backoff = RETRY;
    loop {
        match tenant.cluster.follow(&watch, || confirm(tenant)).await {
            error @ WatchError::Api { .. } if is_granted => {
                tracing::debug!(tenant = %tenant.profile, %error, "will try again")
            }
            error => return error,
        }
        backoff.wait().await;
    }
}

/// Returns once the caches of both sides can be acted on.
async fn connect(means: &Means, cluster: &VirtualCluster) -> anyhow::Result<Arc<Context>> {
    let (engine, platform) = (&means.engine, &means.engine.platform);
    let config = kubeconfig::load(platform, cluster).await?;
    let profile = Profile::new(cluster, &platform.settings, &grants::all(platform), &config.cluster_url)?;
    let origin = |it: &Profile| (it.kube_system_uid.clone(), it.restore_count);
    if platform.tenant(&profile.uid).is_some_and(|held| origin(&held.profile) != origin(&profile)) {
        engine.release(&profile.uid);
    }
    let tenant = engine.context(profile);
    tenant.cluster.api.set_client((means.connect)(&config, Some(means.fence.clone()))?);
    // This also opens the one connection that all of the lists and watches then share.
    tenant.confirm_identity().await?;
    if tenant.cluster.has_gone_back(NAMESPACE).await? || !tenant.cluster.has_kept_history().await? {
        bail!(WentBack);
    }
    engine.take_back(&tenant.profile.uid).await.context("can't list its copies")?;
    tenant.cluster.list_where_needed(&engine.watches(Side::Tenant), || confirm(&tenant)).await?;
    Ok(tenant)
}

async fn confirm(tenant: &Context) -> Result<(), String> {
    tenant.confirm_identity().await.map_err(|problem| problem.to_string())
}

async fn keep_set_up(
    means: &Means,
    tenant: &Context,
    cluster: &VirtualCluster,
    health: &Health,
) -> anyhow::Result<Infallible> {
    let (mut backoff, mut kinds_changes) = (RETRY, tenant.kinds_changes());
    loop {
        let reviewed = grants::reviewed_kinds(tenant);
        let was_set_up = setup::is_set_up(tenant);
        match setup::ensure(tenant, &means.identity).boxed().await {
            Ok(()) => {
                if lock(&health.0).take().is_some() || !was_set_up {
                    means.news.notify_one();
                }
                backoff.reset();
                let webhook_is_outdated = kinds_changes.wait_for(|()| grants::reviewed_kinds(tenant) != reviewed);
                drop(timeout(tenant.platform.settings.scan_interval(), webhook_is_outdated).await);
            }
            Err(error) => {
                health.fail(cluster, &error);
                backoff.wait().await;
            }
        }
        // When etcd loses data behind a running apiserver, a watch may just stay silent.
        tenant.confirm_identity().boxed().await?;
        if tenant.cluster.has_gone_back(NAMESPACE).boxed().await? {
            bail!(WentBack);
        }
    }
}
