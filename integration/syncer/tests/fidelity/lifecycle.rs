//! A pod from its creation to its end.

use serde_json::{Value, json};
use syncer_integration::manifest::{container, list, merged, object, pod, template};
use syncer_integration::{IDLE, Site, assert_contains, like_kubernetes};
use vc_harness::{KUBECTL_IMAGE, Run, eventually_eq, lab};

like_kubernetes!(jobs_end_as_their_containers_do, a_gated_pod_waits_and_then_takes_updates, deletion_is_graceful);
// In-place resize needs Kubernetes 1.33, and observedGeneration 1.34.
like_kubernetes!(in "alpha": a_pod_is_resized_in_place);

fn jobs_end_as_their_containers_do(site: &Site) {
    let job = |name: &str, script: &str, mut pod: Value, spec: Value| {
        pod["restartPolicy"] = "Never".into();
        let spec = merged(json!({"template": template(name, script, json!({"spec": pod}))}), spec);
        object("batch/v1/Job", name, json!({"spec": spec}))
    };
    let started = json!({"httpGet": {"port": 8080, "path": "/hostname"}, "periodSeconds": 1, "failureThreshold": 120});
    let sidecar =
        container("sidecar", "httpd -f -p 8080 -h /etc", json!({"restartPolicy": "Always", "startupProbe": started}));
    let fetch = "echo $JOB_COMPLETION_INDEX $(wget -qO- 127.0.0.1:8080/hostname) >/dev/termination-log";
    site.apply(list([
        job(
            "good",
            fetch,
            json!({"initContainers": [sidecar]}),
            json!({"completionMode": "Indexed", "completions": 1}),
        ),
        job("bad", "echo why; exit 7", json!({}), json!({"backoffLimit": 0})),
    ]));
    site.await_condition("job/good", "Complete");
    site.await_condition("job/bad", "Failed");

    let pods = site.get("pods")["items"].take();
    let [bad, good] = &pods.as_array().unwrap()[..] else { panic!("each Job runs once: {pods}") };
    let ending = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"].clone();
    assert_eq!((&good["status"]["phase"], &ending(good)["message"]), (&json!("Succeeded"), &json!("0 good-0\n")));
    assert_eq!(good["status"]["initContainerStatuses"][0]["name"], "sidecar");
    assert_eq!((&bad["status"]["phase"], &ending(bad)["exitCode"]), (&json!("Failed"), &json!(7)));
    assert_eq!(site.kubectl(&["logs", "job/bad"]), "why");

    site.kubectl(&["delete", "jobs", "--all", "--cascade=foreground", "--timeout=180s"]);
    eventually_eq("the real pods to go", "", || site.real().kubectl(&["get", "pods", "--output=name"]));
}

fn a_gated_pod_waits_and_then_takes_updates(site: &Site) {
    let gates = json!([{"name": "example.com/first"}, {"name": "example.com/second"}]);
    let uid = site.create(pod("p", IDLE, json!({"spec": {"schedulingGates": gates, "os": {"name": "linux"}}})))["metadata"]["uid"].take();
    // While a pod is gated, its owner may still narrow down its nodes.
    site.patch(
        "pod/p",
        json!({"spec": {"schedulingGates": [gates[1]], "nodeSelector": lab::NODES[1].selector()["nodeSelector"]}}),
    );
    site.apply(pod("later", IDLE, json!({})));
    site.ready("later");
    assert_eq!(site.field("pod/p", ".status.conditions[*].reason"), "SchedulingGated");
    site.patch("pod/p", json!({"spec": {"schedulingGates": null}}));
    assert_eq!(site.ready("p")["spec"]["nodeName"], "node-2");

    let own = json!({"status": {"conditions": [{"type": "example.com/checked", "status": "True"}]}}).to_string();
    site.kubectl(&["patch", "pod/p", "--subresource=status", "--patch", &own]);
    site.kubectl(&["set", "image", "pod/p", &format!("main={KUBECTL_IMAGE}")]);
    site.await_output("p", "which kubectl", "/usr/local/bin/kubectl");
    site.await_field("pod/p", ".status.containerStatuses[*]['image', 'restartCount']", &format!("{KUBECTL_IMAGE} 1"));
    assert_eq!(site.await_condition("pod/p", "example.com/checked")["metadata"]["uid"], uid);

    // No translator names this field.
    assert_eq!(site.real().field("pod/p", ".spec.os.name"), "linux");

    site.patch("pod/p", json!({"spec": {"activeDeadlineSeconds": 1}}));
    site.await_field("pod/p", ".status['phase', 'reason']", "Failed DeadlineExceeded");
}

