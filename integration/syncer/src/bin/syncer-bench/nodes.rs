//! Stand-ins for nodes. They run nothing, and mark each pod Ready as soon as the real scheduler has bound it.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use syncer_integration::Client;

use crate::pods::Pod;

pub const LABEL: &str = "stand-in";
const COUNT: u8 = 10;
/// As often as a kubelet's.
const HEARTBEAT: Duration = Duration::from_secs(10);
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

static NEXT_ADDRESS: AtomicU32 = AtomicU32::new(Ipv4Addr::new(10, 128, 0, 1).to_bits());

fn name(index: u8) -> String {
    format!("stand-in-{index}")
}

fn renew_time() -> String {
    format!("{:.6}", Timestamp::now())
}

pub async fn register(host: &Client) -> Result<()> {
    remove(host).await?;
    let (labels, room) = (json!({LABEL: "true"}), json!({"cpu": "1000", "memory": "1Ti", "pods": "10000"}));
    let now = format!("{:.0}", Timestamp::now());
    for index in 0..COUNT {
        let metadata = json!({"name": name(index), "labels": labels});
        let status = json!({
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": Ipv4Addr::new(10, 98, 0, index + 1)}],
            "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now}],
        });
        host.create("/api/v1/nodes", &json!({"metadata": metadata, "status": status})).await?;
        // The controller-manager never notices a renewal of a Lease that it first saw without a time.
        let lease = json!({"leaseDurationSeconds": 40, "renewTime": renew_time()});
        host.create(LEASES, &json!({"metadata": metadata, "spec": lease})).await?;
    }
    Ok(())
}

/// A cordon keeps real pods away.
pub async fn set_cordon(host: &Client, is_cordoned: bool) -> Result<()> {
    for index in 0..COUNT {
        host.patch(&format!("/api/v1/nodes/{}", name(index)), &json!({"spec": {"unschedulable": is_cordoned}})).await?;
    }
    Ok(())
}

pub async fn remove(host: &Client) -> Result<()> {
    for collection in ["/api/v1/nodes", LEASES] {
        host.delete_now(&format!("{collection}?labelSelector={LABEL}")).await?;
    }
    Ok(())
}

pub async fn heartbeat(host: Client) -> Result<()> {
    loop {
        for index in 0..COUNT {
            let renewal = json!({"spec": {"renewTime": renew_time()}});
            host.patch(&format!("{LEASES}/{}", name(index)), &renewal).await?;
            tokio::time::sleep(HEARTBEAT / COUNT.into()).await;
        }
    }
}

/// Writes the status that a kubelet gives a running pod.
pub async fn mark_ready(host: Client, pod: Pod) -> Result<()> {
    let number = NEXT_ADDRESS.fetch_add(1, Relaxed);
    let (address, now) = (Ipv4Addr::from_bits(number), format!("{:.0}", Timestamp::now()));
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady"]
        .map(|name| json!({"type": name, "status": "True", "lastTransitionTime": now}));
    let status = json!({
        "phase": "Running",
        "conditions": conditions,
        "startTime": now,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "containerStatuses": [{
            "name": "web",
            "image": "example.com/web:1.0",
            "imageID": format!("example.com/web@sha256:{:064x}", 1),
            "containerID": format!("containerd://{number:064x}"),
            "ready": true,
            "started": true,
            "restartCount": 0,
            "state": {"running": {"startedAt": now}},
        }],
    });
    let path = format!("/api/v1/namespaces/{}/pods/{}/status", pod.metadata.namespace, pod.metadata.name);
    host.patch(&path, &json!({"status": status})).await
}
