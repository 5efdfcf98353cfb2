//! A super cluster with tenants, as the chart and the manager would have left it.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use http::{Method, Response, Uri};
use serde_json::{Value, json};
use vc_tenancy::{ADMIN_KUBECONFIG, Owner, Purpose, SYNCER, names};

use crate::rest::{Body, Unreachable};
use crate::server::{ApiServer, lock};

pub const SYSTEM_NAMESPACE: &str = "vc-system";
const API_SERVER_ADDRESS: &str = "10.96.0.7";

/// Each apiserver is under `URL/NAME`, and the super cluster's name is `super`.
pub struct World {
    pub host: Arc<ApiServer>,
    url: String,
    tenants: Mutex<HashMap<String, Arc<ApiServer>>>,
}

#[derive(Clone)]
pub struct Tenant {
    pub name: String,
    pub uid: String,
    pub root_namespace: String,
    server: Arc<ApiServer>,
}

impl World {
    pub fn new(url: &str) -> Arc<Self> {
        let host = Arc::<ApiServer>::default();
        host.insert("namespaces", json!({"metadata": {"name": SYSTEM_NAMESPACE}}));
        let service =
            json!({"metadata": {"namespace": SYSTEM_NAMESPACE, "name": SYNCER}, "spec": {"clusterIP": "10.96.0.2"}});
        host.insert("services", service);
        Arc::new(Self { host, url: url.to_owned(), tenants: Mutex::default() })
    }

    pub fn kubeconfig(&self, name: &str) -> String {
        let cluster = json!({"server": format!("{}/{name}", self.url), "insecure-skip-tls-verify": true});
        let config = json!({
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "t"}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        });
        config.to_string()
    }

    /// One without DNS, whose control plane trusts its nodes.
    pub fn add_tenant(&self, name: &str) -> Tenant {
        let server = Arc::<ApiServer>::default();
        lock(&self.tenants).insert(name.to_owned(), server.clone());
        let spec = json!({"clusterVersionName": "default", "dns": {"enabled": false}});
        let metadata = json!({"namespace": "default", "name": name});
        let object = json!({"apiVersion": "tenancy.x-k8s.io/v1alpha1", "kind": "VirtualCluster", "metadata": metadata, "spec": spec});
        let uid =
            self.host.create("virtualclusters", object)["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        let tenant =
            Tenant { name: name.to_owned(), root_namespace: names::cluster_key("default", name, &uid), uid, server };

        let [kube_system, ..] =
            ["kube-system", "default", "kube-public", "kube-node-lease"].map(|it| tenant.add_namespace(it));
        let metadata = json!({"namespace": "default", "name": "kubernetes"});
        tenant.insert("services", json!({"metadata": metadata, "spec": {"clusterIP": API_SERVER_ADDRESS}}));
        let (root, vc_uid) = (&tenant.root_namespace, tenant.uid.clone());
        let owner = Owner { vc_uid, vc_namespace: "default".into(), vc_name: name.into(), purpose: Purpose::Root };
        self.host.insert("namespaces", json!({"metadata": {"name": root, "annotations": owner.annotations()}}));
        let metadata = json!({"namespace": root, "name": ADMIN_KUBECONFIG});
        self.host
            .insert("secrets", json!({"metadata": metadata, "stringData": {ADMIN_KUBECONFIG: self.kubeconfig(name)}}));
        self.host.edit("virtualclusters", "default", name, |cluster| {
            cluster["status"] = json!({
                "phase": "Running",
                "clusterNamespace": root,
                "apiServer": {"service": "apiserver-svc", "clusterIP": API_SERVER_ADDRESS},
                "kubeSystemUID": kube_system["metadata"]["uid"],
            });
        });
        tenant
    }

    pub async fn answer(&self, method: &Method, uri: &str, body: &[u8]) -> Result<Response<Body>, Unreachable> {
        let (name, _) = uri.trim_start_matches('/').split_once('/').ok_or(Unreachable)?;
        let server = if name == "super" { Some(self.host.clone()) } else { lock(&self.tenants).get(name).cloned() };
        let uri: Uri = uri.trim_start_matches('/')[name.len()..].parse().map_err(|_| Unreachable)?;
        server.ok_or(Unreachable)?.answer(method, &uri, body).await
    }
}

impl Tenant {
    /// With what a controller-manager puts into each.
    pub fn add_namespace(&self, name: &str) -> Value {
        let namespace = self.create("namespaces", json!({"metadata": {"name": name}}));
        self.insert("serviceaccounts", json!({"metadata": {"namespace": name, "name": "default"}}));
        let metadata = json!({"namespace": name, "name": "kube-root-ca.crt"});
        self.insert("configmaps", json!({"metadata": metadata, "data": {"ca.crt": "c".repeat(600)}}));
        namespace
    }

    pub fn super_namespace(&self, namespace: &str) -> String {
        names::super_namespace(&self.root_namespace, namespace)
    }
}

impl Deref for Tenant {
    type Target = ApiServer;

    fn deref(&self) -> &ApiServer {
        &self.server
    }
}

/// A Deployment's pod in `default`, as an apiserver has completed it. Its token lasts this long.
pub fn pod(name: &str, token_seconds: u32) -> Value {
    let namespace = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": token_seconds, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace["fieldRef"]}]}},
    ]);
    let tolerations = ["not-ready", "unreachable"].map(|it| {
        json!({"key": format!("node.kubernetes.io/{it}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
    });
    let mount = json!({"name": "kube-api-access", "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    json!({
        "metadata": {"namespace": "default", "name": name, "labels": {"app": "web", "pod-template-hash": "7d4b9c6f58"}},
        "spec": {
            "containers": [{
                "name": "web",
                "image": "example.com/web:1.0",
                "imagePullPolicy": "IfNotPresent",
                "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
                "env": [{"name": "MODE", "value": "production"}, {"name": "NAMESPACE", "valueFrom": namespace}],
                "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
                "terminationMessagePath": "/dev/termination-log",
                "terminationMessagePolicy": "File",
                "volumeMounts": [mount],
            }],
            "dnsPolicy": "ClusterFirst",
            "enableServiceLinks": true,
            "restartPolicy": "Always",
            "schedulerName": "default-scheduler",
            "securityContext": {},
            "serviceAccountName": "default",
            "terminationGracePeriodSeconds": 30,
            "tolerations": tolerations,
            "volumes": [{"name": "kube-api-access", "projected": {"defaultMode": 420, "sources": sources}}],
        },
    })
}

/// A namespaced kind of `example.com/v1` that takes any fields.
pub fn crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

pub fn grant(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "tenancy.x-k8s.io/v1alpha1", "kind": "TenantGrant", "metadata": {"name": name, "generation": 1}, "spec": spec})
}
