//! After a restore: gives claims their data and Services their addresses, where the super cluster no longer has those
//! that the snapshot names. The tenant's controllers are off meanwhile, so no pod starts too soon.
//!
//! A snapshot's content is the tenant's to forge. So objects are only made anew in the tenant, where the syncer judges
//! them as any other, and whose a volume is comes from the super cluster alone.

mod claims;
mod recreation;
mod services;
mod sources;

use vc_snapshot::archive::Header;
use vc_tenancy::VirtualCluster;

use self::recreation::Recreation;
use crate::access::Entrance;
use crate::super_cluster::SuperCluster;

/// Whose data a restore may hand over.
pub struct Heritage<'a> {
    /// Tenants, as `NAMESPACE/NAME`, that the operator has named.
    pub owners: Vec<String>,
    /// Good for finding things, and for nothing else.
    pub header: &'a Header,
}

pub async fn run(cluster: &SuperCluster, vc: &VirtualCluster, heritage: &Heritage<'_>) -> anyhow::Result<()> {
    let entrance = Entrance::open(cluster, vc, 0).await?;
    let mut recreation = Recreation::new(entrance.client().await?);
    let outcome = async {
        services::recover(cluster, vc, &mut recreation).await?;
        claims::recover(cluster, vc, heritage, &mut recreation).await
    };
    outcome.await.and(recreation.finish().await)
}
