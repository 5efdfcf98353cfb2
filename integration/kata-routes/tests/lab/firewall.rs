//! Tenants' pods on the wire, with the boundary that the syncer writes.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::{Value, json};
use vc_harness::lab::NODES;
use vc_harness::{BUSYBOX, Cluster, Namespace, Process, Tenant, eventually, eventually_eq, some_cpu};

use crate::kata;

/// A pod's name is its web page.
const SERVE: &str = "hostname >/tmp/index.html; httpd -f -p 8080 -h /tmp";

/// Ready once it serves `path`.
fn start_server(namespace: &Cluster, name: &str, path: &str, mut spec: Value) {
    let probe = json!({"httpGet": {"port": 8080, "path": path}, "periodSeconds": 1, "timeoutSeconds": 30});
    spec["containers"] = json!([{"name": name, "readinessProbe": probe}]);
    namespace.start_pod(name, SERVE, spec);
}

fn await_address(namespace: &Cluster, pod: &str) -> String {
    let pod = namespace.await_condition(&format!("pod/{pod}"), "Ready");
    pod["status"]["podIP"].as_str().expect("an address").to_owned()
}

/// A script that tries all the addresses at once, and prints who answered within three seconds.
fn knock<'a>(addresses: impl IntoIterator<Item = &'a String>) -> String {
    let attempts = addresses.into_iter().map(|address| format!("timeout 3 wget -qO- {address}:8080 2>/dev/null &"));
    attempts.collect::<Vec<_>>().join(" ") + " wait"
}

/// One tenant's pods: one of each runtime on each node.
struct Side {
    namespace: Namespace,
    pods: Vec<(String, Value)>,
}

impl Side {
    /// Starts the first pod only.
    fn new(tenant: &str) -> Self {
        let pods = NODES.into_iter().flat_map(|node| {
            let name = |runtime| format!("{tenant}-{runtime}-{}", node.name);
            [(name("runc"), node.selector()), (name("kata"), kata(node.selector()))]
        });
        let side = Self { namespace: Tenant::shared(tenant).fresh_namespace("wire"), pods: pods.collect() };
        start_server(&side.namespace, side.first(), "/", side.pods[0].1.clone());
        side
    }

    fn first(&self) -> &str {
        &self.pods[0].0
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.pods.iter().map(|(name, _)| name.as_str())
    }
}

#[test]
fn from_its_first_instruction_a_pod_reaches_its_own_tenant_and_no_other_under_either_runtime_on_either_node() {
    let sides = [Side::new("alpha"), Side::new("beta")];
    let firsts = sides.each_ref().map(|side| await_address(&side.namespace, side.first()));
    for (side, own, other) in [(&sides[0], &firsts[0], &firsts[1]), (&sides[1], &firsts[1], &firsts[0])] {
        let script = format!("wget -qO- {own}:8080 & {}", knock([other]));
        let first =
            json!({"name": "first", "image": BUSYBOX, "command": ["sh", "-c", script], "resources": some_cpu()});
        for (name, mut spec) in side.pods.iter().skip(1).cloned() {
            spec["initContainers"] = json!([first]);
            start_server(&side.namespace, &name, "/", spec);
        }
    }
    let addresses: Vec<_> =
        sides.iter().flat_map(|side| side.names().map(|pod| await_address(&side.namespace, pod))).collect();

    for side in &sides {
        for pod in side.names().skip(1) {
            assert_eq!(side.namespace.kubectl(&["logs", pod, "--container=first"]), side.first(), "whom {pod} reached");
        }
        let own: BTreeSet<_> = side.names().collect();
        for pod in side.names() {
            // A busy machine can make an answer late, but no attempt may ever reach the neighbour.
            eventually(&format!("{pod} to reach its whole tenant"), || {
                let answers = side.namespace.exec(pod, &knock(&addresses))?;
                let reached: BTreeSet<_> = answers.lines().collect();
                assert!(reached.is_subset(&own), "{pod} reached {reached:?}");
                if reached == own { Ok(()) } else { Err(answers) }
            });
        }
    }
}

#[test]
fn the_kubelets_probes_pass_a_policy_that_denies_all() {
    let namespace = Tenant::shared("alpha").fresh_namespace("wire");
    namespace.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"name": "deny-all"}, "spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}}));
    start_server(&namespace, "runc", "/ready", NODES[0].selector());
    start_server(&namespace, "kata", "/ready", kata(NODES[1].selector()));
    let pods = ["runc", "kata"];
    let addresses = pods.map(|pod| {
        eventually(&format!("{pod} to serve"), || namespace.exec(pod, "wget -qO- 127.0.0.1:8080"));
        eventually(&format!("{pod}'s address"), || {
            Some(namespace.field(&format!("pod/{pod}"), ".status.podIP")).filter(|ip| !ip.is_empty()).ok_or("none yet")
        })
    });
    let answers = |pod: &str| namespace.exec(pod, &format!("({}) | sort | xargs", knock(&addresses)));

    // No probe can succeed until the policy is seen to hold.
    for pod in pods {
        eventually_eq(&format!("{pod} to reach only itself"), Ok(pod.to_owned()), || answers(pod));
    }
    for pod in pods {
        namespace.exec(pod, "touch /tmp/ready").unwrap();
        namespace.await_condition(&format!("pod/{pod}"), "Ready");
    }

    namespace.kubectl(&["delete", "networkpolicy/deny-all"]);
    for pod in pods {
        eventually_eq(&format!("{pod} to reach both"), Ok("kata runc".to_owned()), || answers(pod));
    }
}

/// As after a reboot. The kubelet then publishes no status of such a pod until its gate has ended again.
#[test]
fn a_pod_that_restarts_on_failure_passes_its_gate_in_a_new_sandbox() {
    let namespace = Tenant::shared("alpha").fresh_namespace("sandbox");
    let mut spec = NODES[0].selector();
    spec["restartPolicy"] = json!("OnFailure");
    namespace.pod("job", "tail -f /dev/null", spec);
    let copy =
        Cluster::super_cluster().within(&Tenant::shared("alpha").super_namespace(namespace.name())).get("pod/job");
    // The lab's sandboxes run `sleep`.
    Process::in_pod(copy["metadata"]["uid"].as_str().unwrap(), "sleep")
        .expect("its sandbox")
        .signal(Signal::KILL)
        .unwrap();
    eventually_eq("its container to run again", "1 true", || {
        let status = |field: &str| namespace.field("pod/job", &format!(".status.containerStatuses[0].{field}"));
        format!("{} {}", status("restartCount"), status("ready"))
    });
}
