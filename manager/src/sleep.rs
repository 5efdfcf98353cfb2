//! Puts tenants to sleep and wakes them. See docs/gateway.md.
//!
//! The stage is in the status. A pass stops only what the stored stage says, and starting is always safe, so the
//! manager can be killed anywhere.

mod drain;
mod schedule;
mod stages;

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use vc_tenancy::{GATEWAY, READY, SleepStage, SleepStatus, UP_TO_DATE, VirtualCluster, keys};

use self::drain::{PATIENCE, Remains};
pub use self::stages::Urge;
use self::stages::enter;
use crate::halt::{Cause, During, Halt};
use crate::root::Root;
use crate::tenant::{Mode, Tenant};
use crate::tenant_api;
use crate::turns::Turns;

const WHILE_CHANGING: Duration = Duration::from_secs(1);
const WHILE_KEPT_AWAKE: Duration = Duration::from_secs(20);
/// Its certificates are still renewed.
const WHILE_ASLEEP: Duration = Duration::from_mins(10);

/// A tenant's sleep, during one pass.
pub struct Sleep {
    pub status: SleepStatus,
    last_use: Option<Timestamp>,
    idle_time: Option<Duration>,
    now: Timestamp,
    wait_for_turn: Duration,
}

impl Sleep {
    /// Answers calls and requests. `None` for a tenant that was never to sleep.
    pub async fn read(vc: &VirtualCluster, tenant: &Tenant, root: &Root, turns: &Turns) -> Result<Option<Self>, Halt> {
        let is_concerned = tenant.idle_time.is_some() || vc.annotations().contains_key(keys::SLEEP_REQUEST);
        if !tenant.has_run || !(is_concerned || vc.sleep_status().is_some()) {
            return Ok(None);
        }
        let lease = root.api::<Lease>().get_opt(GATEWAY).await.during("read the gateway's Lease")?;
        let (last_use, now) = (lease.and_then(|lease| Some(lease.spec?.renew_time?.0)), Timestamp::now());
        let mut status = stages::after_calls(vc, tenant, last_use, now);
        let wait_for_turn = turns.ask(&tenant.owner.vc_uid, &status, now);
        if status.stage == SleepStage::Called && wait_for_turn.is_zero() {
            enter(&mut status, SleepStage::Waking, now);
        }
        Ok(Some(Self { status, last_use, idle_time: tenant.idle_time, now, wait_for_turn }))
    }

    /// For a tenant that is neither paused nor being restored.
    pub fn mode(&self) -> Option<Mode> {
        match self.status.stage {
            SleepStage::Draining | SleepStage::Waking => Some(Mode::WithoutControllers),
            SleepStage::Asleep | SleepStage::Called => Some(Mode::Asleep),
            _ => None,
        }
    }

    /// Begins to put a running tenant to sleep, if it is time. `unfit` is why its control plane rules that out.
    pub async fn consider(
        &mut self,
        vc: &VirtualCluster,
        kubeconfig: &str,
        unfit: impl FnOnce(Urge) -> Option<String>,
    ) {
        let Some(urge) = stages::urge(vc, &self.status, self.idle_time, self.last_use, self.now) else { return };
        let unmet =
            [READY, UP_TO_DATE].into_iter().filter_map(|type_| vc.condition(type_)).find(|it| it.status != "True");
        let obstacle = match unfit(urge).or(unmet.map(|condition| condition.message.clone())) {
            Some(obstacle) => Some(obstacle),
            None => self.look(vc, kubeconfig, false).await.unwrap_or_else(|cause| Err(cause.message)).err(),
        };
        self.status.on_request = urge == Urge::Request;
        self.status.observed_request = vc.annotations().get(keys::SLEEP_REQUEST).cloned();
        if obstacle.is_none() {
            enter(&mut self.status, SleepStage::Draining, self.now);
            self.status.observed_use = self.last_use.map(|time| time.to_string());
        }
        self.status.obstacle = obstacle;
    }

    /// Ends the tenant's pods, once no controller runs that would replace them or start a Job.
    pub async fn drain(&mut self, vc: &VirtualCluster, kubeconfig: &str, controllers: Result<(), Cause>) -> Cause {
        let outcome = match controllers {
            Ok(()) => self.look(vc, kubeconfig, true).await,
            Err(cause) => Err(cause),
        };
        let awaited = match outcome {
            Ok(Ok(Remains { pod: Some(pod), .. })) => format!("the pod {pod} has not ended"),
            Err(cause) => cause.message,
            Ok(Ok(Remains { pod: None, wake_at })) => {
                enter(&mut self.status, SleepStage::Asleep, self.now);
                self.status.wake_at = wake_at.map(Time);
                return Cause::new("Stopping", "the control plane is stopping");
            }
            Ok(Err(obstacle)) => return self.stay_awake(obstacle),
        };
        if self.now > self.status.since.0 + PATIENCE {
            return self.stay_awake(awaited);
        }
        Cause::new("Stopping", format!("the tenant is falling asleep: {awaited}"))
    }

    pub fn finish_waking(&mut self, turns: &Turns, tenant: &Tenant) {
        enter(&mut self.status, SleepStage::Awake, self.now);
        turns.ask(&tenant.owner.vc_uid, &self.status, self.now);
    }

    /// How long until a pass is due for the sake of sleep. Calls and requests bring one by themselves.
    pub fn next_pass(&self, vc: &VirtualCluster) -> Option<Duration> {
        let until = |time: Timestamp| Duration::try_from(time.duration_since(self.now)).unwrap_or_default();
        Some(match self.status.stage {
            SleepStage::Called => self.wait_for_turn,
            SleepStage::Asleep => self.status.wake_at.as_ref().map_or(WHILE_ASLEEP, |at| until(at.0).min(WHILE_ASLEEP)),
            SleepStage::Awake => match until(stages::idle_at(vc, &self.status, self.idle_time?, self.last_use)?) {
                Duration::ZERO => WHILE_KEPT_AWAKE,
                left => left,
            },
            _ => WHILE_CHANGING,
        })
    }

    fn stay_awake(&mut self, obstacle: String) -> Cause {
        enter(&mut self.status, SleepStage::Awake, self.now);
        self.status.obstacle = Some(obstacle);
        Cause::new("Starting", "the tenant stays awake")
    }

    /// The inner error is why the tenant has to stay awake.
    async fn look(
        &self,
        vc: &VirtualCluster,
        kubeconfig: &str,
        ends_pods: bool,
    ) -> Result<Result<Remains, String>, Cause> {
        let keeps_workloads = vc.spec.sleep.as_ref().is_some_and(|sleep| sleep.keep_workloads);
        tenant_api::ask(kubeconfig, |client| drain::look(client, keeps_workloads, ends_pods, self.now)).await
    }
}
