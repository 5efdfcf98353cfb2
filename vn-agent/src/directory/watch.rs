//! Keeps the [`Directory`] current.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use vc_tenancy::{Owner, VirtualCluster};

use super::{Cluster, Directory, Key, Pod, State};

/// No growing backoff: a tenant that was deleted during an outage must be cut off soon after it.
const RETRY: Duration = Duration::from_secs(2);
/// Also how long a watch whose connection died in silence goes unnoticed.
const WATCH_SECONDS: u32 = 60;

/// How one kind of object becomes entries of one table.
struct Table<K, V> {
    compact: fn(&K) -> Option<V>,
    entries: fn(&mut State) -> &mut HashMap<Key, V>,
    holds_tenants: bool,
}

impl Directory {
    /// Returns once everything has been listed, and goes on in the background.
    pub async fn follow(self: &Arc<Self>, client: Client, node: &str) {
        let all = watcher::Config::default().timeout(WATCH_SECONDS);
        let clusters = Table {
            compact: |it: &DeserializeGuard<VirtualCluster>| Cluster::if_served(it.0.as_ref().ok()?),
            entries: |state| &mut state.clusters,
            holds_tenants: true,
        };
        let namespaces = Table {
            compact: |it: &PartialObjectMeta<core::Namespace>| Owner::from_annotations(it.annotations()),
            entries: |state| &mut state.namespaces,
            holds_tenants: false,
        };
        let pods = Table {
            compact: |it: &PartialObjectMeta<core::Pod>| Pod::if_synced(&it.metadata),
            entries: |state| &mut state.pods,
            holds_tenants: false,
        };
        let listed = [
            self.mirror(&client, all.clone(), clusters),
            self.mirror(&client, all.clone(), namespaces),
            self.mirror(&client, all.fields(&format!("spec.nodeName={node}")), pods),
        ];
        futures::future::join_all(listed).await;
    }

    fn mirror<K, V>(
        self: &Arc<Self>,
        client: &Client,
        config: watcher::Config,
        table: Table<K, V>,
    ) -> oneshot::Receiver<()>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
        V: Send + 'static,
    {
        let (directory, mut events) = (self.clone(), watcher::watcher(Api::<K>::all(client.clone()), config).boxed());
        let (until_listed, listed) = oneshot::channel();
        tokio::spawn(async move {
            let (mut until_listed, mut listing) = (Some(until_listed), HashMap::new());
            let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listing.clear(),
                    Ok(Event::InitApply(object)) => {
                        listing.extend((table.compact)(&object).map(|it| (key(&object), it)))
                    }
                    Ok(Event::InitDone) => {
                        directory.change(&table, |entries| *entries = std::mem::take(&mut listing));
                        until_listed.take();
                    }
                    Ok(Event::Apply(object)) => directory.change(&table, |entries| {
                        entries.remove(&key(&object));
                        entries.extend((table.compact)(&object).map(|it| (key(&object), it)));
                    }),
                    Ok(Event::Delete(object)) => {
                        directory.change(&table, |entries| drop(entries.remove(&key(&object))))
                    }
                    Err(error) => {
                        tracing::warn!(kind = %K::plural(&()), %error, "can't watch the super cluster");
                        tokio::time::sleep(RETRY).await;
                    }
                }
            }
        });
        listed
    }

    fn change<K, V>(&self, table: &Table<K, V>, change: impl FnOnce(&mut HashMap<Key, V>)) {
        self.state.send_modify(|state| {
            change((table.entries)(state));
            if table.holds_tenants {
                state.settle_tenants(self.limits, &self.expired);
            }
        });
    }
}
