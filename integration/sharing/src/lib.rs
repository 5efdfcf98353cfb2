//! Grants and CRDs for one test, which go when it ends.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use syncer_integration::items;
use syncer_integration::manifest::{merged, object};
use vc_harness::{Cluster, Run, Tenant, eventually, eventually_eq, lab};

pub const CRD: &str = "apiextensions.k8s.io/v1/CustomResourceDefinition";

pub fn host() -> Cluster {
    Cluster::super_cluster()
}

/// The path of `traefik` or `python`.
#[track_caller]
pub fn tool(name: &str) -> String {
    Command::new(lab::integration().join("sharing/tool")).arg(name).succeeds()
}

pub fn program(file: &str) -> PathBuf {
    lab::integration().join("sharing/tests/programs").join(file)
}

/// Applies a manifest, again if need be: a new kind takes a moment to be served, and a kubectl to learn of it.
#[track_caller]
pub fn put(cluster: &Cluster, manifest: impl Display) {
    let arguments = ["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-"];
    eventually("a manifest to be accepted", || cluster.command(&arguments).input(manifest.to_string()).attempt());
}

/// Waits until `kubectl apply` would fail with these words.
#[track_caller]
pub fn await_refusal(cluster: &Cluster, manifest: impl Display, words: &str) {
    let arguments =
        ["apply", "--server-side", "--force-conflicts", "--validate=false", "--dry-run=server", "--filename=-"];
    eventually(&format!("a refusal with {words:?}"), || {
        match cluster.command(&arguments).input(manifest.to_string()).attempt() {
            Err(refusal) if refusal.contains(words) => Ok(()),
            other => Err(format!("{other:?}")),
        }
    });
}

pub struct Grant {
    name: String,
}

impl Grant {
    /// `spec` is merged into one that names these tenants.
    #[track_caller]
    pub fn new(name: &str, tenants: &[&str], spec: Value) -> Self {
        let tenants: Vec<String> = tenants.iter().map(|tenant| format!("default/{tenant}")).collect();
        let spec = merged(json!({"tenants": tenants}), spec);
        host().apply(object("tenancy.x-k8s.io/v1alpha1/TenantGrant", name, json!({"spec": spec})));
        Self { name: format!("tenantgrant/{name}") }
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        host().await_condition(&self.name, "Ready");
        self
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        host().get(&self.name)["status"].take()
    }

    /// Waits until the status has these words about this entry, and returns that problem.
    #[track_caller]
    pub fn await_problem(&self, entry: &str, words: &str) -> Value {
        eventually(&format!("{entry} to have a problem with {words:?}"), || {
            let status = self.status();
            let is_it =
                |it: &&Value| it["entry"] == entry && it["message"].as_str().is_some_and(|text| text.contains(words));
            items(&status["problems"]).iter().find(is_it).cloned().ok_or(status.to_string())
        })
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        // The lab may be broken by now.
        let _ = host().try_kubectl(&["delete", &self.name, "--ignore-not-found"]);
    }
}

/// A CRD of the super cluster. It is removed from the tenants `alpha` and `beta` too, which a revocation would not do.
pub struct Crd {
    pub name: String,
}

impl Crd {
    /// A namespaced one that takes any fields, in the version `v1`. `spec` is merged into its spec.
    #[track_caller]
    pub fn new(kind: &str, name: &str, spec: Value) -> Self {
        let manifest = definition(kind, name, spec);
        // An API that is there already is taken as it is.
        if !host().exists(&format!("crd/{name}")) {
            put(&host(), manifest);
        }
        host().await_condition(&format!("crd/{name}"), "Established");
        Self { name: name.to_owned() }
    }

    /// Waits until the tenant has it no longer by a grant.
    #[track_caller]
    pub fn await_release(&self, tenant: &Cluster) {
        let released =
            || tenant.field(&format!("crd/{}", self.name), r".metadata.annotations.tenancy\.x-k8s\.io/released");
        eventually_eq("the CRD to be released", "true", released);
    }
}

impl Drop for Crd {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for cluster in [host(), (*Tenant::shared("alpha")).clone(), (*Tenant::shared("beta")).clone()] {
                cluster.kubectl(&["delete", "crd", &self.name, "--ignore-not-found", "--timeout=180s"]);
            }
        }
    }
}

pub fn definition(kind: &str, name: &str, spec: Value) -> Value {
    let (plural, group) = name.split_once('.').unwrap_or_default();
    let usual = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version("v1", true)]});
    let annotations = json!({"api-approved.kubernetes.io": "unapproved, for a test"});
    object(CRD, name, json!({"metadata": {"annotations": annotations}, "spec": merged(usual, spec)}))
}

pub fn version(name: &str, is_stored: bool) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({"name": name, "served": true, "storage": is_stored, "subresources": {"status": {}}, "schema": schema})
}
