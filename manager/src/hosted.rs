//! One pass that moves a control plane in the super cluster towards what its VirtualCluster asks for.
//!
//! A pass reads all it needs afresh and keeps nothing, so the manager can be killed between any two calls.

mod credentials;
mod pull_secrets;
mod requests;
mod rollout;
mod services;
mod slumber;
mod upgrade;
mod version;
mod workloads;

use std::sync::atomic::Ordering;

use k8s_openapi::jiff::Timestamp;
use vc_tenancy::reasons::{READY_FOR_RECOVERY, UPGRADE_FAILED};
use vc_tenancy::{Phase, SleepStage, VirtualCluster};

use self::version::Versions;
use self::workloads::Workloads;
use crate::attachment::{self, Expected};
use crate::component::Component;
use crate::halt::{Cause, Halt};
use crate::manager::Manager;
use crate::root::Root;
use crate::sleep::Sleep;
use crate::status::{Findings, UPGRADING};
use crate::syncer_report::SyncerReport;
use crate::tenant::{Mode, Tenant};
use crate::{backup, bootstrap, diagnosis, gateway, gitops, pki, rotation};

pub async fn provision(
    manager: &Manager,
    vc: &VirtualCluster,
    mut tenant: Tenant,
    root: &Root,
    findings: &mut Findings,
) -> Result<(), Halt> {
    let mut sleep = Sleep::read(vc, &tenant, root, &manager.turns).await?;
    tenant.mode = sleep.as_ref().and_then(Sleep::mode).unwrap_or(tenant.mode);
    findings.backup = backup::status(vc, Timestamp::now());
    if tenant.mode == Mode::Asleep && findings.backup.as_ref().is_some_and(|backup| backup.started_at.is_some()) {
        tenant.mode = Mode::BackingUp;
    }
    let outcome = match &sleep {
        // It asks often, and so does nothing else.
        Some(sleep) if sleep.status.stage == SleepStage::Called => {
            Err(Halt::waiting("WaitingToWake", "the tenant has been called, and others wake before it"))
        }
        _ => run(manager, vc, &tenant, root, sleep.as_mut(), findings).await,
    };
    findings.next_pass = sleep.as_ref().and_then(|sleep| sleep.next_pass(vc));
    findings.sleep = sleep.map(|sleep| sleep.status);
    outcome
}

