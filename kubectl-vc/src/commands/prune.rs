//! `kubectl vc prune`

use std::collections::BTreeSet;

use anyhow::ensure;
use clap::Args;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use vc_tenancy::keys;

use crate::access::Entrance;
use crate::api::{Explain, delete};
use crate::output::print;
use crate::super_cluster::SuperCluster;
use crate::wait::State;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// Delete them, and so their data. Without this they are only listed
    #[arg(long)]
    yes: bool,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let target = cluster.target(&options.name)?;
    let vc = target.get().await?;
    // An emptied etcd would make orphans of everything.
    let state = State::of(&vc);
    ensure!(state == State::Ready, "{target} is not ready: {}", state.message());
    let entrance = Entrance::open(cluster, &vc, 0).await?;
    let (tenant, all) = (entrance.client().await?, ListParams::default());
    let kube_system =
        Api::<Namespace>::all(tenant.clone()).get("kube-system").await.explain("can't read the tenant")?;
    let known = vc.status.as_ref().and_then(|status| status.kube_system_uid.clone());
    ensure!(kube_system.uid() == known, "the etcd of {target} has lost its data; restore a snapshot first");
    let verdict = if options.yes { "deleted" } else { "is orphaned; --yes deletes it" };
    let mut found = false;

    for (original, namespace) in cluster.namespaces_of(&vc).await? {
        // Copies are listed before originals, so that a new claim is never taken for an orphan.
        let claims = Api::<PersistentVolumeClaim>::namespaced(cluster.client.clone(), &namespace.name_any());
        let copies = claims.list(&all).await.explain("can't list claims")?;
        let originals = Api::<PersistentVolumeClaim>::namespaced(tenant.clone(), &original).list(&all).await;
        let uids: BTreeSet<_> =
            originals.explain("can't list the tenant's claims")?.iter().filter_map(ResourceExt::uid).collect();
        for claim in
            copies.iter().filter(|claim| claim.annotations().get(keys::UID).is_some_and(|uid| !uids.contains(uid)))
        {
            if options.yes {
                delete(&claims, claim).await?;
            }
            found = true;
            print(&format!("persistentvolumeclaim {}/{} {verdict}", namespace.name_any(), claim.name_any()))?;
        }
        let remains = Api::<Namespace>::all(tenant.clone()).get_opt(&original).await;
        if remains.explain("can't read the tenant's namespace")?.is_none() {
            if options.yes {
                delete(&Api::all(cluster.client.clone()), &namespace).await?;
            }
            found = true;
            print(&format!("namespace {} {verdict}", namespace.name_any()))?;
        }
    }
    if !found {
        eprintln!("Nothing of {target} is orphaned.");
    }
    Ok(())
}
