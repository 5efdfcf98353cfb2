//! `metrics.k8s.io`, for `kubectl top` and autoscalers. The figures come the way a tenant would get them itself:
//! through its apiserver from vn-agent, which shows its own pods under its own names.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use http::{Method, StatusCode, Uri};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use syncer_cache::Kind;
use syncer_cache::api::{ApiError, field};
use syncer_cache::clock::{self, timestamp};
use syncer_engine::Context;
use syncer_kinds::catalog::{NODE, POD};
use syncer_translate::Key;
use syncer_translate::json::Json;

use super::failure::Failure;
use super::identity::Endpoint;

pub const METRICS_GROUP: &str = "metrics.k8s.io";
const VERSION: &str = "metrics.k8s.io/v1beta1";
/// About how often a kubelet samples.
const WINDOW: &str = "15s";
const MAX_OBJECTS: usize = 50_000;

struct Subject {
    key: Key,
    labels: Value,
    node: String,
}

pub async fn answer(tenant: &Context, method: &Method, uri: &Uri) -> Result<Value, Failure> {
    let not_found = || Failure(StatusCode::NOT_FOUND, "the server could not find the requested resource".into());
    let path = uri.path().strip_prefix("/apis/").and_then(|path| path.strip_prefix(VERSION)).ok_or_else(not_found)?;
    let segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let (kind, namespace, name) = match segments[..] {
        _ if method != Method::GET => {
            return Err(Failure(StatusCode::METHOD_NOT_ALLOWED, "metrics can only be read".into()));
        }
        [] => return Ok(discovery()),
        ["nodes"] | ["nodes", _] => (NODE, "", segments.get(1)),
        ["pods"] => (POD, "", None),
        ["namespaces", namespace, "pods"] | ["namespaces", namespace, "pods", _] => (POD, namespace, segments.get(3)),
        _ => return Err(not_found()),
    };
    let mut selectors: BTreeMap<String, String> =
        form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    if selectors.get("watch").is_some_and(|watch| matches!(watch.as_str(), "1" | "true")) {
        return Err(Failure(StatusCode::METHOD_NOT_ALLOWED, "metrics can't be watched".into()));
    }
    selectors.retain(|name, _| matches!(name.as_str(), "labelSelector" | "fieldSelector"));
    selectors.extend(name.map(|name| ("fieldSelector".to_owned(), format!("metadata.name={name}"))));

    let endpoint = tenant.state::<Endpoint>();
    let _turn = endpoint.scrapes.acquire().await;
    let subjects = subjects(tenant, kind, namespace, &selectors).await.map_err(|error| {
        Failure(
            error.code().and_then(|code| code.try_into().ok()).unwrap_or(StatusCode::SERVICE_UNAVAILABLE),
            error.to_string(),
        )
    })?;
    let samples = samples(tenant, subjects.iter().map(|subject| subject.node.clone()).collect()).await;
    let mut items = subjects.iter().filter_map(|subject| item(kind, subject, samples.get(&subject.node)?));
    match name {
        Some(name) => {
            items.next().ok_or_else(|| Failure(StatusCode::NOT_FOUND, format!("there are no metrics for {name} yet")))
        }
        None => {
            let list = format!("{}MetricsList", kind.resource().kind);
            Ok(json!({"apiVersion": VERSION, "kind": list, "metadata": {}, "items": items.collect::<Value>()}))
        }
    }
}

pub fn discovery_at(path: &str) -> Option<Value> {
    (path.strip_prefix("/apis/") == Some(VERSION)).then(discovery)
}

fn discovery() -> Value {
    let resource = |name, kind, namespaced| json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": ["get", "list"]});
    let resources = [resource("nodes", "NodeMetrics", false), resource("pods", "PodMetrics", true)];
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": VERSION, "resources": resources})
}

/// The tenant's apiserver applies the selectors.
async fn subjects(
    tenant: &Context,
    kind: Kind,
    namespace: &str,
    selectors: &BTreeMap<String, String>,
) -> Result<Vec<Subject>, ApiError> {
    let (filter, mut subjects) =
        (form_urlencoded::Serializer::new(String::new()).extend_pairs(selectors).finish(), Vec::new());
    let mut room = tenant.profile.policy.cache_bytes.whole() / 8;
    let listed = tenant.cluster.api.list(kind.resource(), (namespace, &filter), |fields| {
        let [mut metadata, spec] = ["metadata", "spec"].map(|name| field::<Value>(&fields, name).unwrap_or_default());
        let key = Key::new(metadata["namespace"].text(), metadata["name"].text());
        let node = if kind == NODE { key.name() } else { spec["nodeName"].text() }.to_owned();
        let labels = metadata.unset("labels");
        let size = labels.to_string().len() + key.namespace().len() + key.name().len() + node.len();
        room = room.checked_sub(size).filter(|_| subjects.len() < MAX_OBJECTS).ok_or(ApiError::TooLarge)?;
        subjects.push(Subject { key, labels, node });
        Ok(())
    });
    listed.await?;
    Ok(subjects)
}

