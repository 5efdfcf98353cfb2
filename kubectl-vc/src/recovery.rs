//! After a restore: gives claims their data and Services their addresses, where the super cluster no longer has those
//! that the snapshot names. The tenant's controllers are off meanwhile, so no pod starts too soon.
//!
//! A snapshot's content is the tenant's to forge. So objects are only made anew in the tenant, where the syncer judges
//! them as any other, and whose a volume is comes from the super cluster alone.

mod claims;
mod recreation;
mod services;
mod sources;

use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;
use vc_snapshot::archive::Header;
use vc_tenancy::{VirtualCluster, reasons};

use self::recreation::Recreation;
use crate::access::Entrance;
use crate::super_cluster::{SuperCluster, Target};
use crate::wait::{State, WaitOptions};

/// How long the syncer gets to attach with the tenant's webhooks and quotas in force.
const UNAIDED: Duration = Duration::from_secs(20);

/// Whose data a restore may hand over.
pub struct Heritage<'a> {
    /// Tenants, as `NAMESPACE/NAME`, that the operator has named.
    pub owners: Vec<String>,
    /// Good for finding things, and for nothing else.
    pub header: &'a Header,
}

pub async fn run(
    cluster: &SuperCluster,
    target: &Target,
    wait: &WaitOptions,
    heritage: &Heritage<'_>,
) -> anyhow::Result<()> {
    let is_served = |vc: &VirtualCluster| if vc.is_served() { State::Ready } else { State::of(vc) };
    let entrance = Entrance::open(cluster, &wait.until(target, is_served).await?, 0).await?;
    let mut recreation = Recreation::new(entrance.client().await?);
    let outcome = async {
        let vc = await_syncer(target, wait, &mut recreation).await?;
        services::recover(cluster, &vc, &mut recreation).await?;
        claims::recover(cluster, &vc, heritage, &mut recreation).await
    };
    outcome.await.and(recreation.finish().await)
}

/// It has Services of its own to make anew, which the tenant's webhooks and quotas can hold up as they can ours.
async fn await_syncer(
    target: &Target,
    wait: &WaitOptions,
    recreation: &mut Recreation,
) -> anyhow::Result<VirtualCluster> {
    let mut attached = pin!(wait.until_reason(target, reasons::READY_FOR_RECOVERY));
    if let Ok(outcome) = timeout(UNAIDED, &mut attached).await {
        return outcome;
    }
    recreation.suspend_obstacles().await?;
    attached.await
}
