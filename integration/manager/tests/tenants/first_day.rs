//! `doctor` on a cluster where nothing is installed yet.

use std::process::Command;

use manager_integration::{BareControlPlane, assert_contains};
use serde_json::json;
use vc_harness::{Run, lab};

#[test]
#[ignore = "slow: starts a control plane"]
fn doctor_says_what_a_cluster_needs_and_the_chart_takes_its_values() {
    // Without ServiceCIDRs, and with two families.
    let mut plane = BareControlPlane::prepare();
    plane.start("--emulated-version=1.32 --service-cluster-ip-range=10.96.0.0/16,fd00:96::/112");
    let cluster = plane.cluster();
    // A stand-in for a node of k3s.
    let info = json!({"kubeletVersion": "v1.32.9+k3s1", "kernelVersion": "6.8.0", "containerRuntimeVersion": "containerd://2.1.4"});
    let metadata = json!({"name": "k3s", "labels": {"kubernetes.io/os": "linux"}});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"nodeInfo": info}});
    cluster.command(&["create", "--validate=false", "--filename=-"]).input(node.to_string()).succeeds();
    assert_contains(
        &cluster.try_kubectl(&["vc", "doctor"]).unwrap_err(),
        "FAIL  storage for etcd: there is no StorageClass",
    );
    assert_contains(&cluster.command(&["vc", "doctor", "--values"]).fails(), "there is no StorageClass");

    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "local-path"}, "provisioner": "none"});
    cluster.apply(class);
    let report = cluster.kubectl(&["vc", "doctor"]);
    for words in
        ["is not installed", "ok    Service range: 10.96.0.0/16,fd00:96::/112", "label storageclass local-path"]
    {
        assert_contains(&report, words);
    }
    let mut helm = Command::new("helm");
    helm.args(["template", "--kube-version=v1.32.9+k3s1", "--values=-"])
        .arg(lab::integration().join("../deploy/chart"));
    let chart = helm.input(cluster.kubectl(&["vc", "doctor", "--values"])).succeeds();
    for words in ["/run/k3s/containerd", r#"storageClassName: "local-path""#, "--load-balancer-ports=7443,"] {
        assert_contains(&chart, words);
    }
}
