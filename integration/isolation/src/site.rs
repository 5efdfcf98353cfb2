//! A tenant's namespace together with its super namespace, and objects to put there.

use std::fmt::Display;
use std::ops::Deref;

use serde_json::{Value, json};
use syncer_integration::items;
use vc_harness::{BUSYBOX, Cluster, Namespace, Run, Tenant, eventually, eventually_eq};

pub struct Site {
    pub tenant: Tenant,
    namespace: Namespace,
    pub super_name: String,
    /// The super cluster, aimed at the namespace that holds the copies.
    pub below: Cluster,
}

impl Site {
    #[track_caller]
    pub fn new(tenant: &str, prefix: &str) -> Self {
        let tenant = Tenant::shared(tenant);
        let namespace = tenant.fresh_namespace(prefix);
        let super_name = tenant.super_namespace(namespace.name());
        Self { below: Cluster::super_cluster().within(&super_name), tenant, namespace, super_name }
    }

    #[track_caller]
    pub fn apply(&self, manifest: impl Display) {
        self.try_apply(manifest).expect("it is admitted");
    }

    /// Spares kubectl and the apiserver the OpenAPI document, which takes each of them seconds.
    pub fn try_apply(&self, manifest: impl Display) -> Result<String, String> {
        let arguments = ["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-"];
        self.command(&arguments).input(manifest.to_string()).attempt()
    }

    /// Waits for the copy of an object such as `pod/web`.
    #[track_caller]
    pub fn copy(&self, object: &str) -> Value {
        eventually(&format!("the copy of {object}"), || self.below.try_get(object))
    }

    #[track_caller]
    pub fn await_no_copy(&self, object: &str) {
        eventually_eq(&format!("the copy of {object} to go"), false, || self.below.exists(object));
    }

    /// Waits until the syncer has warned of each named object, in a message that has these words.
    #[track_caller]
    pub fn await_warnings(&self, wanted: &[(&str, &str)]) {
        eventually("the syncer's warnings", || {
            let events = self.try_get("events")?;
            let messages = |name: &str| -> Vec<&str> {
                let about = |event: &&Value| event["reason"] == "SyncFailed" && event["involvedObject"]["name"] == name;
                items(&events["items"]).iter().filter(about).filter_map(|event| event["message"].as_str()).collect()
            };
            let missing = wanted.iter().filter(|(name, words)| !messages(name).iter().any(|text| text.contains(words)));
            let missing: Vec<_> =
                missing.map(|(name, words)| format!("{name}: {words:?} in {:?}", messages(name))).collect();
            if missing.is_empty() { Ok(()) } else { Err(missing.join("\n")) }
        });
    }

    /// Repeats `write` until it gets past the webhooks, deleting them each time since the syncer puts them back.
    #[track_caller]
    pub fn without_webhooks(&self, write: impl Fn() -> Result<String, String>) {
        eventually("a write without the webhooks", || {
            let kinds = "validatingwebhookconfiguration,mutatingwebhookconfiguration";
            self.tenant.try_kubectl(&["delete", kinds, "vc-syncer", "--ignore-not-found", "--wait=false"])?;
            write()
        });
    }
}

impl Deref for Site {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

/// An object with these top-level fields, which may include more metadata.
pub fn object(kind: &str, name: &str, mut fields: Value) -> Value {
    let version = match kind {
        "Ingress" | "NetworkPolicy" => "networking.k8s.io/v1",
        "EndpointSlice" => "discovery.k8s.io/v1",
        "PodDisruptionBudget" => "policy/v1",
        "Job" => "batch/v1",
        "PriorityClass" => "scheduling.k8s.io/v1",
        "RuntimeClass" => "node.k8s.io/v1",
        "StorageClass" => "storage.k8s.io/v1",
        "VirtualCluster" => "tenancy.x-k8s.io/v1alpha1",
        _ => "v1",
    };
    (fields["apiVersion"], fields["kind"], fields["metadata"]["name"]) = (json!(version), json!(kind), json!(name));
    fields
}

pub fn config_map(name: &str, value: &str) -> Value {
    object("ConfigMap", name, json!({"data": {"key": value}}))
}

/// A pod that sleeps. `container` and `spec` are added to its container `main` and to its spec.
pub fn pod(name: &str, container: Value, spec: Value) -> Value {
    let mut whole = json!({
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "main", "image": BUSYBOX, "command": ["sleep", "3600"]}],
    });
    extend(&mut whole["containers"][0], container);
    extend(&mut whole, spec);
    object("Pod", name, json!({"spec": whole}))
}

/// A pod that is copied like any other but fits no node, and so costs the lab little.
pub fn pending_pod(name: &str, container: Value, spec: Value) -> Value {
    let mut pod = pod(name, container, spec);
    pod["spec"]["nodeSelector"]["kubernetes.io/hostname"] = json!("nowhere");
    pod
}

fn extend(target: &mut Value, members: Value) {
    if let (Value::Object(target), Value::Object(members)) = (target, members) {
        target.extend(members);
    }
}
