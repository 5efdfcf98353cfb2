//! One pass that moves a control plane in the super cluster towards what its VirtualCluster asks for.
//!
//! A pass reads all it needs afresh and keeps nothing, so the manager can be killed between any two calls.

mod pull_secrets;
mod rollout;
mod services;
mod slumber;
mod upgrade;
mod version;
mod workloads;

use std::sync::atomic::Ordering;

use k8s_openapi::api::core::v1::Secret;
use time::OffsetDateTime;
use vc_tenancy::reasons::UPGRADE_FAILED;
use vc_tenancy::{Phase, SleepStage, VirtualCluster};

use self::version::Versions;
use self::workloads::Workloads;
use crate::attachment::{self, Expected};
use crate::component::Component;
use crate::halt::{Cause, Halt};
use crate::manager::Manager;
use crate::root::Root;
use crate::secrets::Secrets;
use crate::sleep::Sleep;
use crate::status::{Findings, UPGRADING};
use crate::syncer_report::SyncerReport;
use crate::template::{Addresses, Templates};
use crate::tenant::{Mode, Tenant};
use crate::{diagnosis, gateway, pki};

pub async fn provision(
    manager: &Manager,
    vc: &VirtualCluster,
    mut tenant: Tenant,
    root: &Root,
    findings: &mut Findings,
) -> Result<(), Halt> {
    let mut sleep = Sleep::read(vc, &tenant, root, &manager.turns).await?;
    tenant.mode = sleep.as_ref().and_then(Sleep::mode).unwrap_or(tenant.mode);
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
    let secrets = ensure_secrets(manager, root, tenant, templates, addresses).await?;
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
    if wants_scheduler && !templates.has(Component::Scheduler) {
        let message = "the policy has ownScheduler, and the tenant's ClusterVersion has no scheduler; `kubectl vc \
                       upgrade` moves it to one that has";
        findings.components.insert(Component::Scheduler, Err(Cause::new("NoScheduler", message)));
    }
    if mode != Mode::Running {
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
    let has_controllers = templates.has(Component::ControllerManager);
    let expected = Expected::new(vc, Some(addresses.api_server), has_controllers);
    attachment::examine(manager, vc, kubeconfig, &expected, report, findings).await;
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

async fn ensure_secrets(
    manager: &Manager,
    root: &Root,
    tenant: &Tenant,
    templates: &Templates,
    addresses: Addresses,
) -> Result<Secrets, Halt> {
    let recipes = pki::recipes(tenant, templates, addresses, &manager.vn_agent_authority.certificate);
    let mut secrets = root.list::<Secret>().await?;
    pull_secrets::ensure(manager, root, templates, &secrets).await?;
    secrets.retain(|name, _| recipes.iter().any(|(known, _)| known == name));
    if tenant.has_run {
        pki::require_signing_keys(&secrets)?;
    }
    for name in pki::refresh(&recipes, &mut secrets, OffsetDateTime::now_utc())? {
        if let Some(secret) = secrets.get(name) {
            root.store(secret).await?;
        }
    }
    Ok(secrets)
}
