//! Keeps a tenant attached. Whenever its apiserver may have lost state, everything known of it is dropped and read anew.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::FutureExt;
use futures::future::{select_all, try_join_all};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use vc_tenancy::VirtualCluster;

use super::{Profile, Tenant, kubeconfig};
use crate::api::{Api, ApiError};
use crate::cache::{Reflector, ReflectorError, Side};
use crate::engine::scan;
use crate::json::fingerprint;
use crate::kinds::{Flow, Kind, event, node, pod};
use crate::shared::Shared;
use crate::{lock, setup};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// After an attempt that took long, such as a list that outgrew the cache, the next waits in proportion.
const LONGEST_COSTLY_PAUSE: Duration = Duration::from_secs(30);
/// Most failures pass with a restart of the apiserver, and are not worth reporting.
const REPORT_AFTER: Duration = Duration::from_secs(5);
const CLOSING_TIME: Duration = Duration::from_millis(500);
const MAX_REPORT: usize = 500;

pub struct Session {
    inputs: u64,
    health: Arc<Health>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

/// Since when the tenant has not been fully served, and the latest reason.
#[derive(Default)]
struct Health(Mutex<Option<(Instant, String)>>);

impl Health {
    fn fail(&self, profile: &str, error: &anyhow::Error) {
        let mut cause = format!("{error:#}");
        cause.truncate(cause.floor_char_boundary(MAX_REPORT));
        let mut state = lock(&self.0);
        if state.as_ref().is_none_or(|(_, known)| *known != cause) {
            tracing::warn!(tenant = profile, cause, "can't serve the tenant");
        }
        *state = Some((state.as_ref().map_or_else(Instant::now, |(since, _)| *since), cause));
    }
}

impl Session {
    pub fn start(shared: &Arc<Shared>, tenant: &VirtualCluster) -> Self {
        let (health, stop) = (Arc::<Health>::default(), CancellationToken::new());
        let task = tokio::spawn(keep_attached(shared.clone(), tenant.clone(), health.clone(), stop.clone()));
        Self { inputs: inputs(shared, tenant), health, stop, task: AbortOnDropHandle::new(task) }
    }

    /// Whether the session was started from what holds now.
    pub fn serves(&self, shared: &Shared, tenant: &VirtualCluster) -> bool {
        self.inputs == inputs(shared, tenant)
    }

    pub fn error(&self) -> Option<String> {
        lock(&self.health.0).clone().filter(|(since, _)| since.elapsed() >= REPORT_AFTER).map(|(_, cause)| cause)
    }