async fn run(
    manager: &Manager,
    vc: &VirtualCluster,
    tenant: &Tenant,
    root: &Root,
    sleep: Option<&mut Sleep>,
    findings: &mut Findings,
) -> Result<(), Halt> {
    let versions = Versions::read(manager, vc, tenant, root).await?;
    let report = SyncerReport::read(manager, &tenant.owner.vc_uid).await?;
    let mut workloads = Workloads::read(root, manager.starting.load(Ordering::Relaxed)).await?;
    let wants_scheduler = report.wants_scheduler().unwrap_or(workloads.is(Component::Scheduler, |_| true));
    let templates = &mut versions.in_effect();
    if !wants_scheduler {
        templates.remove(Component::Scheduler);
    }
    findings.cluster_version = Some(versions.current_name().into());
    findings.refusal.clone_from(&tenant.ignored_wish);
    let mode = if tenant.mode != Mode::Running && !templates.etcd_has_volume() {
        let message = "this tenant's etcd has no volume, so it can be neither paused nor restored";
        findings.refusal = Some(Cause::new("NoVolume", message));
        Mode::Running
    } else {
        tenant.mode
    };
    findings.mode = Some(mode);

    let addresses = services::ensure(root, tenant, templates, findings).await?;
    let secrets = credentials::ensure((manager, vc, tenant, root), templates, addresses, findings).await?;
    let kubeconfig = pki::admin_kubeconfig(&secrets).unwrap_or_default();
    findings.pin = pki::kubelet_client_pin(&secrets);
    gateway::assign_names(manager, vc, tenant, findings).await?;

    // vn-agent has to know a new certificate before an apiserver shows it.
    let pins = vc.status.as_ref().map(|status| &status.kubelet_client_certificate_hashes[..]).unwrap_or_default();
    let is_applied = !vc.has_run() || findings.pin.as_ref().is_none_or(|pin| pins.contains(pin));
    if is_applied {
        workloads.ensure(root, tenant, templates, addresses, &secrets, mode).await?;
        workloads.cut_back_offs_short(root, vc).await?;
    }
    findings.api_server_is_current = is_applied && workloads.is(Component::ApiServer, diagnosis::is_rolled_out);
    findings.components = workloads.health(templates, mode);
    findings.control_plane_usage = Some(workloads.requests(templates));
    if vc.has_run() {
        findings.published = gitops::publish(manager, vc, root, kubeconfig).await;
    }
    match vc.spec.rotation.as_ref().map_or(Ok(()), |_| credentials::check_rotation(templates)) {
        Ok(()) => {
            let is_settled = is_applied && mode == Mode::Running && workloads.progress().is_ok();
            findings.rotation = rotation::next(vc, is_settled, Timestamp::now());
        }
        Err(refusal) => drop(findings.refusal.get_or_insert(refusal)),
    }
    if wants_scheduler && !templates.has(Component::Scheduler) {
        let message = "the policy has ownScheduler, and the tenant's ClusterVersion has no scheduler; `kubectl vc \
                       upgrade` moves it to one that has";
        findings.components.insert(Component::Scheduler, Err(Cause::new("NoScheduler", message)));
    }
    if mode == Mode::Recovering {
        findings.components.retain(|component, _| mode.runs(*component));
        let message = "the controllers are off for a restore; if none is running, repeat `kubectl vc restore`";
        findings.withheld = Some(workloads.has_stopped(mode).err().unwrap_or(Cause::new(READY_FOR_RECOVERY, message)));
    } else if mode != Mode::Running {
        findings.stopped = Some(match sleep.filter(|sleep| sleep.mode().is_some()) {
            Some(sleep) => slumber::advance((manager, vc, tenant, root), sleep, &workloads, kubeconfig).await?,
            None => workloads.stopping(mode),
        });
        return Ok(());
    }

    let progress = if is_applied { workloads.progress() } else { Err(None) };
    // The status shows an upgrade before it is committed, so no one takes it for finished too soon.
    if is_applied && vc.phase() == Phase::Updating && workloads.is(Component::ApiServer, diagnosis::is_settled) {
        versions.commit(manager, vc, root).await?;
    }
    findings.upgrade = Some(match (versions.refusal(), progress) {
        (Some(refusal), _) => Err(refusal.clone()),
        (None, progress) => upgrade_state(versions.candidate_name(), vc, progress),
    });
    if findings.components.get(&Component::ApiServer) != Some(&Ok(())) {
        findings.attachment = Some(Err(Cause::new("Waiting", "waiting for apiserver")));
        return Ok(());
    }
    let has_controllers = templates.has(Component::ControllerManager) && mode == Mode::Running;
    let expected = Expected::new(vc, Some(addresses.api_server), has_controllers);
    attachment::examine(manager, vc, kubeconfig, &expected, report, findings).await;
    if mode == Mode::Recovering {
        return Ok(());
    }
    bootstrap::apply(manager, vc, kubeconfig, findings).await;
    if let Some(sleep) = sleep {
        sleep.consider(vc, kubeconfig, |urge| slumber::unfit(templates, findings.has_own_entrance, urge)).await;
    }
    Ok(())
}

/// `progress` is an error while pods are being replaced, with a cause if one of them is stuck.
fn upgrade_state(
    candidate: Option<&str>,
    vc: &VirtualCluster,
    progress: Result<(), Option<Cause>>,
) -> Result<(), Cause> {
    let name = &vc.spec.cluster_version_name;
    let is_upgrade = candidate.is_some() || vc.phase() == Phase::Updating;
    Err(match progress {
        Ok(()) if candidate.is_none() => return Ok(()),
        _ if !vc.has_run() => return Ok(()),
        Err(Some(Cause { message, .. })) if is_upgrade => {
            Cause::new(UPGRADE_FAILED, format!("the upgrade to ClusterVersion {name} has failed: {message}"))
        }
        _ if is_upgrade => Cause::new(UPGRADING, format!("moving the control plane to ClusterVersion {name}")),
        Err(Some(cause)) => Cause::new("RestartFailed", cause.message),
        _ => Cause::new("Restarting", "a pod of the control plane is being replaced"),
    })
}
