//! Stand-ins for the scheduler and the kubelets. They run nothing.

use std::net::Ipv4Addr;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::server::{ApiServer, now};

pub struct Nodes {
    server: Arc<ApiServer>,
    count: usize,
}

impl Nodes {
    pub fn register(server: &Arc<ApiServer>, count: usize) -> Self {
        (0..count).for_each(|index| drop(server.insert("nodes", node(index))));
        Self { server: server.clone(), count }
    }

    /// What each kubelet writes every five minutes.
    pub fn heartbeat(&self, index: usize) {
        self.server.edit("nodes", "", &name(index % self.count), |node| {
            node["status"]["conditions"][0]["lastHeartbeatTime"] = json!(format!("{:.0}", now()));
        });
    }

    /// Binds each pod to the next node, marks it Ready, and removes it once it is being deleted.
    pub async fn run(&self) {
        let (mut changed, mut version, mut bound) = (self.server.store().collection("pods").changed.subscribe(), 0, 0);
        loop {
            let next = self
                .server
                .store()
                .collection("pods")
                .changes
                .iter()
                .rev()
                .take_while(|it| it.new.version > version)
                .cloned()
                .collect::<Vec<_>>();
            for change in next.iter().rev() {
                version = change.new.version;
                let ((namespace, name), pod) = (&change.new.name, change.new.value());
                if !pod["metadata"]["deletionTimestamp"].is_null() {
                    self.server.remove("pods", namespace, name);
                } else if change.old.is_none() {
                    bound += 1;
                    self.server.edit("pods", namespace, name, |pod| bind(pod, bound % self.count));
                    self.server.edit("pods", namespace, name, |pod| start(pod, bound));
                }
            }
            let _ = changed.changed().await;
        }
    }
}

fn name(index: usize) -> String {
    format!("node-{index}")
}

fn address(first: Ipv4Addr, offset: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(first.to_bits() + offset as u32)
}

fn node(index: usize) -> Value {
    let (room, time) = (json!({"cpu": "64", "memory": "256Gi", "pods": "250"}), format!("{:.0}", now()));
    let conditions = [
        ("Ready", "True"),
        ("MemoryPressure", "False"),
        ("DiskPressure", "False"),
        ("PIDPressure", "False"),
    ]
    .map(
        |(name, status)| json!({"type": name, "status": status, "lastHeartbeatTime": time, "lastTransitionTime": time}),
    );
    let labels =
        json!({"kubernetes.io/hostname": name(index), "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"});
    json!({
        "metadata": {"name": name(index), "labels": labels},
        "spec": {},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": conditions,
            "addresses": [{"type": "InternalIP", "address": address(Ipv4Addr::new(10, 1, 0, 1), index)}],
            "nodeInfo": {"kubeletVersion": "v1.34.3", "containerRuntimeVersion": "containerd://2.1.0", "osImage": "Debian"},
        },
    })
}

fn bind(pod: &mut Value, node: usize) {
    pod["spec"]["nodeName"] = json!(name(node));
    pod["status"]["conditions"] = json!([{"type": "PodScheduled", "status": "True"}]);
}

fn start(pod: &mut Value, number: usize) {
    let (address, time) = (address(Ipv4Addr::new(10, 128, 0, 0), number), format!("{:.0}", now()));
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|name| json!({"type": name, "status": "True", "lastTransitionTime": time}));
    let container = json!({
        "name": "web",
        "image": "example.com/web:1.0",
        "imageID": format!("example.com/web@sha256:{:064x}", 1),
        "containerID": format!("containerd://{number:064x}"),
        "ready": true,
        "restartCount": 0,
        "state": {"running": {"startedAt": time}},
    });
    pod["status"] = json!({
        "phase": "Running",
        "conditions": conditions,
        "startTime": time,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "containerStatuses": [container],
    });
}
