//! Objects that plain Kubernetes takes and the default policy refuses.

use isolation_integration::{object, pod};
use serde_json::{Value, json};
use vc_harness::lab;

pub struct Case {
    pub object: Value,
    /// Words that the reason must have.
    pub reason: &'static str,
}

impl Case {
    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap()
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.object["kind"].as_str().unwrap(), self.name())
    }
}

pub fn all() -> Vec<Case> {
    let all = [pod_security(), placement(), storage(), traffic()].into_iter().flatten();
    all.map(|(object, reason)| Case { object, reason }).collect()
}

type Cases = Vec<(Value, &'static str)>;

fn with_spec(name: &str, spec: Value) -> Value {
    pod(name, json!({}), spec)
}

fn with_container(name: &str, container: Value) -> Value {
    pod(name, container, json!({}))
}

fn with_volume(name: &str, mut volume: Value) -> Value {
    volume["name"] = json!("v");
    with_spec(name, json!({"volumes": [volume]}))
}

fn pod_security() -> Cases {
    let context = |name, context: Value| with_container(name, json!({"securityContext": context}));
    let init = |name: &str, context: Value| json!([{"name": name, "image": "none", "securityContext": context}]);
    let sysctls = json!({"sysctls": [{"name": "kernel.msgmax", "value": "1"}]});
    vec![
        (context("privileged", json!({"privileged": true})), "must not be privileged"),
        (
            with_spec("init", json!({"initContainers": init("a", json!({"privileged": true}))})),
            "must not be privileged",
        ),
        (context("capability", json!({"capabilities": {"add": ["SYS_ADMIN"]}})), "SYS_ADMIN"),
        (context("seccomp", json!({"seccompProfile": {"type": "Unconfined"}})), "seccompProfile"),
        (with_spec("sysctl", json!({"securityContext": sysctls})), "kernel.msgmax"),
        (with_spec("network", json!({"hostNetwork": true})), "hostNetwork"),
        (with_spec("processes", json!({"hostPID": true})), "hostPID"),
        (with_spec("ipc", json!({"hostIPC": true})), "hostIPC"),
        (with_container("port", json!({"ports": [{"containerPort": 80, "hostPort": 8099}]})), "hostPort"),
        (with_volume("path", json!({"hostPath": {"path": "/nonexistent"}})), "hostPath"),
        (with_volume("inline-nfs", json!({"nfs": {"server": "192.0.2.1", "path": "/"}})), "type nfs"),
        (with_volume("inline-csi", json!({"csi": {"driver": "example.com"}})), "type csi"),
        (with_spec("gate", json!({"initContainers": init(vc_tenancy::gate::CONTAINER, json!({}))})), "reserved"),
    ]
}

/// The tenant has made the RuntimeClass `own`.
fn placement() -> Cases {
    vec![
        (with_spec("scheduler", json!({"schedulerName": "own"})), "schedulerName"),
        (with_spec("runtime", json!({"runtimeClassName": "own"})), "runtimeClassName"),
    ]
}

pub fn claim_spec(mut spec: Value) -> Value {
    (spec["accessModes"], spec["resources"]) = (json!(["ReadWriteOnce"]), json!({"requests": {"storage": "1Mi"}}));
    spec
}

fn storage() -> Cases {
    let claim = |name, spec| object("PersistentVolumeClaim", name, json!({"spec": claim_spec(spec)}));
    vec![
        (claim("named-volume", json!({"volumeName": "someone-elses"})), "volumeName"),
        (claim("selected-volume", json!({"selector": {"matchLabels": {"owner": "other"}}})), "selector"),
        (claim("private-class", json!({"storageClassName": "private"})), "private"),
        (claim("no-class", json!({"storageClassName": ""})), "not offered"),
    ]
}

pub fn slice(name: &str, family: &str, address: &str) -> Value {
    let metadata = json!({"labels": {"kubernetes.io/service-name": "manual"}});
    let endpoints = json!([{"addresses": [address]}]);
    object("EndpointSlice", name, json!({"metadata": metadata, "addressType": family, "endpoints": endpoints}))
}

pub fn ingress(name: &str, host: Option<&str>) -> Value {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let http = json!({"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]});
    object("Ingress", name, json!({"spec": {"rules": [{"host": host, "http": http}]}}))
}

pub fn service(name: &str, mut spec: Value) -> Value {
    spec["ports"] = json!([{"port": 80}]);
    object("Service", name, json!({"spec": spec}))
}

fn traffic() -> Cases {
    vec![
        (service("external-ip", json!({"externalIPs": ["192.0.2.1"]})), "externalIPs"),
        (service("node-port", json!({"type": "NodePort"})), "NodePort"),
        (service("load-balancer", json!({"type": "LoadBalancer"})), "LoadBalancer"),
        (slice("to-a-node", "IPv4", lab::NODES[1].address), "10.99.0.2"),
        (slice("to-a-service", "IPv4", "10.96.0.1"), "10.96.0.1"),
        (slice("to-a-private-range", "IPv6", "fd00::1"), "fd00::1"),
        (
            object(
                "NetworkPolicy",
                "huge",
                json!({"spec": {"podSelector": {"matchLabels": {"a": "b"}}, "ingress": vec![json!({}); 1001]}}),
            ),
            "at most",
        ),
        (ingress("no-domain", Some("shop.example.com")), "shop.example.com"),
    ]
}
