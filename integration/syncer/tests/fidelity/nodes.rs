//! Virtual nodes. What changes a real node is in `operations.rs`.

use serde_json::{Value, json};
use syncer_integration::manifest::{pod, template, workload};
use syncer_integration::{IDLE, Site, assert_contains};
use vc_harness::{eventually, lab};

#[test]
fn a_virtual_node_tells_the_truth_and_has_a_lease() {
    let site = Site::in_tenant("alpha");
    site.pod("p", IDLE, lab::NODES[1].selector());
    let (shown, real) = (site.await_condition("node/node-2", "Ready"), site.real().get("node/node-2"));
    for path in ["/status/capacity", "/status/nodeInfo/kubeletVersion", "/metadata/labels/kubernetes.io~1hostname"] {
        assert_eq!(shown.pointer(path).unwrap(), real.pointer(path).unwrap(), "{path}");
    }
    let conditions = |node: &Value| -> Vec<_> {
        let all = node["status"]["conditions"].as_array().unwrap();
        all.iter().map(|each| [&each["type"], &each["status"], &each["reason"]].map(Value::clone)).collect()
    };
    assert_eq!(conditions(&shown), conditions(&real));
    assert_eq!(site.field("node/node-2", ".status.addresses[?(@.type=='InternalIP')].address"), lab::NODES[1].address);
    assert_eq!(shown["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"], 10550);
    assert!(shown["status"]["images"].is_null(), "the images are other tenants' too");

    let renewed = || site.within("kube-node-lease").field("lease/node-2", ".spec.renewTime");
    eventually("a Lease", || Some(renewed()).filter(|time| !time.is_empty()).ok_or("none"));
    assert_eq!(site.field("node/node-2", ".spec.taints[?(@.effect=='NoExecute')]"), "");
}

#[test]
fn what_bypasses_the_scheduler_is_refused_with_a_reason() {
    let site = Site::in_tenant("alpha");
    for (manifest, reason) in [
        (pod("p", IDLE, json!({"spec": {"schedulerName": "mine"}})), "schedulerName"),
        (workload("DaemonSet", "agent", template("agent", IDLE, json!({})), json!({})), "node pool"),
    ] {
        assert_contains(site.try_apply(manifest).unwrap_err().rsplit("denied the request").next().unwrap(), reason);
    }
    assert_eq!(site.kubectl(&["get", "pods,daemonsets", "--output=name"]), "");
}
