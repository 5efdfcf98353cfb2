//! Watches VirtualClusters, and decides when each gets a pass.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::{PartialObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use serde_json::json;
use vc_daemon::Backoff;
use vc_tenancy::{ClusterVersion, GATEWAY, UP_TO_DATE, VirtualCluster, VirtualClusterStatus, keys};

use crate::halt::{Cause, During, Halt};
use crate::manager::Manager;
use crate::pace::{self, ANY_MOMENT, UNDER_WAY};
use crate::status::{self, Findings};
use crate::syncer_presence::{self, Presence};
use crate::syncer_report::SyncerReport;
use crate::tenant::Tenant;
use crate::{backup, deletion, etcd_upkeep, hosted, import, namespaces};

const FINALIZER: &str = "tenancy.x-k8s.io/control-plane";
/// Passes at once. They mostly wait, so tenants whose apiservers hang don't hold up the rest.
const WORKERS: u16 = 32;
const PASS_DEADLINE: Duration = Duration::from_secs(60);
const RETRY: Backoff = Backoff::new(UNDER_WAY, Duration::from_secs(15));

pub async fn run(manager: Arc<Manager>) {
    let client = &manager.client;
    let controller = Controller::new(Api::<VirtualCluster>::all(client.clone()), watcher::Config::default());
    let [tenants, reported_on, called, counted, backed_up, tended] = [(); 6].map(|()| controller.store());
    let users_of = move |version: PartialObjectMeta<ClusterVersion>| {
        let users = tenants.state_filter(|vc| vc.spec.cluster_version_name == version.name_any() && !is_settled(vc));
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
    let sleeper_of = move |lease: PartialObjectMeta<Lease>| {
        let tenant = ObjectRef::new(lease.labels().get(keys::VC_NAME)?).within(lease.labels().get(keys::VC_NAMESPACE)?);
        called.get(&tenant)?.sleep_stage().needs_a_call().then_some(tenant)
    };
    let of_the_gateway = watcher::Config::default().fields(&format!("metadata.name={GATEWAY}"));
    let leases = Api::namespaced(client.clone(), &manager.namespace);
    let (mut all_are_due, due) = mpsc::channel(0);
    manager.syncer.send_replace(Presence::Unknown);
    let follow_syncer = syncer_presence::follow(Api::namespaced(client.clone(), &manager.namespace), |presence| {
        manager.syncer.send_replace(presence);
        // If the channel is full, the passes are due already.
        let _ = all_are_due.try_send(());
    });
    let passes = controller
        .with_config(controller::Config::default().concurrency(WORKERS))
        .watches(Api::all(client.clone()), watcher::Config::default(), users_of)
        .watches(Api::all(client.clone()), watcher::Config::default().labels(keys::VC_NAME), owner_of)
        .watches(leases, watcher::Config::default().labels(keys::TENANT), news_for)
        .watches(Api::all(client.clone()), of_the_gateway, sleeper_of)
        .reconcile_all_on(due)
        .run(reconcile, retry, manager.clone());
    let count = async {
        // No pass begins before the same moment, and each has requests to make before it asks for a turn.
        let _ = counted.wait_until_ready().await;
        restore_turns(&manager, &counted.state());
        loop {
            let tenants = counted.state();
            manager.metrics.count_tenants(&tenants, Timestamp::now());
            manager.starting.store(pace::count_starting(&tenants, Timestamp::now()), Ordering::Relaxed);
            tokio::time::sleep(UNDER_WAY).await;
        }
    };
    tokio::select! {
        () = passes.for_each(log_watch_failure) => {}
        () = count => {}
        () = follow_syncer => {}
        () = backup::run(&manager, backed_up) => {}
        () = etcd_upkeep::run(&manager, tended) => {}
    }
}

fn restore_turns(manager: &Manager, tenants: &[Arc<VirtualCluster>]) {
    let statuses = tenants.iter().filter_map(|vc| vc.metadata.uid.as_deref().zip(vc.sleep_status()));
    manager.turns.restore(statuses, Timestamp::now());
}

pub async fn log_watch_failure<T>(outcome: Result<T, controller::Error<Halt, watcher::Error>>) {
    if let Err(controller::Error::QueueError(error)) = outcome {
        tracing::warn!(%error, "a watch failed, and will be started again");
    }
}

pub fn retry<K: ResourceExt>(object: Arc<K>, halt: &Halt, manager: Arc<Manager>) -> Action {
    if *halt == Halt::Overtaken {
        return Action::requeue(ANY_MOMENT);
    }
    tracing::warn!(name = object.name_any(), error = %halt, "will try again");
    Action::requeue(RETRY.after(manager.failures.fetch_add(1, Ordering::Relaxed).saturating_add(1)))
}

async fn reconcile(cached: Arc<VirtualCluster>, manager: Arc<Manager>) -> Result<Action, Halt> {
    let outcome = tokio::time::timeout(PASS_DEADLINE, pass(&cached, &manager)).await;
    let outcome = outcome.unwrap_or_else(|_| Err(Halt::Failed("the super cluster did not answer in time".into())));
    manager.metrics.count_pass(matches!(outcome, Err(Halt::Failed(_))));
    if outcome.is_ok() {
        manager.failures.store(0, Ordering::Relaxed);
    }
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
    let mut halt = provision(manager, &vc, &mut findings).await.err();
    let claiming = if import::makes_a_claim(&vc, &findings) { Some(manager.claims.lock().await) } else { None };
    if claiming.is_some()
        && let Err(refusal) = import::check_claim(manager, &vc, &findings).await
    {
        (findings, halt) = (Findings { root_namespace: findings.root_namespace, ..Findings::default() }, Some(refusal));
    }
    if halt == Some(Halt::Overtaken) {
        return Err(Halt::Overtaken);
    }
    let (now, for_sleep) = (Timestamp::now(), findings.next_pass);
    let status = status::after_pass(&vc, findings, halt.clone(), now);
    save_status(&api, &mut vc, status).await?;
    drop(claiming);
    match halt {
        Some(failure @ Halt::Failed(_)) => Err(failure),
        _ => {
            let usual = pace::next_pass(&vc, manager.starting.load(Ordering::Relaxed), now);
            Ok(Action::requeue(pace::with_sleep(&vc, usual, for_sleep)))
        }
    }
}

async fn provision(manager: &Manager, vc: &VirtualCluster, findings: &mut Findings) -> Result<(), Halt> {
    let tenant = Tenant::new(vc, &manager.policy)?;
    let root = namespaces::claim(manager, &tenant).await?;
    findings.root_namespace = Some(tenant.key.clone());
    match &vc.spec.imported {
        Some(imported) => import::attach(manager, vc, &imported.secret_name, &tenant, &root, findings).await,
        None => hosted::provision(manager, vc, tenant, &root, findings).await,
    }
}

async fn finalize(manager: &Manager, api: &Api<VirtualCluster>, mut vc: VirtualCluster) -> Result<Action, Halt> {
    let remainder = match deletion::remove(manager, &vc, Timestamp::now()).await {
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
        let is_news = vc.status.replace(status).is_none_or(|old| (old.phase, &old.message) != (phase, &detail));
        api.replace_status(&vc.name_any(), &PostParams::default(), vc).await.during("write the status")?;
        if is_news {
            tracing::info!(?phase, reason, detail, "status changed");
        }
    }
    Ok(())
}

fn is_settled(vc: &VirtualCluster) -> bool {
    vc.is_served() && vc.condition(UP_TO_DATE).is_none_or(|it| it.status == "True")
}