/// What each container of each pod on one node uses.
type Samples = BTreeMap<Key, Vec<Sample>>;

struct Sample {
    container: String,
    nanocores: u64,
    bytes: u64,
    time: Timestamp,
}

/// A node that does not answer is left out, as metrics-server leaves it out.
async fn samples(tenant: &Context, nodes: BTreeSet<String>) -> BTreeMap<String, Samples> {
    let scrape = |node: String| async move {
        let key = Key::global(&node);
        tenant.super_cluster.cached(NODE, &key)?;
        let path = format!("{}/proxy/stats/summary?only_cpu_and_memory=true", NODE.resource().path(&key));
        let summary = tenant.cluster.api.read(NODE.resource(), &path).await.ok()?;
        let mut samples = read_summary(&serde_json::from_slice(&summary).ok()?);
        samples.retain(|pod, _| tenant.cluster.cached(POD, pod).is_some());
        Some((node, samples))
    };
    let scrapes =
        futures::stream::iter(nodes).map(scrape).buffer_unordered(tenant.profile.policy.requests_in_flight.get());
    scrapes.filter_map(std::future::ready).collect().await
}

/// A pod counts once all of its containers have been sampled.
fn read_summary(summary: &Value) -> Samples {
    let sample = |container: &Value| {
        Some(Sample {
            container: container["name"].text().to_owned(),
            nanocores: container["cpu"]["usageNanoCores"].as_u64()?,
            bytes: container["memory"]["workingSetBytes"].as_u64()?,
            time: container["cpu"]["time"].text().parse().ok()?,
        })
    };
    let pods = summary["pods"].items().iter().filter_map(|pod| {
        let key = Key::new(pod["podRef"]["namespace"].text(), pod["podRef"]["name"].text());
        Some((key, pod["containers"].items().iter().map(sample).collect::<Option<_>>()?))
    });
    pods.collect()
}

/// A node's figures are the sum of this tenant's pods on it.
fn item(kind: Kind, subject: &Subject, on_node: &Samples) -> Option<Value> {
    let samples: Vec<&Sample> = if kind == NODE {
        on_node.values().flatten().collect()
    } else {
        on_node.get(&subject.key).filter(|samples| !samples.is_empty())?.iter().collect()
    };
    let usage = |samples: &[&Sample]| {
        let sum = |amount: fn(&Sample) -> u64| samples.iter().map(|sample| amount(sample)).fold(0, u64::saturating_add);
        json!({"cpu": format!("{}n", sum(|it| it.nanocores)), "memory": format!("{}Ki", sum(|it| it.bytes) / 1024)})
    };
    let mut item = json!({
        "apiVersion": VERSION,
        "kind": format!("{}Metrics", kind.resource().kind),
        "metadata": {"name": subject.key.name(), "labels": subject.labels, "creationTimestamp": timestamp(clock::now())},
        "timestamp": timestamp(samples.iter().map(|sample| sample.time).min().unwrap_or_else(clock::now)),
        "window": WINDOW,
    });
    if kind == NODE {
        item.set("usage", usage(&samples));
    } else {
        item.at("metadata").set("namespace", subject.key.namespace());
        item.set(
            "containers",
            samples.iter().map(|it| json!({"name": it.container, "usage": usage(&[it])})).collect::<Value>(),
        );
    }
    Some(item)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_shows_once_it_is_sampled_and_a_node_is_their_sum() {
        let sampled = json!({"name": "c", "cpu": {"usageNanoCores": 5, "time": "2026-01-01T00:00:00Z"}, "memory": {"workingSetBytes": 2048}});
        let pod = |name: &str, containers: Value| json!({"podRef": {"namespace": "a", "name": name}, "containers": containers});
        let samples = read_summary(
            &json!({"pods": [pod("old", json!([sampled, sampled])), pod("new", json!([sampled, {"name": "d"}]))]}),
        );
        let show = |kind, name| {
            item(kind, &Subject { key: Key::new("a", name), labels: Value::Null, node: "n".into() }, &samples)
        };
        assert_eq!(show(POD, "old").unwrap()["containers"][1]["usage"], json!({"cpu": "5n", "memory": "2Ki"}));
        assert_eq!(show(POD, "new"), None);
        assert_eq!(show(NODE, "n").unwrap()["usage"], json!({"cpu": "10n", "memory": "4Ki"}));
    }

    #[test]
    fn discovery_is_all_that_is_public() {
        assert_eq!(discovery_at("/apis/metrics.k8s.io/v1beta1"), Some(discovery()));
        assert_eq!(discovery_at("/apis/metrics.k8s.io/v1beta1/pods"), None);
    }
}
