//! The super cluster takes a pod away faster than the syncer looks.

use serde_json::json;

use super::rig::{Rig, until};

#[tokio::test(start_paused = true)]
async fn a_pod_whose_eviction_was_missed_terminates_before_it_fails() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    rig.run_pod(&tenant, "evicted").await;

    let namespace = tenant.super_namespace("default");
    rig.host.edit("pods", &namespace, "evicted", |copy| {
        copy["metadata"]["deletionTimestamp"] = json!("2020-01-01T00:00:00Z");
        copy["status"]["phase"] = json!("Failed");
    });
    rig.host.remove("pods", &namespace, "evicted");

    let pod = || tenant.get("pods", "default", "evicted");
    until("the pod to fail", || pod().expect("it is told how it ended")["status"]["phase"] == "Failed").await;
    assert!(pod().unwrap()["metadata"]["deletionTimestamp"].is_string());
    until("the pod to go", || pod().is_none()).await;
}