    /// Returns once no task of the tenant runs.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

fn inputs(shared: &Shared, tenant: &VirtualCluster) -> u64 {
    let credentials = shared.cluster.cached(Kind::Kubeconfig, &kubeconfig::key(tenant)).map(|secret| secret.value());
    let status = tenant.status.as_ref().map(|it| (&it.api_server, &it.kube_system_uid, it.restore_count));
    fingerprint(&json!([tenant.spec, status, credentials.as_ref().map(|secret| &secret["digest"])]))
}

/// Detaches the tenant and ends its tasks, however the session ends.
struct Attachment(Arc<Tenant>);

impl Attachment {
    /// Lets the jobs and webhook calls that are under way finish, if they are quick.
    async fn close(self) {
        let tenant = self.0.clone();
        tenant.shared.detach(&tenant);
        tenant.closing.cancel();
        tenant.tasks.close();
        let _ = tokio::time::timeout(CLOSING_TIME, tenant.tasks.wait()).await;
        drop(self);
        tenant.tasks.wait().await;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.0.shared.detach(&self.0);
        self.0.ended.cancel();
    }
}

async fn keep_attached(shared: Arc<Shared>, cluster: VirtualCluster, health: Arc<Health>, stop: CancellationToken) {
    let name = format!(
        "{}/{}",
        cluster.metadata.namespace.as_deref().unwrap_or_default(),
        cluster.metadata.name.as_deref().unwrap_or_default()
    );
    let mut pause = FIRST_PAUSE;
    loop {
        let (started, mut was_set_up) = (Instant::now(), false);
        let error = match stop.run_until_cancelled(connect(&shared, &cluster)).await {
            None => return,
            Some(Err(error)) => error,
            Some(Ok(tenant)) => {
                let attachment = Attachment(tenant.clone());
                let ended = stop.run_until_cancelled(serve(&tenant, &health)).await;
                attachment.close().await;
                was_set_up = tenant.is_set_up();
                let Some(Err(error)) = ended else { return };
                error
            }
        };
        health.fail(&name, &error);
        pause =
            if was_set_up && started.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
        let is_over_limit = matches!(error.downcast_ref(), Some(ReflectorError::OverLimit(_)));
        let pause = if is_over_limit { pause.max(started.elapsed() * 10).min(LONGEST_COSTLY_PAUSE) } else { pause };
        stop.run_until_cancelled(tokio::time::sleep(pause)).await;
    }
}

async fn connect(shared: &Arc<Shared>, cluster: &VirtualCluster) -> anyhow::Result<Arc<Tenant>> {
    let config = kubeconfig::load(shared, cluster).await?;
    let profile = Profile::new(cluster, &shared.settings, &config.cluster_url)?;
    let api = Api::connect(&config, shared.fence.clone(), shared.metrics.writes(Side::Tenant))?;
    Ok(Tenant::new(shared, profile, api))
}

async fn serve(tenant: &Arc<Tenant>, health: &Health) -> anyhow::Result<Infallible> {
    // This also opens the one connection that all of the lists then share.
    tenant.confirm_identity().await?;

    let reflector = |kind: Kind| Some(Reflector::new(&tenant.cluster, kind, "", kind.handler().tenant_filter?));
    let mut reflectors: Vec<Reflector> = tenant.shared.kinds().filter_map(reflector).collect();
    try_join_all(reflectors.iter_mut().map(fill).collect::<Vec<_>>()).await?;
    // Only now may anything act on the lists.
    tenant.confirm_identity().await?;
    charge_what_exists(tenant);
    tenant.shared.attach(tenant);
    scan::scan(tenant);
    for task in [node::keep_leases(tenant.clone()).boxed(), event::catch_up(tenant.clone()).boxed()] {
        tenant.spawn(tenant.closing.clone().run_until_cancelled_owned(task).map(drop));
    }
    tracing::info!(tenant = %tenant.profile, "attached");

    let watches = select_all(reflectors.into_iter().map(|reflector| Box::pin(follow(tenant, reflector))));
    tokio::select! {
        (ended, ..) = watches => ended,
        ended = keep_set_up(tenant, health) => ended,
    }
}

async fn fill(reflector: &mut Reflector<'_>) -> anyhow::Result<()> {
    let listing =
        reflector.list().await.with_context(|| format!("can't list {}", reflector.kind().resource().plural))?;
    reflector.accept(listing);
    Ok(())
}

async fn follow(tenant: &Tenant, mut reflector: Reflector<'_>) -> anyhow::Result<Infallible> {
    loop {
        match reflector.follow().await {
            ReflectorError::Expired => {
                let listing = reflector.list().await?;
                tenant.confirm_identity().await?;
                reflector.accept(listing);
            }
            error => return Err(error).with_context(|| format!("can't watch {}", reflector.kind().resource().plural)),
        }
    }
}

/// What already runs keeps its share of the quota, whichever object is looked at first. It is the copies that count,
/// since an original may have grown past the quota.
fn charge_what_exists(tenant: &Tenant) {
    let has_originals = |kind: &Kind| kind.handler().flow == Flow::Down && kind.handler().tenant_filter.is_some();
    for kind in tenant.shared.kinds().filter(has_originals) {
        for (key, (original, copy)) in scan::pairs(tenant, kind) {
            let Some(copy) = copy else { continue };
            let object = copy.value();
            let usage = if kind == Kind::Pod { pod::usage_while(&object, &object) } else { kind.usage(&copy, &object) };
            let bytes = original.map_or(copy.size, |original| original.size.min(copy.size));
            tenant.ledger().record(kind, &key, usage.with_bytes(bytes));
        }
    }
}

async fn keep_set_up(tenant: &Tenant, health: &Health) -> anyhow::Result<Infallible> {
    let (mut pause, mut version) = (FIRST_PAUSE, present_version(tenant).await?);
    loop {
        match setup::ensure(tenant).await {
            Ok(()) => {
                *lock(&health.0) = None;
                if !tenant.set_up.swap(true, Relaxed) {
                    tenant.shared.fleet_changed.notify_one();
                }
                pause = FIRST_PAUSE;
                tokio::time::sleep(tenant.shared.settings.scan_interval()).await;
            }
            Err(error) => {
                health.fail(&tenant.profile.to_string(), &error);
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
        // When etcd loses data behind a running apiserver, a watch may just stay silent.
        tenant.confirm_identity().await?;
        let earlier = std::mem::replace(&mut version, present_version(tenant).await?);
        anyhow::ensure!(version >= earlier, "etcd has gone back to an earlier state");
    }
}

async fn present_version(tenant: &Tenant) -> Result<u64, ApiError> {
    tenant.cluster.api.present_version(&Kind::Namespace.resource().collection("")).await
}
