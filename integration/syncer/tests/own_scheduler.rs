//! A tenant with a node pool places its own pods. These change its nodes, so they run one at a time.

#![cfg(test)]

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use syncer_integration::manifest::{claim, container, list, merged, object, pod, pod_with_volumes};
use syncer_integration::{IDLE, Site, Temporary, assert_contains};
use vc_harness::{Cluster, Run, eventually, eventually_eq, lab};

/// The lab's values give it every node, and `ownScheduler`.
const TENANT: &str = "scheduling";

fn site() -> (MutexGuard<'static, ()>, Site) {
    static TURN: Mutex<()> = Mutex::new(());
    (TURN.lock().unwrap_or_else(PoisonError::into_inner), Site::in_tenant(TENANT))
}

fn with_spec(name: &str, spec: Value) -> Value {
    pod(name, IDLE, json!({"spec": spec}))
}

fn asking_for(name: &str, amounts: Value, spec: Value) -> Value {
    let main = container("main", IDLE, json!({"resources": {"requests": amounts, "limits": amounts}}));
    with_spec(name, merged(merged(lab::NODES[1].selector(), json!({"containers": [main]})), spec))
}

#[track_caller]
fn assert_runs_on(site: &Site, pod: &str, node: &str) {
    site.ready(pod);
    assert_eq!(site.real().field(&format!("pod/{pod}"), ".spec.nodeName"), node);
    assert_eq!(site.shell(pod, "hostname"), pod);
}

#[test]
#[ignore = "slow: a tenant of its own"]
fn its_labels_taints_and_cordons_steer_its_own_pods_and_nobody_elses() {
    let ((_turn, site), neighbour) = (site(), Site::in_tenant("alpha"));
    let on_marked = || json!({"nodeSelector": {"kubernetes.io/marked": site.name()}});
    site.apply(with_spec("labelled", on_marked()));
    site.await_event("pod/labelled", "didn't match Pod's node affinity/selector");
    assert!(!site.real().exists("pod/labelled"));
    site.kubectl(&["label", "--overwrite", "node/node-2", &format!("kubernetes.io/marked={}", site.name())]);
    assert_runs_on(&site, "labelled", "node-2");

    site.kubectl(&["taint", "node", "node-2", "own=yes:NoSchedule"]);
    let tolerant = merged(on_marked(), json!({"tolerations": [{"key": "own", "operator": "Exists"}]}));
    site.apply(list([with_spec("repelled", on_marked()), with_spec("tolerant", tolerant)]));
    site.await_event("pod/repelled", "untolerated taint");
    assert_runs_on(&site, "tolerant", "node-2");

    site.kubectl(&["cordon", "node-2"]);
    site.kubectl(&["taint", "node", "node-2", "own-"]);
    site.apply(with_spec("late", on_marked()));
    site.await_event("pod/late", "were unschedulable");
    neighbour.pod("unhindered", IDLE, lab::NODES[1].selector());
    assert_eq!(neighbour.field("node/node-2", ".spec"), "{}");
    assert!(!site.real().exists("pod/late") && !site.real().exists("pod/repelled"));
    site.kubectl(&["uncordon", "node-2"]);
    assert_runs_on(&site, "late", "node-2");
}

