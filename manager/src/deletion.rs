//! Takes a tenant apart, whether or not its control plane or the syncer is alive.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Api, ResourceExt};
use vc_tenancy::{VirtualCluster, syncer_lease};

use crate::halt::{Cause, During, Halt};
use crate::import::detach::detach;
use crate::manager::Manager;
use crate::{namespaces, root};

/// A syncer that has not let go by now is not running.
const SYNCER_PATIENCE: SignedDuration = SignedDuration::from_secs(20);
/// An imported control plane that has not answered by now is given up.
const DETACH_PATIENCE: SignedDuration = SignedDuration::from_secs(60);

/// Makes what progress it can, and tells what is left.
pub async fn remove(manager: &Manager, vc: &VirtualCluster, now: Timestamp) -> Result<Option<Cause>, Halt> {
    let uid = vc.uid().unwrap_or_default();
    let waited = vc.metadata.deletion_timestamp.as_ref().map(|since| now.duration_since(since.0)).unwrap_or_default();

    // A syncer at work would put back what is removed here.
    let leases = Api::<Lease>::namespaced(manager.client.clone(), &manager.namespace);
    if let Some(lease) = leases.get_opt(&syncer_lease(&uid)).await.during("read the syncer's Lease")? {
        if waited < SYNCER_PATIENCE {
            return Ok(Some(Cause::new("Deleting", "waiting for vc-syncer to let go")));
        }
        root::delete(&leases, &lease).await?;
    }

    // A refused import may name a control plane that another tenant is using.
    if vc.spec.imported.is_some()
        && vc.has_run()
        && let Some(root) = namespaces::find_root(manager, vc).await?
        && let Some(Cause { message, .. }) = detach(vc, &root).await?
    {
        if waited < DETACH_PATIENCE {
            return Ok(Some(Cause::new("Detaching", message)));
        }
        tracing::warn!(error = message, "what the syncer put into the imported control plane stays there");
    }
    namespaces::remove_all(&manager.client, &uid).await
}
