//! Where a test runs.

use std::ops::Deref;
use std::sync::OnceLock;

use serde_json::{Value, json};
use vc_harness::{Cluster, Namespace, Run, Tenant, eventually, eventually_eq, lab};

use crate::manifest::object;

/// Four minor versions behind the lab. `prepare` fetches it.
const OLD_KUBERNETES: &str = "1.30.3";

/// A new namespace, in a tenant or directly in the super cluster.
pub struct Site {
    namespace: Namespace,
    tenant: Option<Tenant>,
    real: OnceLock<String>,
}

impl Site {
    pub fn in_super_cluster() -> Self {
        Self { namespace: Cluster::super_cluster().fresh_namespace("plain"), tenant: None, real: OnceLock::new() }
    }

    pub fn in_tenant(name: &str) -> Self {
        Self::of(Tenant::shared(name))
    }

    pub fn of(tenant: Tenant) -> Self {
        Self { namespace: tenant.fresh_namespace("site"), tenant: Some(tenant), real: OnceLock::new() }
    }

    /// Another namespace of the same cluster.
    pub fn neighbour(&self) -> Self {
        self.tenant.clone().map_or_else(Self::in_super_cluster, Self::of)
    }

    /// The super namespace in which this one's pods run.
    pub fn real_name(&self) -> &str {
        let Some(tenant) = &self.tenant else { return self.name() };
        self.real.get_or_init(|| tenant.super_namespace(self.name()))
    }

    /// That namespace as the super cluster's operator and controllers have it.
    pub fn real(&self) -> Cluster {
        Cluster::super_cluster().within(self.real_name())
    }

    /// The apiserver's reply to a create.
    #[track_caller]
    pub fn create(&self, manifest: Value) -> Value {
        let reply = self.command(&["create", "--filename=-", "--output=json"]).input(manifest.to_string()).succeeds();
        serde_json::from_str(&reply).expect("kubectl prints JSON")
    }

    /// The apiserver's reply to a merge patch.
    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) -> Value {
        let reply = self.kubectl(&["patch", object, "--type=merge", "--output=json", "--patch", &patch.to_string()]);
        serde_json::from_str(&reply).expect("kubectl prints JSON")
    }

    #[track_caller]
    pub fn ready(&self, pod: &str) -> Value {
        self.await_condition(&format!("pod/{pod}"), "Ready")
    }

    #[track_caller]
    pub fn await_field(&self, object: &str, path: &str, wanted: &str) {
        eventually_eq(&format!("{path} of {object}"), wanted, || self.field(object, path));
    }

    #[track_caller]
    pub fn await_gone(&self, object: &str) {
        eventually_eq(&format!("{object} to go"), false, || self.exists(object));
    }

    /// The output of a script that must succeed in a pod.
    #[track_caller]
    pub fn shell(&self, pod: &str, script: &str) -> String {
        self.command(&["exec", pod, "--", "sh", "-c", script]).succeeds()
    }

    #[track_caller]
    pub fn await_output(&self, pod: &str, script: &str, wanted: &str) {
        eventually_eq(&format!("`{script}` in {pod}"), Ok(wanted.to_owned()), || self.exec(pod, script));
    }

    #[track_caller]
    pub fn await_page(&self, pod: &str, url: &str, wanted: &str) {
        self.await_output(pod, &format!("timeout 3 wget -qO- {url}"), wanted);
    }

    /// Waits until `kubectl describe` has these words among the events, and returns those.
    #[track_caller]
    pub fn await_event(&self, object: &str, words: &str) -> String {
        eventually(&format!("an event on {object} with {words:?}"), || {
            let description = self.try_kubectl(&["describe", object])?;
            let events = description.rsplit_once("\nEvents:").map_or("", |(_, events)| events).to_owned();
            if events.contains(words) { Ok(events) } else { Err(events) }
        })
    }

    /// Asks the super cluster to evict a pod, as a drain does.
    pub fn evict(&self, pod: &str) -> Result<String, String> {
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", self.real_name());
        let eviction = object("policy/v1/Eviction", pod, json!({})).to_string();
        Cluster::super_cluster().command(&["create", "--raw", &path, "--filename=-"]).input(eviction).attempt()
    }
}

impl Deref for Site {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

/// An object outside any namespace, which would disturb other tests if it outlived its own.
#[must_use = "the object is deleted when this is dropped"]
pub struct Temporary {
    cluster: Cluster,
    manifest: String,
}

impl Temporary {
    #[track_caller]
    pub fn new(cluster: &Cluster, manifest: Value) -> Self {
        cluster.apply(&manifest);
        Self { cluster: cluster.clone(), manifest: manifest.to_string() }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // The test may have deleted it.
        let _ = self.cluster.command(&["delete", "--filename=-", "--wait=false"]).input(&self.manifest).attempt();
    }
}

/// The shared tenant with the oldest Kubernetes that is supported.
pub fn old_tenant() -> Tenant {
    static TENANT: OnceLock<Tenant> = OnceLock::new();
    let create = || {
        let host = Cluster::super_cluster();
        if !host.exists("clusterversion/old") {
            lab::command(&["kubernetes", OLD_KUBERNETES]).succeeds();
            let mut spec = host.get("clusterversion/default")["spec"].take();
            for (component, image) in [("apiServer", "apiserver"), ("controllerManager", "controller-manager")] {
                spec[component]["statefulset"]["spec"]["template"]["spec"]["containers"][0]["image"] =
                    format!("lab.local/kube-{image}:v{OLD_KUBERNETES}").into();
            }
            host.apply(object("tenancy.x-k8s.io/v1alpha1/ClusterVersion", "old", json!({"spec": spec})));
        }
        let tenant = Tenant::shared_with("old", json!({"clusterVersionName": "old"}));
        crate::assert_contains(&tenant.kubectl(&["get", "--raw=/version"]), OLD_KUBERNETES);
        tenant
    };
    TENANT.get_or_init(create).clone()
}
