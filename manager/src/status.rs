//! Turns what a pass found into the VirtualCluster's status.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use vc_tenancy::reasons::{PAUSED, SLEEPING, UPGRADE_FAILED, UPGRADE_REFUSED};
use vc_tenancy::{
    ACCEPTED, API_SERVER_READY, Amounts, ApiServerAddress, BOOTSTRAPPED, BackupStatus, BootstrapStatus,
    CONTROLLER_MANAGER_READY, ETCD_READY, GatewayStatus, OidcIssuer, Phase, Pin, READY, RotationStatus,
    SCHEDULER_READY, SYNCER_ATTACHED, SleepStage, SleepStatus, TokenIssuer, UP_TO_DATE, VirtualCluster,
    VirtualClusterStatus, keys,
};

use crate::component::Component;
use crate::halt::{Cause, Halt};
use crate::tenant::Mode;

pub const UPGRADING: &str = "Upgrading";
/// Flux's conventions: each is there only while it is true.
const RECONCILING: &str = "Reconciling";
const STALLED: &str = "Stalled";
const KUBECONFIG_PUBLISHED: &str = "KubeconfigPublished";
const DNS_READY: &str = "DNSReady";
/// The reason of `DNSReady` until that has been true once.
const WAITING_FOR_DNS: &str = "WaitingForDNS";
/// Messages quote logs and other programs' errors, which have no limit.
const MAX_MESSAGE: usize = 1024;

/// What a pass got far enough to learn. Whatever it did not stays in the status as it was.
#[derive(Default)]
pub struct Findings {
    pub root_namespace: Option<String>,
    pub api_server: Option<ApiServerAddress>,
    pub cluster_version: Option<String>,
    pub kubernetes_version: Option<String>,
    pub mode: Option<Mode>,
    /// A wish that is refused while the tenant goes on as before.
    pub refusal: Option<Cause>,
    /// How far the control plane has stopped, if it is to.
    pub stopped: Option<Cause>,
    /// Why a tenant whose control plane works is not ready all the same.
    pub withheld: Option<Cause>,
    pub upgrade: Option<Result<(), Cause>>,
    pub dns: Option<Result<(), String>>,
    pub pin: Option<Pin>,
    /// Whether every apiserver has the Secrets as they are now.
    pub api_server_is_current: bool,
    pub kube_system_uid: Option<String>,
    pub usage: Option<Amounts>,
    pub components: BTreeMap<Component, Result<(), Cause>>,
    /// What is wrong with an etcd whose pods are ready. It does not hold up the phase.
    pub etcd_fault: Option<Cause>,
    pub attachment: Option<Result<(), Cause>>,
    pub gateway: Option<Option<GatewayStatus>>,
    /// For a tenant behind the gateway: whether it also has a node port or a load balancer.
    pub has_own_entrance: bool,
    pub sleep: Option<SleepStatus>,
    /// When its sleep needs another pass.
    pub next_pass: Option<Duration>,
    pub control_plane_usage: Option<Amounts>,
    pub oidc: Option<Vec<OidcIssuer>>,
    pub issuer: Option<TokenIssuer>,
    pub rotation: Option<RotationStatus>,
    pub backup: Option<BackupStatus>,
    pub bootstrap: Option<(BootstrapStatus, Result<(), Cause>)>,
    /// How the Secrets for GitOps tools fare, if any are wanted.
    pub published: Option<Result<(), Cause>>,
}

impl Findings {
    fn carry_into(&self, status: &mut VirtualClusterStatus) {
        fn update<T: Clone>(field: &mut Option<T>, found: Option<&T>) {
            *field = found.cloned().or(field.take());
        }
        update(&mut status.cluster_version_name, self.cluster_version.as_ref());
        update(&mut status.kubernetes_version, self.kubernetes_version.as_ref());
        update(&mut status.cluster_namespace, self.root_namespace.as_ref());
        update(&mut status.api_server, self.api_server.as_ref());
        update(&mut status.usage, self.usage.as_ref());
        update(&mut status.control_plane_usage, self.control_plane_usage.as_ref());
        update(&mut status.sleep, self.sleep.as_ref());
        update(&mut status.issuer, self.issuer.as_ref());
        update(&mut status.rotation, self.rotation.as_ref());
        update(&mut status.backup, self.backup.as_ref());
        update(&mut status.bootstrap, self.bootstrap.as_ref().map(|(progress, _)| progress));
        status.kube_system_uid = status.kube_system_uid.take().or(self.kube_system_uid.clone());
        status.gateway = self.gateway.clone().unwrap_or(status.gateway.take());
        status.oidc = self.oidc.clone().unwrap_or(std::mem::take(&mut status.oidc));
    }
}

