//! Watches VirtualClusters, and decides when each gets a pass.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{PartialObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use serde_json::json;
use vc_tenancy::{ClusterVersion, Phase, READY, VirtualCluster, VirtualClusterStatus, keys};

use crate::halt::{Cause, During, Halt};
use crate::status::{self, Findings};
use crate::syncer_report::SyncerReport;
use crate::{Manager, namespaces, provision};

const FINALIZER: &str = "tenancy.x-k8s.io/control-plane";
/// Passes at once. They mostly wait, so tenants whose apiservers hang don't hold up the rest.
const WORKERS: u16 = 32;
const PASS_DEADLINE: Duration = Duration::from_secs(60);
/// Certificates and deleted Secrets or Services are noticed by this alone.
const SETTLED: Duration = Duration::from_secs(60);
const STUCK: Duration = Duration::from_secs(10);
/// Watches report progress. This is for the causes of a lack of it.
const UNDER_WAY: Duration = Duration::from_secs(2);
const ANY_MOMENT: Duration = Duration::from_millis(500);
/// A tenant that has not been ready for this long is stuck.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

pub async fn run(manager: Arc<Manager>) {
    let client = &manager.client;
    let controller = Controller::new(Api::<VirtualCluster>::all(client.clone()), watcher::Config::default());
    let [tenants, reported_on, counted] = [(); 3].map(|()| controller.store());
    let users_of = move |version: PartialObjectMeta<ClusterVersion>| {
        let users = tenants.state_filter(|vc| vc.spec.cluster_version_name == version.name_any() && !vc.is_served());
        users.into_iter().map(|vc| ObjectRef::from_obj(&*vc))
    };
    let owner_of = |set: PartialObjectMeta<StatefulSet>| {
        Some(ObjectRef::new(set.labels().get(keys::VC_NAME)?).within(set.labels().get(keys::VC_NAMESPACE)?))
    };
    let news_for = move |lease: PartialObjectMeta<Lease>| {
        let uid = lease.labels().get(keys::TENANT)?;
        let vc = reported_on.find(|vc| vc.metadata.uid.as_ref() == Some(uid))?;
        SyncerReport::from_annotations(lease.annotations()).is_news_for(&vc).then(|| ObjectRef::from_obj(&*vc))
    };
    let leases = Api::namespaced(client.clone(), &manager.namespace);
    let passes = controller
        .with_config(controller::Config::default().concurrency(WORKERS))
        .watches(Api::all(client.clone()), watcher::Config::default(), users_of)
        .watches(Api::all(client.clone()), watcher::Config::default().labels(keys::VC_NAME), owner_of)
        .watches(leases, watcher::Config::default().labels(keys::TENANT), news_for)
        .run(reconcile, retry, manager.clone());
    let count = async {
        loop {
            manager.metrics.count_tenants(&counted.state());
            tokio::time::sleep(UNDER_WAY).await;
        }
    };
    tokio::select! {
        () = passes.for_each(log_watch_failure) => {}
        () = count => {}
    }
}

pub async fn log_watch_failure<T>(outcome: Result<T, controller::Error<Halt, watcher::Error>>) {
    if let Err(controller::Error::QueueError(error)) = outcome {
        tracing::warn!(%error, "a watch failed, and will be started again");
    }
}

pub fn retry<K: ResourceExt>(object: Arc<K>, halt: &Halt, _: Arc<Manager>) -> Action {
    if *halt == Halt::Overtaken {
        return Action::requeue(ANY_MOMENT);
    }
    tracing::warn!(name = object.name_any(), error = %halt, "will try again");
    Action::requeue(UNDER_WAY)
}

async fn reconcile(cached: Arc<VirtualCluster>, manager: Arc<Manager>) -> Result<Action, Halt> {
    let outcome = tokio::time::timeout(PASS_DEADLINE, pass(&cached, &manager)).await;
    let outcome = outcome.unwrap_or_else(|_| Err(Halt::Failed("the super cluster did not answer in time".into())));
    manager.metrics.count_pass(matches!(outcome, Err(Halt::Failed(_))));
    outcome
}

