//! What runs goes on running while the syncer, or what it needs, is away. A node that dies is still noticed.

use std::thread::sleep;
use std::time::Duration;

use isolation_integration::{Replica, Scaled, Site, config_map, list, object, pod};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use vc_harness::{Cluster, Run, eventually, eventually_eq, lab};

use crate::witness::{SHAKY, Witness, alone, job};

/// A controller-manager gives a node up after 50 s without a sign of life. Pods that are `impatient` go 5 s later.
const OUTAGE: Duration = Duration::from_secs(80);

/// Tolerations of 5 s, in place of the usual five minutes.
fn impatient() -> Value {
    let toleration = |state| json!({"key": format!("node.kubernetes.io/{state}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5});
    json!({"tolerations": (["not-ready", "unreachable"].map(toleration))})
}

/// A bare pod behind a headless Service.
struct Member<'a> {
    site: &'a Site,
    at_first: String,
}

impl<'a> Member<'a> {
    fn start(site: &'a Site) -> Self {
        let mut member = pod("member", json!({}), impatient());
        member["metadata"]["labels"] = json!({"app": "member"});
        let spec = json!({"clusterIP": "None", "selector": {"app": "member"}, "ports": [{"port": 80}]});
        site.apply(list([member, object("Service", "members", json!({"spec": spec}))]));
        site.await_condition("pod/member", "Ready");
        eventually_eq("its endpoint", "true", || Self::endpoints(site));
        Self { site, at_first: Self::identity(site) }
    }

    fn endpoints(site: &Site) -> String {
        site.field("endpointslices", ".items[*].endpoints[*].conditions.ready")
    }

    /// It changes if the pod is replaced, is being deleted, or was unready for a moment.
    fn identity(site: &Site) -> String {
        let ready_since = r#".status.conditions[?(@.type=="Ready")].lastTransitionTime"#;
        let fields = [".metadata.uid", ".metadata.deletionTimestamp", ready_since];
        fields.map(|path| site.field("pod/member", path)).join(" ")
    }

    #[track_caller]
    fn assert_undisturbed(&self) {
        assert_eq!(Self::identity(self.site), self.at_first);
        assert_eq!(Self::endpoints(self.site), "true");
    }
}

#[test]
#[ignore = "slow: outlasts a node's grace period"]
fn the_syncer_is_away_for_longer_than_a_node_may_be_silent() {
    let _alone = alone();
    let witness = Witness::new(SHAKY, "syncer-away");
    let member = Member::start(&witness);
    let away = Scaled::to(0);
    Replica::all::<0>();
    sleep(OUTAGE);
    member.assert_undisturbed();
    let lookup = format!("nslookup -type=a members.{}.svc.cluster.local", witness.name());
    let answer = witness.below.exec("steady", &lookup).unwrap();
    assert!(answer.contains(&witness.field("pod/member", ".status.podIP")), "{answer}");
    drop(away);

    witness.assert_unharmed();
    member.assert_undisturbed();
}

#[test]
#[ignore = "slow: outlasts a node's grace period, and waits for everything that watches the super apiserver"]
fn the_super_apiserver_is_down_for_as_long() {
    let _alone = alone();
    let witness = Witness::new(SHAKY, "super-down");
    let member = Member::start(&witness);
    witness.apply(config_map("doomed", "a"));
    witness.copy("configmap/doomed");
    // A real one loses its Lease and starts anew. The lab's has none, and would come back with every node given up.
    let controller_manager = lab::stop("controller-manager");
    let down = lab::stop("apiserver");
    witness.kubectl(&["delete", "configmap/doomed"]);
    witness.apply(job("meanwhile", 1));
    sleep(OUTAGE);
    member.assert_undisturbed();
    drop((down, controller_manager));

    witness.await_condition("job/meanwhile", "Complete");
    witness.await_no_copy("configmap/doomed");
    witness.assert_unharmed();
    member.assert_undisturbed();
    assert_eq!(witness.runs(), ["meanwhile-0", "once-0"]);
}

/// A stand-in for a node whose kubelet registers and then falls silent.
struct DoomedNode;

impl DoomedNode {
    fn register() -> Self {
        let (room, now) = (json!({"cpu": "8", "memory": "8Gi", "pods": "10"}), format!("{:.0}", Timestamp::now()));
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now});
        let status = json!({"capacity": room, "allocatable": room, "conditions": [ready]});
        let node = object("Node", "doomed", json!({"metadata": {"labels": {"doomed": "true"}}, "status": status}));
        let host = Cluster::super_cluster();
        host.command(&["create", "--validate=false", "--filename=-"]).input(node.to_string()).succeeds();
        Self
    }
}

impl Drop for DoomedNode {
    fn drop(&mut self) {
        let host = Cluster::super_cluster();
        host.kubectl(&["delete", "node/doomed"]);
        host.kubectl(&["delete", "pods", "--all-namespaces", "--field-selector=spec.nodeName=doomed", "--force"]);
    }
}

#[test]
#[ignore = "slow: outlasts a node's grace period"]
fn the_pods_of_a_node_that_dies_are_replaced() {
    let _alone = alone();
    let (site, _node) = (Site::new(SHAKY, "dead-node"), DoomedNode::register());
    let mut spec = pod("web", json!({}), impatient())["spec"].take();
    spec["nodeSelector"] = json!({"doomed": "true"});
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    site.apply(object("ReplicationController", "web", json!({"spec": {"selector": labels, "template": template}})));
    eventually_eq("the pod's node", "doomed", || site.field("pods", ".items[*].spec.nodeName"));
    let first = site.field("pods", ".items[*].metadata.name");

    eventually("another pod", || {
        let names = site.field("pods", ".items[*].metadata.name");
        names.split_whitespace().any(|name| name != first).then_some(()).ok_or(names)
    });
    assert_ne!(site.field(&format!("pod/{first}"), ".metadata.deletionTimestamp"), "");
    assert_eq!(site.field("node/doomed", r#".status.conditions[?(@.type=="Ready")].status"#), "Unknown");
}
