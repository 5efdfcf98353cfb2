//! What one tenant's troubles cost the syncer.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use syncer_integration::Replica;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use vc_harness::{Cluster, Tenant};

use crate::load::Load;
use crate::pods::Place;
use crate::watching::{drained, process};

/// Long enough for every watch to have been tried again, and for the allocator to have returned what is free.
const SETTLING: Duration = Duration::from_secs(15);

async fn listed(syncer: &Replica) -> Result<f64> {
    Ok(drained(syncer).await?.sum("listed_objects_total", &[]))
}

/// How many objects the syncer lists from before `disturb` until it serves the tenant again.
async fn listed_after(syncer: &Replica, load: &Load, disturb: impl FnOnce() + Send + 'static) -> Result<f64> {
    let before = listed(syncer).await?;
    // On a thread, so that the stand-in nodes keep their Leases.
    spawn_blocking(disturb).await?;
    sleep(SETTLING).await;
    load.single(&load.tenants[1]).await?;
    Ok(listed(syncer).await? - before)
}

pub async fn listed_after_a_policy_change(syncer: &Replica, load: &Load, tenant: Tenant) -> Result<f64> {
    let patch = json!({"spec": {"quota": {"services": "400"}, "opaqueMetaPrefixes": ["example.com/"]}}).to_string();
    let edit = move || {
        Cluster::super_cluster().kubectl(&["patch", "virtualcluster", tenant.name(), "--type=merge", "-p", &patch]);
    };
    listed_after(syncer, load, edit).await
}

pub async fn listed_after_an_apiserver_restart(syncer: &Replica, load: &Load, tenant: Tenant) -> Result<f64> {
    let restart = move || {
        let root = Cluster::super_cluster().within(&tenant.root_namespace());
        root.kubectl(&["delete", "pod/apiserver-0", "--grace-period=1"]);
        root.await_condition("pod/apiserver-0", "Ready");
    };
    listed_after(syncer, load, restart).await
}

/// How far the syncer's memory rose, at the most and in the end, in bytes.
pub async fn growth_from_large_pods(syncer: &Replica, place: &Place) -> Result<(f64, f64)> {
    let variable = |index| json!({"name": format!("VARIABLE_{index}"), "value": "v".repeat(90)});
    let container =
        json!({"name": "web", "image": "example.com/web:1.0", "env": Vec::from_iter((0..7000).map(variable))});
    let process = process(syncer)?;
    let before = process.memory("VmRSS");
    let create = async {
        for index in 0..8 {
            let spec = json!({"containers": [container], "nodeSelector": {"kubernetes.io/hostname": "nowhere"}});
            let pod = json!({"metadata": {"name": format!("large-{index}")}, "spec": spec});
            place.client.create(&place.pods(), &pod).await?;
        }
        drained(syncer).await?;
        sleep(SETTLING).await;
        anyhow::Ok(())
    };
    let mut peak = before;
    let sample = async {
        loop {
            peak = peak.max(process.memory("VmRSS"));
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! { created = create => created?, () = sample => {} }
    Ok((peak - before, process.memory("VmRSS") - before))
}
