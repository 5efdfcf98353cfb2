//! Tenants, made as users make them.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Cluster, Run, eventually, lab};

/// A [`Cluster`] aimed at a tenant, whose VirtualCluster is in the super cluster's `default` namespace.
#[derive(Clone, Debug)]
pub struct Tenant {
    name: String,
    cluster: Cluster,
}

impl Tenant {
    /// The tenant of this name, created by whichever thread or test binary asks first.
    /// `alpha` and `beta` are everyone's: use a fresh namespace there, and take another name to disturb a tenant.
    #[track_caller]
    pub fn shared(name: &str) -> Self {
        Self::shared_with(name, json!({"clusterVersionName": "default"}))
    }

    /// [`Self::shared`], with this spec if it has to be created.
    #[track_caller]
    pub fn shared_with(name: &str, spec: Value) -> Self {
        let _lock = lock(name);
        let tenant = Self { name: name.to_owned(), cluster: Cluster::from_kubeconfig(file(name, "kubeconfig")) };
        let host = Cluster::super_cluster();
        let object = format!("virtualcluster/{name}");
        // The UID is written last, so it vouches for a finished creation of this very tenant.
        let uid = host.field(&object, ".metadata.uid");
        if uid.is_empty() || !fs::read_to_string(file(name, "uid")).is_ok_and(|finished| finished == uid) {
            host.kubectl(&["delete", &object, "--ignore-not-found", "--timeout=180s"]);
            let manifest = json!({"apiVersion": "tenancy.x-k8s.io/v1alpha1", "kind": "VirtualCluster",
                "metadata": {"name": name}, "spec": spec});
            host.command(&["vc", "create", "-f", "-", "-o"])
                .arg(tenant.kubeconfig())
                .input(manifest.to_string())
                .succeeds();
            fs::write(file(name, "uid"), host.field(&object, ".metadata.uid")).expect("the lab's folder is writable");
        }
        tenant
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[track_caller]
    pub fn virtual_cluster(&self) -> Value {
        Cluster::super_cluster().get(&self.object())
    }

    /// The super namespace that holds the control plane.
    #[track_caller]
    pub fn root_namespace(&self) -> String {
        Cluster::super_cluster().field(&self.object(), ".status.clusterNamespace")
    }

    /// Waits for the super namespace whose annotations say that it holds this namespace of the tenant.
    #[track_caller]
    pub fn super_namespace(&self, namespace: &str) -> String {
        let host = Cluster::super_cluster();
        let uid = host.field(&self.object(), ".metadata.uid");
        eventually(&format!("the super namespace of {namespace}"), || {
            let list = host.try_get("namespaces")?;
            let found = list["items"].as_array().into_iter().flatten().map(|item| &item["metadata"]).find(|metadata| {
                let annotations = &metadata["annotations"];
                annotations["tenancy.x-k8s.io/vcuid"] == uid && annotations["tenancy.x-k8s.io/namespace"] == namespace
            });
            found.and_then(|metadata| metadata["name"].as_str()).map(str::to_owned).ok_or("there is none".to_owned())
        })
    }

    /// Deletes the VirtualCluster and waits until it is gone.
    #[track_caller]
    pub fn delete(self) {
        let _lock = lock(&self.name);
        Cluster::super_cluster().kubectl(&["delete", &self.object(), "--ignore-not-found", "--timeout=180s"]);
    }

    fn object(&self) -> String {
        format!("virtualcluster/{}", self.name)
    }
}

impl Deref for Tenant {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

fn file(tenant: &str, extension: &str) -> PathBuf {
    lab::folder().join(format!("tenant-{tenant}.{extension}"))
}

fn lock(tenant: &str) -> File {
    let lock = File::create(file(tenant, "lock")).expect("the lab's folder is writable");
    lock.lock().expect("the lab's folder takes locks");
    lock
}