async fn pass(cached: &VirtualCluster, manager: &Manager) -> Result<Action, Halt> {
    let api = Api::<VirtualCluster>::namespaced(manager.client.clone(), &cached.namespace().unwrap_or_default());
    // Not the cached one: a running tenant must never be taken for one that has yet to start.
    let Some(mut vc) = api.get_opt(&cached.name_any()).await.during("read the VirtualCluster")? else {
        return Ok(Action::await_change());
    };
    if vc.metadata.deletion_timestamp.is_some() {
        return finalize(manager, &api, vc).await;
    }
    if !vc.finalizers().iter().any(|finalizer| finalizer == FINALIZER) {
        vc.finalizers_mut().push(FINALIZER.into());
        vc = save_finalizers(&api, &vc).await?;
    }

    let mut findings = Findings::default();
    let halt = provision::provision(manager, &vc, &mut findings).await.err();
    if halt == Some(Halt::Overtaken) {
        return Err(Halt::Overtaken);
    }
    let now = Timestamp::now();
    let status = status::after_pass(&vc, findings, halt.clone(), now);
    save_status(&api, &mut vc, status).await?;
    match halt {
        Some(failure @ Halt::Failed(_)) => Err(failure),
        _ => Ok(Action::requeue(pace(&vc, now))),
    }
}

async fn finalize(manager: &Manager, api: &Api<VirtualCluster>, mut vc: VirtualCluster) -> Result<Action, Halt> {
    let remainder = match namespaces::remove_all(&manager.client, &vc.uid().unwrap_or_default()).await {
        Err(Halt::Failed(why)) => Some(Cause::new("Deleting", why)),
        outcome => outcome?,
    };
    if let Some(cause) = remainder {
        let status = status::while_deleting(&vc, cause, Timestamp::now());
        save_status(api, &mut vc, status).await?;
        return Ok(Action::requeue(UNDER_WAY));
    }
    if vc.finalizers_mut().extract_if(.., |finalizer| finalizer == FINALIZER).count() > 0 {
        save_finalizers(api, &vc).await?;
        tracing::info!("deleted");
    }
    Ok(Action::await_change())
}

async fn save_finalizers(api: &Api<VirtualCluster>, vc: &VirtualCluster) -> Result<VirtualCluster, Halt> {
    let patch = json!({"metadata": {"resourceVersion": vc.resource_version(), "finalizers": vc.finalizers()}});
    api.patch(&vc.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.during("write the finalizer")
}

async fn save_status(
    api: &Api<VirtualCluster>,
    vc: &mut VirtualCluster,
    status: VirtualClusterStatus,
) -> Result<(), Halt> {
    if vc.status.as_ref() != Some(&status) {
        let (phase, reason, detail) = (status.phase, status.reason.clone(), status.message.clone());
        vc.status = Some(status);
        api.replace_status(&vc.name_any(), &PostParams::default(), vc).await.during("write the status")?;
        tracing::info!(?phase, reason, detail, "status changed");
    }
    Ok(())
}

/// How long until the next pass, unless a watch brings one sooner.
fn pace(vc: &VirtualCluster, now: Timestamp) -> Duration {
    let Some((status, ready)) = vc.status.as_ref().zip(vc.condition(READY)) else { return UNDER_WAY };
    match status.phase {
        _ if ready.status == "True" => SETTLED,
        Phase::Error => STUCK,
        _ if now.duration_since(ready.last_transition_time.0) > PATIENCE => STUCK,
        // No watch tells when the apiserver can be reached, or when the syncer has attached.
        _ if vc.condition(status::API_SERVER_READY).is_some_and(|it| it.status == "True") => ANY_MOMENT,
        _ => UNDER_WAY,
    }
}
