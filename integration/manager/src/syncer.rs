//! An outage of the syncer.

use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, eventually_eq, lab};

const DEPLOYMENT: &str = "deployment/vc-syncer";

/// No syncer runs until this is dropped.
#[must_use = "the syncer starts again when this is dropped"]
pub struct SyncerOutage {
    system: Cluster,
    replicas: String,
}

impl SyncerOutage {
    /// Returns once the last pod has gone.
    pub fn begin() -> Self {
        let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
        let outage = Self { replicas: system.field(DEPLOYMENT, ".spec.replicas"), system };
        outage.system.kubectl(&["scale", DEPLOYMENT, "--replicas=0"]);
        let pods = ["get", "pods", "--selector=app.kubernetes.io/name=vc-syncer", "--output=name"];
        eventually_eq("the syncer's pods to go", "", || outage.system.kubectl(&pods));
        outage
    }
}

impl Drop for SyncerOutage {
    fn drop(&mut self) {
        self.system.kubectl(&["scale", DEPLOYMENT, &format!("--replicas={}", self.replicas)]);
        lab::command(&["wait"]).succeeds();
    }
}
