//! A namespace for one test.

use std::ops::Deref;

use serde_json::json;

use crate::{Cluster, Run, eventually};

/// A [`Cluster`] aimed at a new namespace. It is deleted on drop, unless the test failed.
pub struct Namespace {
    name: String,
    cluster: Cluster,
}

impl Cluster {
    /// Makes a namespace whose name starts with `prefix`, and waits until it can take pods.
    #[track_caller]
    pub fn fresh_namespace(&self, prefix: &str) -> Namespace {
        let manifest =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": format!("{prefix}-")}});
        let name = self
            .command(&["create", "--filename=-", "--output=jsonpath={.metadata.name}"])
            .input(manifest.to_string())
            .succeeds();
        let cluster = self.within(&name);
        eventually("the default ServiceAccount", || cluster.try_get("serviceaccount/default"));
        Namespace { name, cluster }
    }
}

impl Namespace {
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Deref for Namespace {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // The test may have deleted the namespace, or its whole cluster.
            let _ = self.try_kubectl(&["delete", "namespace", &self.name, "--wait=false", "--request-timeout=5s"]);
        }
    }
}