pub fn after_pass(vc: &VirtualCluster, findings: Findings, halt: Option<Halt>, now: Timestamp) -> VirtualClusterStatus {
    let mut report = Report::new(vc, now);
    let status = &mut report.status;
    if findings.mode == Some(Mode::Restoring) {
        status.restore_count += u32::from(status.phase != Phase::Restoring);
        // The snapshot may be another tenant's, or older than a loss of etcd's data.
        status.kube_system_uid = None;
    }
    status.observed_request = vc.annotations().get(keys::REQUEST).cloned();
    findings.carry_into(status);
    if let Some(pin) = findings.pin.clone() {
        // The oldest certificate stays good until the last apiserver that holds it has gone.
        let previous = status.kubelet_client_certificate_hashes.drain(..).rfind(|old| *old != pin);
        let previous = previous.filter(|_| !findings.api_server_is_current);
        status.kubelet_client_certificate_hashes = [pin].into_iter().chain(previous).collect();
    }
    status.phase = phase(vc, &findings, halt.as_ref(), status.kube_system_uid.is_some());

    match halt.clone().or(findings.refusal.map(Halt::Refused)) {
        Some(Halt::Refused(cause)) => report.set(ACCEPTED, Err(cause), "", ""),
        None => report.set(ACCEPTED, Ok(()), "Accepted", "the spec is valid"),
        // An earlier refusal has been mended, or this pass stopped before it could tell.
        Some(_) => report.status.conditions.retain(|it| it.type_ != ACCEPTED || it.status == "True"),
    }
    if !findings.components.is_empty() && !findings.components.contains_key(&Component::Scheduler) {
        report.status.conditions.retain(|it| it.type_ != SCHEDULER_READY);
    }
    for (component, health) in &findings.components {
        let fault = findings.etcd_fault.clone().filter(|_| *component == Component::Etcd);
        report.set(
            condition_type(*component),
            health.clone().and(fault.map_or(Ok(()), Err)),
            "Ready",
            &format!("{} is ready", component.name()),
        );
    }
    if let Some(attachment) = findings.stopped.clone().map(Err).or(findings.attachment.clone()) {
        report.set(SYNCER_ATTACHED, attachment, "Attached", "vc-syncer has set the tenant up");
    }
    if let Some(upgrade) = findings.upgrade {
        report.set(UP_TO_DATE, upgrade, "UpToDate", "every pod of the control plane is current");
    }
    // A new tenant is not ready without DNS. Later it is the tenant's to break.
    let dns_is_new = vc.condition(DNS_READY).is_none_or(|dns| dns.reason == WAITING_FOR_DNS);
    let reason = if dns_is_new { WAITING_FOR_DNS } else { "DNSUnavailable" };
    let dns = findings.dns.map(|dns| dns.map_err(|why| Cause::new(reason, why)));
    match dns.clone() {
        Some(dns) => report.set(DNS_READY, dns, "Ready", "the tenant's DNS has a ready pod"),
        None => report.status.conditions.retain(|it| it.type_ != DNS_READY || vc.spec.installs_dns()),
    }
    if let Some(published) = findings.published {
        report.set(KUBECONFIG_PUBLISHED, published, "Published", "the Secrets for GitOps tools are current");
    }
    // Likewise, manifests that can't be applied hold up only a tenant that has never had them.
    let first_bootstrap = findings.bootstrap.clone().filter(|(progress, _)| !progress.has_succeeded);
    if let Some((_, outcome)) = findings.bootstrap {
        report.set(BOOTSTRAPPED, outcome, "Applied", "all manifests have been applied");
    } else if vc.spec.bootstrap.is_empty() {
        report.status.bootstrap = None;
        report.status.conditions.retain(|it| it.type_ != BOOTSTRAPPED);
    }
    report.conclude(match halt {
        Some(Halt::Refused(cause) | Halt::Waiting(cause)) => Err(cause),
        Some(failure) => Err(Cause::new("ReconcileFailed", failure.to_string())),
        None => (findings.stopped.map(Err).into_iter())
            // Before the components, which may crash of it.
            .chain(findings.etcd_fault.map(Err))
            .chain(findings.components.into_values())
            .chain(findings.attachment)
            .chain(dns.filter(|_| dns_is_new))
            .chain(first_bootstrap.map(|(_, outcome)| outcome))
            .chain(findings.withheld.map(Err))
            .collect(),
    })
}