#[test]
#[ignore = "slow: a tenant of its own"]
fn it_has_the_room_that_others_leave_and_its_priorities_preempt_only_its_own() {
    const DONGLE: &str = "lab.local/dongle";
    let ((_turn, site), neighbour) = (site(), Site::in_tenant("alpha"));
    let offer = |amount: Value| {
        let patch = json!({"status": {"capacity": {DONGLE: amount}, "allocatable": {DONGLE: amount}}}).to_string();
        site.real().kubectl(&["patch", "node/node-2", "--subresource=status", "--type=merge", "--patch", &patch]);
    };
    let await_room = |wanted: &str| site.await_field("node/node-2", r".status.allocatable.lab\.local/dongle", wanted);
    offer(json!("3"));
    await_room("3");
    neighbour.apply(asking_for("theirs", json!({DONGLE: 2}), json!({})));
    let theirs = neighbour.ready("theirs")["metadata"]["uid"].take();
    await_room("1");

    let _class = Temporary::new(&site, object("scheduling.k8s.io/v1/PriorityClass", "high", json!({"value": 1000})));
    let high = || json!({"priorityClassName": "high"});
    site.apply(asking_for("low", json!({DONGLE: 1}), json!({})));
    site.ready("low");
    eventually("the class to be known", || site.try_apply(asking_for("greedy", json!({DONGLE: 2}), high())));
    site.await_event("pod/greedy", "Insufficient lab.local/dongle");
    site.apply(asking_for("urgent", json!({DONGLE: 1}), high()));
    site.await_gone("pod/low");
    assert_runs_on(&site, "urgent", "node-2");
    assert_eq!(neighbour.ready("theirs")["metadata"]["uid"], theirs);

    neighbour.kubectl(&["delete", "pod/theirs"]);
    assert_runs_on(&site, "greedy", "node-2");
    await_room("3");
    site.kubectl(&["delete", "pods", "--all"]);
    offer(Value::Null);
}

#[test]
#[ignore = "slow: a tenant of its own"]
fn a_volume_is_provisioned_for_the_node_that_its_scheduler_picks() {
    let (_turn, site) = site();
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let user = pod_with_volumes("user", volumes, json!({}), json!({"spec": lab::NODES[1].selector()}));
    site.apply(list([claim("data", json!({"storageClassName": "standard"})), user]));
    assert_runs_on(&site, "user", "node-2");
    assert_eq!(site.shell("user", "echo kept >/data/file; cat /data/file"), "kept");
}

#[test]
#[ignore = "slow: a tenant of its own"]
fn a_pod_for_another_scheduler_goes_down_once_it_is_bound_and_under_the_policy() {
    let (_turn, site) = site();
    let mine = || json!({"schedulerName": "mine"});
    site.apply(with_spec("waiting", mine()));
    site.pod("later", IDLE, json!({}));
    assert!(!site.real().exists("pod/waiting"));
    let binding = object("Binding", "waiting", json!({"target": {"kind": "Node", "name": "node-1"}}));
    site.command(&["create", "--filename=-"]).input(binding.to_string()).succeeds();
    assert_runs_on(&site, "waiting", "node-1");

    let refusal = site.try_apply(with_spec("nosy", merged(mine(), json!({"hostPID": true})))).unwrap_err();
    assert_contains(&refusal, "must not set hostPID");
    // A pod that has run does not run again.
    site.real().kubectl(&["delete", "pod/waiting"]);
    site.await_gone("pod/waiting");
}

#[test]
#[ignore = "slow: restarts the syncer twice"]
fn the_scheduler_comes_and_goes_with_the_policy() {
    let (_turn, site) = site();
    let root = Cluster::super_cluster().within(&vc_harness::Tenant::shared(TENANT).root_namespace());
    let condition =
        || root.within("default").field("vc/scheduling", ".status.conditions[?(@.type=='SchedulerReady')].status");
    let container = || site.ready("steady")["status"]["containerStatuses"][0]["containerID"].take();
    site.apply(with_spec("steady", json!({})));
    let at_first = container();

    let without = lab::reconfigure(&["--set", "syncer.tenants.default/scheduling.ownScheduler=false"]);
    eventually_eq("the scheduler to go", (false, String::new()), || (root.exists("pod/scheduler-0"), condition()));
    site.pod("by-the-super-cluster", IDLE, json!({}));
    drop(without);
    eventually_eq("the scheduler to be back", "True", condition);
    site.pod("by-its-own", IDLE, json!({}));
    assert_eq!(
        site.real().kubectl(&[
            "get",
            "events",
            "--field-selector=reason=Scheduled",
            "--output=jsonpath={..involvedObject.name}"
        ]),
        "by-the-super-cluster"
    );
    assert_eq!(container(), at_first);
}
