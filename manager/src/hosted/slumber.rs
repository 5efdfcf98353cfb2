//! A control plane's part in falling asleep and in waking.

use k8s_openapi::api::core::v1::Pod;
use vc_tenancy::{SleepStage, VirtualCluster, reasons};

use super::workloads::Workloads;
use crate::component::Component;
use crate::diagnosis;
use crate::halt::{Cause, Halt};
use crate::manager::Manager;
use crate::root::Root;
use crate::sleep::{Sleep, Urge};
use crate::template::Templates;
use crate::tenant::Tenant;

/// Why this control plane can't be stopped, if so. `has_own_entrance` is for a node port or a load balancer.
pub fn unfit(templates: &Templates, has_own_entrance: bool, urge: Urge) -> Option<String> {
    if !templates.etcd_has_volume() {
        return Some("its etcd has no volume".into());
    }
    let unseen = "clients may be using its node port or load balancer; spec.exposure.gatewayOnly closes that";
    (has_own_entrance && urge == Urge::Idleness).then(|| unseen.into())
}

/// Takes a tenant that is not awake one step further, and says how far it is.
pub async fn advance(
    (manager, vc, tenant, root): (&Manager, &VirtualCluster, &Tenant, &Root),
    sleep: &mut Sleep,
    workloads: &Workloads,
    kubeconfig: &str,
) -> Result<Cause, Halt> {
    let stopped = workloads.has_stopped(tenant.mode);
    Ok(match sleep.status.stage {
        SleepStage::Draining => sleep.drain(vc, kubeconfig, stopped).await,
        SleepStage::Waking => {
            if serves(root, workloads).await? {
                sleep.finish_waking(&manager.turns, tenant);
            }
            workloads.obstacle_to_serving().unwrap_or_else(|| Cause::new("Starting", "the tenant is waking"))
        }
        _ => stopped.err().unwrap_or_else(|| {
            Cause::new(reasons::SLEEPING, "the tenant sleeps until a client calls the gateway, or `kubectl vc wake`")
        }),
    })
}

/// A pod that was told to stop just before the call still counts as ready for a while.
async fn serves(root: &Root, workloads: &Workloads) -> Result<bool, Halt> {
    let is_up =
        |component| workloads.is(component, |set| diagnosis::is_rolled_out(set) && diagnosis::is_ready(component, set));
    if !is_up(Component::Etcd) || !is_up(Component::ApiServer) {
        return Ok(false);
    }
    Ok(root.list::<Pod>().await?.values().all(|pod| pod.metadata.deletion_timestamp.is_none()))
}
