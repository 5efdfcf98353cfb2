//! The benchmark's pods, and when each passed each stage, as watches saw it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use http::Request;
use kube::core::WatchEvent;
use serde::Deserialize;
use serde_json::{Value, json};
use syncer_integration::Client;

use crate::nodes;

/// If one pod keeps the run waiting this long, it has failed.
const STALL: Duration = Duration::from_secs(180);

/// Only what is needed of a pod, so that the benchmark takes little of the CPU that it measures.
#[derive(Clone, Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    resource_version: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
struct Status {
    #[serde(default)]
    conditions: Vec<Condition>,
}

#[derive(Clone, Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }
}

/// A namespace that pods are created in.
#[derive(Clone)]
pub struct Place {
    pub client: Client,
    pub namespace: String,
}

impl Place {
    pub fn pods(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }
}

#[derive(Clone, Copy)]
pub struct Times {
    pub sent: Instant,
    /// First seen in the cluster that it was created in.
    pub seen: Option<Instant>,
    /// First seen in the super cluster.
    pub copied: Option<Instant>,
    /// Ready in the cluster that it was created in.
    pub ready: Option<Instant>,
}

#[derive(Default)]
pub struct Timeline {
    pods: Mutex<HashMap<String, Times>>,
    events: AtomicUsize,
}

impl Timeline {
    /// Creates a pod like a Deployment's, with the usual ServiceAccount token, and returns its name.
    pub async fn create(&self, place: &Place) -> Result<String> {
        let name = {
            let mut pods = self.lock();
            let name = format!("web-{:05}", pods.len());
            pods.insert(name.clone(), Times { sent: Instant::now(), seen: None, copied: None, ready: None });
            name
        };
        place.client.create(&place.pods(), &manifest(&name)).await?;
        Ok(name)
    }

    pub fn times(&self, name: &str) -> Times {
        self.lock()[name]
    }

    pub fn created(&self) -> usize {
        self.lock().len()
    }

    /// How many changes of pods all the watches have seen.
    pub fn events(&self) -> usize {
        self.events.load(Relaxed)
    }

    pub async fn ready(&self, names: &[String]) -> Result<()> {
        for name in names {
            let since = Instant::now();
            while self.times(name).ready.is_none() {
                ensure!(since.elapsed() < STALL, "the pod {name} did not get Ready");
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Ok(())
    }

    /// Notes a change in the cluster that the pod was created in.
    pub fn note_original(&self, pod: &Pod) {
        self.note(pod, |times, now| {
            times.seen.get_or_insert(now);
            if pod.is_ready() {
                times.ready.get_or_insert(now);
            }
        });
    }

    pub fn note_copy(&self, pod: &Pod) {
        self.note(pod, |times, now| times.copied = times.copied.or(Some(now)));
    }

    fn note(&self, pod: &Pod, edit: impl FnOnce(&mut Times, Instant)) {
        self.events.fetch_add(1, Relaxed);
        if let Some(times) = self.lock().get_mut(&pod.metadata.name) {
            edit(times, Instant::now());
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Times>> {
        self.pods.lock().expect("nothing panics with the lock")
    }
}

fn manifest(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {"app": "syncer-bench", "pod-template-hash": "7d4b9c6f58"}},
        "spec": {
            "nodeSelector": {nodes::LABEL: "true"},
            "containers": [{
                "name": "web",
                "image": "example.com/web:1.0",
                "ports": [{"name": "http", "containerPort": 8080}],
                "env": [
                    {"name": "MODE", "value": "production"},
                    {"name": "NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
                ],
                "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
            }],
        },
    })
}

/// Hands over each change of the benchmark's pods. Those while an apiserver restarts are lost.
pub async fn watch(client: Client, path: String, take: Arc<dyn Fn(&Pod) + Send + Sync>) -> Result<()> {
    loop {
        let Err(error) = watch_from_now(&client, &path, &*take).await;
        eprintln!("  {error:#}");
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
}

async fn watch_from_now(client: &Client, path: &str, take: &(dyn Fn(&Pod) + Send + Sync)) -> Result<Infallible> {
    // A watch from version 0 becomes a streaming list, which the lab's etcd is too old for.
    let list = client.get(&format!("{path}?limit=1")).await?;
    let mut version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
    loop {
        let query =
            format!("watch=1&allowWatchBookmarks=true&labelSelector=app%3Dsyncer-bench&resourceVersion={version}");
        let events = client.0.request_events::<Pod>(Request::get(format!("{path}?{query}")).body(Vec::new())?).await?;
        let mut events = std::pin::pin!(events);
        while let Some(event) = events.next().await {
            version = match event? {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    take(&pod);
                    pod.metadata.resource_version
                }
                WatchEvent::Deleted(pod) => pod.metadata.resource_version,
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                WatchEvent::Error(error) => bail!("the watch of {path} failed: {error:?}"),
            };
        }
    }
}
