//! `kubectl vc prune`

use std::collections::BTreeSet;

use anyhow::ensure;
use clap::Args;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use vc_tenancy::keys;

use crate::access::Entrance;
use crate::api::{Explain, delete};
use crate::granted;
use crate::output::print;
use crate::sleep::Awake;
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
    let mut vc = target.get().await?;
    let _awake = Awake::keep(&target, &mut vc).await?;
    // An emptied etcd would make orphans of everything.
    let state = State::of(&vc);
    ensure!(state == State::Ready, "{target} is not ready: {}", state.message());
    let entrance = Entrance::open(cluster, &vc, 0).await?;
    let tenant = entrance.client().await?;
    let kube_system =
        Api::<Namespace>::all(tenant.clone()).get("kube-system").await.explain("can't read the tenant")?;
    let known = vc.status.as_ref().and_then(|status| status.kube_system_uid.clone());
    ensure!(kube_system.uid() == known, "the etcd of {target} has lost its data; restore a snapshot first");
    let verdict = if options.yes { "deleted" } else { "is orphaned; --yes deletes it" };
    let (mut kinds, mut found) = (granted::kinds(&tenant).await?, false);
    kinds.push(ApiResource::erase::<PersistentVolumeClaim>(&()));

    for (original, namespace) in cluster.namespaces_of(&vc).await? {
        for kind in &kinds {
            let copies = Api::namespaced_with(cluster.client.clone(), &namespace.name_any(), kind);
            for orphan in orphans(&copies, &Api::namespaced_with(tenant.clone(), &original, kind), kind).await? {
                if options.yes {
                    delete(&copies, &orphan, &kind.kind).await?;
                }
                found = true;
                print(&format!(
                    "{} {}/{} {verdict}",
                    kind.kind.to_lowercase(),
                    namespace.name_any(),
                    orphan.name_any()
                ))?;
            }
        }
        let remains = Api::<Namespace>::all(tenant.clone()).get_opt(&original).await;
        if remains.explain("can't read the tenant's namespace")?.is_none() {
            if options.yes {
                delete(&Api::all(cluster.client.clone()), &namespace, "Namespace").await?;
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

/// The copies whose originals the tenant no longer has.
async fn orphans(
    copies: &Api<DynamicObject>,
    originals: &Api<DynamicObject>,
    kind: &ApiResource,
) -> anyhow::Result<Vec<DynamicObject>> {
    // Controllers pass a custom resource's annotations on to what they make, but never give it the label of a claim's copy.
    let label = if kind.group.is_empty() { keys::VC_NAME } else { keys::GRANTED };
    // Copies are listed before originals, so that a new object is never taken for an orphan.
    let mut copies = match copies.list(&ListParams::default().labels(label)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(Vec::new()),
        listed => listed.explain(format_args!("can't list {}", kind.plural))?.items,
    };
    let originals = originals.list_metadata(&ListParams::default()).await;
    let originals = originals.explain(format_args!("can't list the tenant's {}", kind.plural))?;
    let uids: BTreeSet<_> = originals.iter().filter_map(ResourceExt::uid).collect();
    let is_made_by_a_controller = |copy: &DynamicObject| !kind.group.is_empty() && !copy.owner_references().is_empty();
    copies.retain(|copy| {
        copy.annotations().get(keys::UID).is_some_and(|uid| !uids.contains(uid)) && !is_made_by_a_controller(copy)
    });
    Ok(copies)
}
