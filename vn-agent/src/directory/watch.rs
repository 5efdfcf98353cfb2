//! Keeps the [`Directory`] current.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Client, ResourceExt};
use tokio::sync::Notify;
use vc_daemon::watch::follow;
use vc_tenancy::{Owner, VirtualCluster};

use super::{Cluster, Directory, Key, Pod};

/// Also how long a watch whose connection died in silence goes unnoticed.
const WATCH_SECONDS: u32 = 60;

impl Directory {
    /// Returns once everything has been listed, and goes on in the background.
    pub async fn follow(self: &Arc<Self>, client: Client, node: &str) {
        let all = Config::default().timeout(WATCH_SECONDS);
        let [clusters, namespaces, pods, directory] = [(); 4].map(|()| self.clone());
        let unsettled = Arc::new(Notify::new());
        let changed = unsettled.clone();
        let listed = [
            follow(&client, all.clone(), move |key, it: Option<DeserializeGuard<VirtualCluster>>| {
                let cluster = it.and_then(|it| Cluster::if_served(&it.0.ok()?));
                if clusters.state.borrow().clusters.get(&key) != cluster.as_ref() {
                    clusters.state.send_modify(|state| set(&mut state.clusters, key, cluster));
                    changed.notify_one();
                }
            }),
            follow(&client, all.clone(), move |key, it: Option<PartialObjectMeta<core::Namespace>>| {
                let owner = it.and_then(|it| Owner::from_annotations(it.annotations()));
                namespaces.state.send_modify(|state| set(&mut state.namespaces, key, owner));
            }),
            follow(&client, all.fields(&format!("spec.nodeName={node}")), move |key, it| {
                let pod = it.and_then(|it: PartialObjectMeta<core::Pod>| Pod::if_synced(&it.metadata));
                pods.state.send_modify(|state| set(&mut state.pods, key, pod));
            }),
        ];
        futures::future::join_all(listed).await;
        self.settle();
        // Settling visits every tenant, so changes that arrive together, as those of a list do, share one round.
        tokio::spawn(async move {
            loop {
                unsettled.notified().await;
                directory.settle();
            }
        });
    }

    fn settle(&self) {
        self.state.send_modify(|state| state.settle_tenants(self.limits, &self.expired));
    }
}

fn set<V>(table: &mut HashMap<Key, V>, key: Key, entry: Option<V>) {
    match entry {
        Some(entry) => table.insert(key, entry),
        None => table.remove(&key),
    };
}