fn deletion_is_graceful(site: &Site) {
    let script = "trap 'echo stopping; until [ -e /tmp/go ]; do sleep 0.2; done; exit 3' TERM; echo up; while sleep 0.2; do :; done";
    let patient = json!({"spec": {"terminationGracePeriodSeconds": 600}});
    let mut held = pod("held", script, patient.clone());
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    site.apply(list([held, pod("hurried", script, patient)]));
    let await_log =
        |pod: &str, log: &str| eventually_eq("the log", Ok(log.to_owned()), || site.try_kubectl(&["logs", pod]));
    for name in ["held", "hurried"] {
        await_log(name, "up");
        site.kubectl(&["delete", "pod", name, "--wait=false"]);
        await_log(name, "up\nstopping");
    }

    // A kubelet that is already stopping a container keeps to the first period, so the pod does not end by itself.
    site.kubectl(&["delete", "pod/hurried", "--grace-period=300", "--wait=false"]);
    eventually_eq("the shorter period", "300", || {
        site.real().field("pod/hurried", ".metadata.deletionGracePeriodSeconds")
    });
    // The container may end before exec has returned.
    let release = |pod: &str| drop(site.exec(pod, "touch /tmp/go"));
    release("hurried");
    site.await_gone("pod/hurried");

    release("held");
    site.await_field("pod/held", ".status.containerStatuses[0].state.terminated.exitCode", "3");
    site.await_field("pod/held", ".status.phase", "Failed");
    site.patch("pod/held", json!({"metadata": {"finalizers": null}}));
    site.await_gone("pod/held");
}

#[test]
fn the_start_gate_leaves_no_trace_in_the_tenant_and_keeps_the_pods_limits() {
    let site = Site::in_tenant("alpha");
    let resources = json!({"requests": {"cpu": "10m", "memory": "20Mi"}, "limits": {"memory": "20Mi"}});
    let main = container("main", "true", json!({"resources": resources}));
    let root = json!({"runAsUser": 0, "runAsGroup": 7, "fsGroup": 8});
    site.apply(pod(
        "p",
        "",
        json!({"spec": {"containers": [main], "restartPolicy": "Never", "securityContext": root}}),
    ));
    site.await_field("pod/p", ".status.phase", "Succeeded");
    site.await_field("pod/p", ".status.conditions[?(@.type=='Initialized')].reason", "PodCompleted");
    site.await_event("pod/p", "Started container main");

    let gate = "{.spec.initContainers[0].name} {.spec.initContainers[0].resources.limits} {.status.qosClass}";
    let gate = site.real().kubectl(&["get", "pod/p", &format!("--output=jsonpath={gate}")]);
    assert_eq!(gate, r#"kata-routes-gate {"memory":"20Mi"} Burstable"#);
    let seen = site.get("pods,events").to_string();
    assert!(!seen.contains("kata-routes") && !seen.contains("virtualcluster:"), "{seen}");
}

fn a_pod_is_resized_in_place(site: &Site) {
    let resources =
        |cpu: &str| json!({"requests": {"cpu": cpu, "memory": "64Mi"}, "limits": {"cpu": cpu, "memory": "64Mi"}});
    let main = container("main", IDLE, json!({"resources": resources("100m")}));
    // The subdomain makes the syncer add a container, which must not change the class.
    site.apply(pod("p", "", json!({"spec": {"containers": [main], "subdomain": "herd"}})));
    assert_eq!(site.ready("p")["status"]["qosClass"], "Guaranteed");
    let resize = |cpu: &str| {
        let patch = json!({"spec": {"containers": [{"name": "main", "resources": resources(cpu)}]}}).to_string();
        site.command(&["patch", "pod/p", "--subresource=resize", "--patch", &patch]).succeeds();
    };
    resize("150m");
    site.await_field("pod/p", ".status.containerStatuses[*].resources.limits.cpu", "150m");
    assert_eq!(site.real().field("pod/p", ".status.qosClass"), "Guaranteed");

    let tolerations = json!([{"op": "add", "path": "/spec/tolerations/-", "value":
        {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoSchedule"}}]);
    site.kubectl(&["patch", "pod/p", "--type=json", "--patch", &tolerations.to_string()]);
    site.await_field("pod/p", ".status.observedGeneration", "3");

    resize("500");
    let pod = site.await_condition("pod/p", "PodResizePending");
    assert_contains(&pod["status"]["conditions"].to_string(), "Infeasible");
    resize("100m");
    site.await_field("pod/p", ".status.containerStatuses[*].resources.limits.cpu", "100m");
    site.await_field("pod/p", ".status.conditions[?(@.type=='PodResizePending')].status", "");
    assert_eq!(site.field("pod/p", ".status.containerStatuses[*].restartCount"), "0");
}