fn phase(vc: &VirtualCluster, findings: &Findings, halt: Option<&Halt>, is_identified: bool) -> Phase {
    // Only a syncer that serves the tenant can say that it no longer needs a scheduler.
    let mut needed = findings.components.iter().filter(|(component, _)| **component != Component::Scheduler);
    let is_up = halt.is_none() && is_identified && needed.all(|(_, health)| health.is_ok());
    let stage = findings.sleep.as_ref().map(|sleep| sleep.stage);
    match (findings.mode, &findings.upgrade) {
        (Some(Mode::Restoring), _) => Phase::Restoring,
        (Some(Mode::Paused), _) => Phase::Paused,
        _ if matches!(stage, Some(SleepStage::Asleep | SleepStage::Called | SleepStage::Waking)) => Phase::Sleeping,
        (Some(_), _) if vc.phase() == Phase::Sleeping => Phase::Running,
        (_, None) if vc.is_served() => vc.phase(),
        (_, Some(Err(cause))) if vc.is_served() && [UPGRADING, UPGRADE_FAILED].contains(&cause.reason) => {
            Phase::Updating
        }
        _ if vc.is_served() || is_up => Phase::Running,
        _ if vc.has_run() => vc.phase(),
        _ if matches!(halt, Some(Halt::Refused(_))) => Phase::Error,
        _ => Phase::Pending,
    }
}

pub fn while_deleting(vc: &VirtualCluster, cause: Cause, now: Timestamp) -> VirtualClusterStatus {
    let mut report = Report::new(vc, now);
    report.status.kubelet_client_certificate_hashes.clear();
    report.status.conditions.retain(|condition| condition.type_ == READY);
    report.conclude(Err(cause))
}

pub fn condition_type(component: Component) -> &'static str {
    match component {
        Component::Etcd => ETCD_READY,
        Component::ApiServer => API_SERVER_READY,
        Component::ControllerManager => CONTROLLER_MANAGER_READY,
        Component::Scheduler => SCHEDULER_READY,
    }
}

struct Report {
    status: VirtualClusterStatus,
    generation: Option<i64>,
    now: Timestamp,
}

impl Report {
    fn new(vc: &VirtualCluster, now: Timestamp) -> Self {
        Self { status: vc.status.clone().unwrap_or_default(), generation: vc.metadata.generation, now }
    }

