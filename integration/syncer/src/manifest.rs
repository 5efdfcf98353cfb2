//! Short ways to write manifests. The last argument of each is merged into the result.

use serde_json::{Value, json};
pub use vc_harness::list;
use vc_harness::{BUSYBOX, some_cpu};

pub fn merged(mut base: Value, more: Value) -> Value {
    json_patch::merge(&mut base, &more);
    base
}

/// `kind` is `Pod`, or with its group and version `apps/v1/Deployment`.
pub fn object(kind: &str, name: &str, more: Value) -> Value {
    let (api_version, kind) = kind.rsplit_once('/').unwrap_or(("v1", kind));
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), more)
}

pub fn container(name: &str, script: &str, more: Value) -> Value {
    merged(json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], "resources": some_cpu()}), more)
}

/// This pod without requests, for a test of its QoS class.
pub fn best_effort(mut pod: Value) -> Value {
    pod["spec"]["containers"][0]["resources"] = json!({});
    pod
}

/// What a pod and a pod template have in common: the label `app=NAME` and one container, `main`.
pub fn template(name: &str, script: &str, more: Value) -> Value {
    let spec = json!({"terminationGracePeriodSeconds": 1, "containers": [container("main", script, json!({}))]});
    merged(json!({"metadata": {"labels": {"app": name}}, "spec": spec}), more)
}

pub fn pod(name: &str, script: &str, more: Value) -> Value {
    object("Pod", name, template(name, script, more))
}

/// A Deployment, DaemonSet or the like, which selects `app=NAME`.
pub fn workload(kind: &str, name: &str, template: Value, spec: Value) -> Value {
    let spec = merged(json!({"selector": {"matchLabels": {"app": name}}, "template": template}), spec);
    object(&format!("apps/v1/{kind}"), name, json!({"spec": spec}))
}

/// A pod that serves its name on port 8080.
pub fn web(name: &str, more: Value) -> Value {
    pod(name, &format!("echo {name} >/tmp/index.html; httpd -f -p 8080 -h /tmp"), more)
}

/// Port 80 leads to port 8080 of the pods labelled `app=web`.
pub fn service(name: &str, spec: Value) -> Value {
    let usual = json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]});
    object("Service", name, json!({"spec": merged(usual, spec)}))
}

pub fn claim_spec(more: Value) -> Value {
    merged(json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}), more)
}

pub fn claim(name: &str, spec: Value) -> Value {
    object("PersistentVolumeClaim", name, json!({"spec": claim_spec(spec)}))
}

/// A pod whose idle container has each of these volumes at `/NAME`.
pub fn pod_with_volumes(name: &str, volumes: Value, container_fields: Value, more: Value) -> Value {
    let names = volumes.as_array().into_iter().flatten().filter_map(|volume| volume["name"].as_str());
    let mounts: Vec<_> = names.map(|name| json!({"name": name, "mountPath": format!("/{name}")})).collect();
    let main = container("main", crate::IDLE, merged(json!({"volumeMounts": mounts}), container_fields));
    pod(name, "", merged(json!({"spec": {"containers": [main], "volumes": volumes}}), more))
}

/// A PodDisruptionBudget for the pods labelled `app=NAME`.
pub fn budget(name: &str, spec: Value) -> Value {
    let spec = merged(json!({"selector": {"matchLabels": {"app": name}}}), spec);
    object("policy/v1/PodDisruptionBudget", name, json!({"spec": spec}))
}
