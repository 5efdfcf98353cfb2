//! What a replica reads in the super cluster to know its tenants.

use std::sync::Arc;

use syncer_cache::api::Resource;
use syncer_cache::{Definition, Kind};
use syncer_engine::{Handler, Interest, Platform};
use syncer_kinds::grants::TENANT_GRANT;
use syncer_translate::Key;
use syncer_translate::json::Json;
use tokio::sync::Notify;
use vc_tenancy::syncer_lease;

use crate::tenant::KUBECONFIG;

pub static VIRTUAL_CLUSTER: Kind =
    Kind(&Definition::of(Resource::new("tenancy.x-k8s.io/v1alpha1", "VirtualCluster", "virtualclusters")));
pub static TENANT_LEASE: Kind = Kind(&Definition {
    part: "TenantLease",
    ..Definition::of(Resource::new("coordination.k8s.io/v1", "Lease", "leases"))
});

#[derive(Default)]
struct News(Arc<Notify>);

/// Told when the tenants, or what is to be reported about them, may have changed.
pub fn news(platform: &Platform) -> Arc<Notify> {
    platform.state::<News>().0.clone()
}

pub fn handlers() -> [Handler; 3] {
    let as_news = |kind| Interest::InSuperCluster(kind, |platform, _| news(platform).notify_one());
    let watched = |kind, filter| Handler { interests: vec![as_news(kind)], ..Handler::watched(kind, filter) };
    [
        Handler {
            interests: [VIRTUAL_CLUSTER, TENANT_GRANT].map(as_news).into(),
            ..Handler::watched(VIRTUAL_CLUSTER, "")
        },
        watched(KUBECONFIG, "fieldSelector=metadata.name%3Dadmin-kubeconfig"),
        Handler { is_in_own_namespace: true, ..watched(TENANT_LEASE, "labelSelector=tenancy.x-k8s.io/tenant") },
    ]
}

pub fn lease_key(platform: &Platform, vc_uid: &str) -> Key {
    Key::new(&platform.namespace, &syncer_lease(vc_uid))
}

/// The identity of the replica that last claimed a tenant.
pub fn holder_of(platform: &Platform, vc_uid: &str) -> Option<String> {
    let lease = platform.super_cluster.cached(TENANT_LEASE, &lease_key(platform, vc_uid))?;
    Some(lease.value()["spec"]["holderIdentity"].text().to_owned())
}
