//! What a granted custom resource costs the syncer, beside a ConfigMap of its size.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};
use stand_in_apiserver::{crd, grant};
use syncer_integration::Replica;
use tokio::time::sleep;
use vc_harness::Cluster;
use vc_harness::bench::{Figure, Target};

use crate::pods::Place;
use crate::watching::{drained, process};

const OBJECTS: usize = 3000;
/// Of each kind, first, so that neither pays for what the syncer allocates once.
const WARM_UP: usize = 150;
const CLIENTS: usize = 4;
/// For the allocator to have returned what is free.
const SETTLING: Duration = Duration::from_secs(12);

/// CPU seconds and bytes.
struct Cost(f64, f64);

/// There is one place in each of the tenants.
pub async fn figures(syncer: &Replica, tenants: &[&str], places: &[Place]) -> Result<[Figure; 2]> {
    let (host, tenants) =
        (Cluster::super_cluster(), Vec::from_iter(tenants.iter().map(|name| format!("default/{name}"))));
    host.apply(crd("Widget"));
    host.apply(grant("bench", json!({"tenants": tenants, "down": [{"crd": "widgets.example.com"}]})));
    host.await_condition("tenantgrant/bench", "Ready");
    let kinds = [("/api/v1", "configmaps", "ConfigMap", "data"), ("/apis/example.com/v1", "widgets", "Widget", "spec")];
    let mut costs = Vec::new();
    for (count, (root, plural, kind, field)) in
        [WARM_UP, OBJECTS].into_iter().flat_map(|count| kinds.map(|kind| (count, kind)))
    {
        let api_version = root.trim_start_matches("/apis/").trim_start_matches("/api/");
        let create = |index: usize| async move {
            let (place, name) = (&places[index % places.len()], format!("cost-{count}-{index}"));
            let object =
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, field: content()?});
            place.client.create(&format!("{root}/namespaces/{}/{plural}", place.namespace), &object).await
        };
        let before = cost(syncer)?;
        stream::iter(0..count).map(create).buffer_unordered(CLIENTS).try_collect::<()>().await?;
        drained(syncer).await?;
        sleep(SETTLING).await;
        let copies = host.kubectl(&["get", plural, "--all-namespaces", "--no-headers"]);
        anyhow::ensure!(copies.matches(&format!(" cost-{count}-")).count() == count, "some {plural} have no copy");
        let after = cost(syncer)?;
        costs.push(Cost((after.0 - before.0) / count as f64, (after.1 - before.1) / count as f64));
    }
    host.kubectl(&["delete", "tenantgrant/bench"]);
    let figure = |name, unit, value: fn(&Cost) -> f64| {
        Figure::new(name, value(&costs[3]), unit)
            .baseline("a ConfigMap", value(&costs[2]))
            .target(Target::AtMostTimes(1.5))
    };
    Ok([
        figure("Syncer CPU per custom resource", "ms", |it| it.0 * 1e3),
        figure("Syncer memory per custom resource", "KB", |it| it.1 / 1e3),
    ])
}

fn cost(syncer: &Replica) -> Result<Cost> {
    let process = process(syncer)?;
    Ok(Cost(process.cpu_seconds(), process.memory("VmRSS")))
}

/// About 1.5 KB that don't compress away.
fn content() -> Result<Value> {
    let random = || generate::<[u8; 32]>(&SystemRandom::new()).map(|bytes| hex::encode(bytes.expose()));
    let fields = (0..20).map(|index| Ok((format!("field{index}"), random()?.into())));
    Ok(Value::Object(
        fields.collect::<Result<_, ring::error::Unspecified>>().map_err(|_| anyhow::anyhow!("no random numbers"))?,
    ))
}
