//! Gives the syncer the custom resources that TenantGrants name, and no others.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ListParams, PartialObjectMeta, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use vc_daemon::Backoff;
use vc_tenancy::{GRANTS_ROLE, TenantGrant};

use crate::halt::{During, Halt};

const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// Puts right a role that someone has edited.
const INTERVAL: Duration = Duration::from_secs(60);
const VERBS: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];
/// A list comes as one event for each object.
const EVENTS_AT_ONCE: usize = 1000;

pub async fn run(client: Client) {
    let changes = stream::select(changes_of::<TenantGrant>(&client), changes_of::<CustomResourceDefinition>(&client));
    let (mut changes, mut backoff) = (std::pin::pin!(changes.ready_chunks(EVENTS_AT_ONCE)), RETRY);
    loop {
        match renew(&client).await {
            Ok(()) => {
                backoff.reset();
                drop(tokio::time::timeout(INTERVAL, changes.next()).await);
            }
            Err(error) => {
                tracing::warn!(%error, "can't give the syncer the granted resources");
                backoff.wait().await;
            }
        }
    }
}

fn changes_of<K>(client: &Client) -> impl futures::Stream<Item = ()> + use<K>
where
    K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + Send + 'static,
{
    watcher(Api::<PartialObjectMeta<K>>::all(client.clone()), watcher::Config::default()).default_backoff().map(drop)
}

async fn renew(client: &Client) -> Result<(), Halt> {
    let grants = match Api::<TenantGrant>::all(client.clone()).list(&ListParams::default()).await {
        // Helm installs no new CRD in an upgrade.
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        listed => listed.during("list TenantGrants")?.items,
    };
    let named: BTreeSet<_> = grants.iter().flat_map(|grant| &grant.spec.down).filter_map(|it| it.resource()).collect();
    let (crds, mut rules) = (Api::<CustomResourceDefinition>::all(client.clone()), Vec::new());
    for (plural, group) in named {
        // The name alone might be that of one of Kubernetes' own resources.
        let crd = crds.get_opt(&format!("{plural}.{group}")).await.during("read a CRD")?;
        rules.extend(crd.filter(|crd| crd.spec.scope == "Namespaced").map(|_| PolicyRule {
            api_groups: Some(vec![group.to_owned()]),
            resources: Some(vec![plural.to_owned()]),
            verbs: VERBS.map(String::from).into(),
            ..PolicyRule::default()
        }));
    }
    let roles = Api::<ClusterRole>::all(client.clone());
    let mut role = roles.get(GRANTS_ROLE).await.during("read the syncer's role")?;
    if role.rules.as_deref().unwrap_or_default() != rules {
        role.rules = Some(rules);
        roles.replace(GRANTS_ROLE, &PostParams::default(), &role).await.during("write the syncer's role")?;
    }
    Ok(())
}