    /// `reason` and `message` are for a state that is good.
    fn set(&mut self, type_: &str, state: Result<(), Cause>, reason: &'static str, message: &str) {
        let status = if state.is_ok() { "True" } else { "False" };
        let Cause { reason, mut message } = state.err().unwrap_or_else(|| Cause::new(reason, message));
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        let mut new = Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: self.generation,
            last_transition_time: Time(self.now),
        };
        match self.status.conditions.iter_mut().find(|old| old.type_ == type_) {
            Some(old) => {
                if old.status == new.status {
                    new.last_transition_time = old.last_transition_time.clone();
                }
                *old = new;
            }
            None => self.status.conditions.push(new),
        }
    }

    /// Sets `Ready`, which `reason` and `message` repeat unless a ready tenant is behind its spec.
    fn conclude(mut self, state: Result<(), Cause>) -> VirtualClusterStatus {
        self.set(READY, state, "TenantControlPlaneRunning", "the tenant is ready for use");
        let find = |type_, status| self.status.conditions.iter().find(|it| it.type_ == type_ && it.status == status);
        let unmet: Vec<Condition> = [READY, ACCEPTED, UP_TO_DATE, BOOTSTRAPPED]
            .into_iter()
            .filter_map(|it| find(it, "False"))
            .cloned()
            .collect();
        let shown = unmet.first().or(find(READY, "True"));
        (self.status.reason, self.status.message) = shown.map(|it| (it.reason.clone(), it.message.clone())).unzip();
        self.status.observed_generation = self.generation;

        let needs_mending =
            |it: &&Condition| it.type_ == ACCEPTED || [UPGRADE_REFUSED, UPGRADE_FAILED].contains(&&*it.reason);
        let stalled = unmet.iter().find(needs_mending);
        let under_way = unmet.first().filter(|it| stalled.is_none() && ![PAUSED, SLEEPING].contains(&&*it.reason));
        self.flag(STALLED, stalled);
        self.flag(RECONCILING, under_way);
        self.status
    }

    /// A condition that is true for the reason for which another is false, and absent otherwise.
    fn flag(&mut self, type_: &str, unmet: Option<&Condition>) {
        self.status.conditions.retain(|it| it.type_ != type_);
        let flag = unmet.map(|unmet| Condition { type_: type_.into(), status: "True".into(), ..unmet.clone() });
        self.status.conditions.extend(flag);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::virtual_cluster;

    fn findings(etcd: Result<(), Cause>, attachment: Result<(), Cause>) -> Findings {
        let components = [(Component::Etcd, etcd), (Component::ApiServer, Ok(()))].into();
        Findings {
            components,
            kube_system_uid: Some("first".into()),
            attachment: Some(attachment),
            ..Findings::default()
        }
    }

    fn bad(reason: &'static str) -> Result<(), Cause> {
        Err(Cause::new(reason, "é".repeat(MAX_MESSAGE)))
    }

    /// Makes a pass, and returns the phase, the reason and whether the tenant is ready.
    fn pass(vc: &mut VirtualCluster, findings: Findings, halt: Option<Halt>) -> String {
        let status = after_pass(vc, findings, halt, Timestamp::now());
        assert!(status.message.as_ref().unwrap().len() <= MAX_MESSAGE);
        let summary = format!("{:?} {}", status.phase, status.reason.as_ref().unwrap());
        vc.status = Some(status);
        format!("{summary} {}", vc.condition(READY).unwrap().status)
    }

    #[test]
    fn a_tenant_recovers_from_an_error_and_never_leaves_running() {
        let vc = &mut virtual_cluster("red", json!({}));
        let refusal = || Some(Halt::refused("Bad", ""));
        assert_eq!(pass(vc, Findings::default(), refusal()), "Error Bad False");
        assert_eq!(vc.condition(ACCEPTED).unwrap().status, "False");
        assert_eq!(pass(vc, Findings::default(), Some(Halt::waiting("Starting", ""))), "Pending Starting False");
        assert_eq!(vc.condition(ACCEPTED), None);
        assert_eq!(pass(vc, findings(bad("Crashed"), bad("Waiting")), None), "Pending Crashed False");
        assert_eq!(pass(vc, findings(Ok(()), bad("WaitingForSyncer")), None), "Running WaitingForSyncer False");
        assert_eq!(pass(vc, findings(Ok(()), Ok(())), None), "Running TenantControlPlaneRunning True");
        assert_eq!(pass(vc, findings(bad("Crashed"), Ok(())), None), "Running Crashed False");
        assert_eq!(pass(vc, Findings::default(), refusal()), "Running Bad False");
        assert_eq!(pass(vc, Findings::default(), Some(Halt::Failed("".into()))), "Running ReconcileFailed False");
    }

    #[test]
    fn the_uid_of_kube_system_is_recorded_before_running_and_only_once() {
        let vc = &mut virtual_cluster("red", json!({}));
        let seen = |uid: Option<&str>| Findings { kube_system_uid: uid.map(Into::into), ..findings(Ok(()), bad("No")) };
        assert_eq!(pass(vc, seen(None), None), "Pending No False");
        assert_eq!(pass(vc, seen(Some("first")), None), "Running No False");
        pass(vc, seen(Some("second")), None);
        assert_eq!(vc.status.as_ref().unwrap().kube_system_uid.as_deref(), Some("first"));
    }

    #[test]
    fn a_restore_is_counted_once_and_takes_the_snapshots_identity() {
        let vc = &mut virtual_cluster("red", json!({}));
        pass(vc, findings(Ok(()), Ok(())), None);
        let restoring = || Findings { mode: Some(Mode::Restoring), stopped: bad("Off").err(), ..Findings::default() };
        assert_eq!([(); 2].map(|()| pass(vc, restoring(), None)), ["Restoring Off False"; 2]);
        let seen = |uid: Option<&str>| Findings { kube_system_uid: uid.map(Into::into), ..findings(Ok(()), bad("No")) };
        assert_eq!(pass(vc, seen(None), None), "Restoring No False");
        assert_eq!(pass(vc, seen(Some("second")), None), "Running No False");
        let status = vc.status.as_ref().unwrap();
        assert_eq!((status.restore_count, status.kube_system_uid.as_deref()), (1, Some("second")));
    }

    #[test]
    fn an_upgrade_shows_while_the_tenant_stays_ready() {
        let vc = &mut virtual_cluster("red", json!({}));
        let mut with = |upgrade| pass(vc, Findings { upgrade: Some(upgrade), ..findings(Ok(()), Ok(())) }, None);
        with(Ok(()));
        assert_eq!(with(bad("UpgradeRefused")), "Running UpgradeRefused True");
        assert_eq!(with(bad(UPGRADE_FAILED)), "Updating TenantControlPlaneUpgradeFailed True");
        assert_eq!(with(Ok(())), "Running TenantControlPlaneRunning True");
    }

    #[test]
    fn a_fault_of_etcd_is_named_before_its_effects() {
        let vc = &mut virtual_cluster("red", json!({}));
        let full = Findings { etcd_fault: bad("EtcdFull").err(), ..findings(Ok(()), bad("SyncFailed")) };
        assert_eq!(pass(vc, full, None), "Running EtcdFull False");
        assert_eq!(vc.condition(ETCD_READY).unwrap().reason, "EtcdFull");
        assert_eq!(pass(vc, findings(Ok(()), Ok(())), None), "Running TenantControlPlaneRunning True");
    }

    #[test]
    fn a_scheduler_holds_up_readiness_for_as_long_as_it_is_wanted() {
        let vc = &mut virtual_cluster("red", json!({}));
        let mut wanting = findings(Ok(()), Ok(()));
        wanting.components.insert(Component::Scheduler, bad("Starting"));
        assert_eq!(pass(vc, wanting, None), "Running Starting False");
        assert_eq!(pass(vc, findings(Ok(()), Ok(())), None), "Running TenantControlPlaneRunning True");
        assert_eq!(vc.condition(SCHEDULER_READY), None);
    }

    #[test]
    fn dns_holds_up_only_a_new_tenant() {
        let vc = &mut virtual_cluster("red", json!({}));
        let mut with = |dns| pass(vc, Findings { dns: Some(dns), ..findings(Ok(()), Ok(())) }, None);
        assert_eq!([(); 2].map(|()| with(Err("no pod".into()))), ["Running WaitingForDNS False"; 2]);
        with(Ok(()));
        assert_eq!(with(Err("no pod".into())), "Running TenantControlPlaneRunning True");
    }

    #[test]
    fn health_checks_are_told_whether_waiting_will_help() {
        let vc = &mut virtual_cluster("red", json!({}));
        vc.metadata.generation = Some(3);
        let mut flags = |findings, halt| {
            pass(vc, findings, halt);
            assert_eq!(vc.status.as_ref().unwrap().observed_generation, Some(3));
            [RECONCILING, STALLED].map(|type_| vc.condition(type_).map(|it| it.reason.clone()).unwrap_or_default())
        };
        assert_eq!(flags(Findings::default(), Some(Halt::refused("Bad", ""))), ["", "Bad"]);
        assert_eq!(flags(findings(bad("Starting"), Ok(())), None), ["Starting", ""]);
        assert_eq!(flags(findings(Ok(()), Ok(())), None), ["", ""]);
        assert_eq!(flags(Findings { stopped: bad(PAUSED).err(), ..Findings::default() }, None), ["", ""]);
        assert_eq!(
            flags(Findings { upgrade: Some(bad(UPGRADE_FAILED)), ..findings(Ok(()), Ok(())) }, None),
            ["", UPGRADE_FAILED]
        );
    }

    #[test]
    fn the_same_findings_change_nothing() {
        let mut vc = virtual_cluster("red", json!({}));
        vc.status = Some(after_pass(&vc, findings(Ok(()), Ok(())), None, Timestamp::UNIX_EPOCH));
        assert_eq!(Some(after_pass(&vc, findings(Ok(()), Ok(())), None, Timestamp::now())), vc.status);
    }

    #[test]
    fn an_old_pin_lasts_until_the_apiserver_has_restarted() {
        let mut vc = virtual_cluster("red", json!({}));
        let [old, new] = [b"old", b"new"].map(|der| Pin::of_certificate(der));
        let mut pins = |pin: &Pin, api_server_is_current| {
            pass(&mut vc, Findings { pin: Some(pin.clone()), api_server_is_current, ..findings(Ok(()), Ok(())) }, None);
            vc.status.clone().unwrap().kubelet_client_certificate_hashes
        };
        pins(&old, true);
        assert_eq!(pins(&new, false), [new.clone(), old.clone()]);
        let newer = Pin::of_certificate(b"newer");
        assert_eq!(pins(&newer, false), [newer.clone(), old]);
        assert_eq!(pins(&new, true), [new]);
        let deleting = while_deleting(&vc, Cause::new("Deleting", ""), Timestamp::now());
        assert_eq!(deleting.kubelet_client_certificate_hashes, []);
    }
}
