//! The objects that the manager, the syncer and the EndpointSlice controller would make.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use vc_tenancy::keys;

use crate::{Node, Site, backend};

/// A VirtualCluster with one namespace, which it calls `shop`.
pub struct Tenant {
    pub name: String,
    /// The super namespace.
    pub namespace: String,
    uid: Value,
}

pub fn endpoint(backend: SocketAddr, mut fields: Value) -> Value {
    fields["addresses"] = json!([backend.ip()]);
    fields
}

/// Ready IPv4 endpoints, by their backends' numbers.
pub fn endpoints(numbers: impl IntoIterator<Item = u16>) -> Value {
    numbers.into_iter().map(|number| endpoint(backend(number), json!({}))).collect()
}

impl Tenant {
    pub fn create() -> Self {
        let name = format!("tenant-{}", Site::get().number());
        let vc = json!({
            "apiVersion": "tenancy.x-k8s.io/v1alpha1", "kind": "VirtualCluster",
            "metadata": {"name": name}, "spec": {"clusterVersionName": "none"},
        });
        let uid = Site::get().request("POST", VIRTUAL_CLUSTERS, vc)["metadata"]["uid"].take();
        let tenant = Self { namespace: format!("{name}-shop"), name, uid };
        tenant.create_namespace(json!({"cluster": tenant.name, "namespace": "shop", "uid": "1"}));
        tenant
    }

    /// A namespace of no tenant.
    pub fn nobody() -> Self {
        let namespace = format!("plain-{}", Site::get().number());
        Site::get().request("POST", "/api/v1/namespaces", json!({"metadata": {"name": namespace}}));
        Self { name: String::new(), namespace, uid: Value::Null }
    }

    /// Makes the root namespace, whose Service `apiserver` is to be the tenant's apiserver.
    pub fn root(&self) -> Self {
        let root = Self { name: self.name.clone(), namespace: self.name.clone(), uid: self.uid.clone() };
        root.create_namespace(json!({"vcrootns": "true"}));
        let address = json!({"service": "apiserver", "clusterIP": ""});
        let status = json!({"status": {"phase": "Running", "clusterNamespace": root.namespace, "apiServer": address}});
        Site::get().request("PATCH", &format!("{VIRTUAL_CLUSTERS}/{}/status", self.name), status);
        root
    }

    /// The same tenant, with another of its namespaces.
    pub fn with_namespace(&self, name: &str) -> Self {
        let other = Self { name: self.name.clone(), namespace: format!("{}-{name}", self.name), uid: self.uid.clone() };
        other.create_namespace(json!({"cluster": self.name, "namespace": name, "uid": name}));
        other
    }

    /// Gates then wait for no policy.
    pub fn waive_boundary(&self) {
        self.patch_namespace(json!({"annotations": {keys::UNISOLATED: "true"}}));
    }

    /// A label whose value is null is removed. Returns all labels.
    pub fn relabel(&self, labels: Value) -> Value {
        self.patch_namespace(json!({ "labels": labels }))["metadata"]["labels"].take()
    }

    /// Creates or replaces a NetworkPolicy. Returns its spec, with the apiserver's defaults.
    pub fn policy(&self, name: &str, spec: Value) -> Value {
        let metadata = json!({ "name": name });
        let policy =
            json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec});
        Site::get().request("APPLY", &format!("{}/{name}", policies_path(&self.namespace)), policy)["spec"].take()
    }

    pub fn delete_policies(&self) {
        Site::get().request("DELETE", &policies_path(&self.namespace), json!({}));
    }

    /// The messages of the events with this reason about a pod.
    pub fn events(&self, pod: &str, reason: &str) -> Vec<String> {
        let query = format!("fieldSelector=involvedObject.name={pod},reason={reason}");
        let list =
            Site::get().request("GET", &format!("/api/v1/namespaces/{}/events?{query}", self.namespace), json!({}));
        list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["message"].as_str().map(String::from))
            .collect()
    }

    /// Returns its UID.
    pub fn pod(&self, name: &str, node: &Node, class: &str) -> String {
        let spec =
            json!({"nodeName": node.name, "runtimeClassName": class, "containers": [{"name": "c", "image": "i"}]});
        let path = format!("/api/v1/namespaces/{}/pods", self.namespace);
        let pod = Site::get().request("POST", &path, json!({"metadata": {"name": name}, "spec": spec}));
        pod["metadata"]["uid"].as_str().expect("a UID").to_owned()
    }

    /// Port 80 over TCP and UDP, unless `spec` has ports.
    pub fn service(&self, name: &str, spec: Value, endpoints: Value) -> Service {
        self.services([(name.to_owned(), spec, endpoints)]).remove(0)
    }

    pub fn services(&self, all: impl IntoIterator<Item = (String, Value, Value)>) -> Vec<Service> {
        let (mut services, mut slices) = (Vec::new(), Vec::new());
        for (name, mut spec, endpoints) in all {
            if spec["ports"].is_null() {
                spec["ports"] = json!([{"name": "tcp", "port": 80}, {"name": "udp", "port": 80, "protocol": "UDP"}]);
            }
            slices.push((slices_path(&self.namespace), slice(&name, &name, &spec["ports"], endpoints)));
            let path = format!("/api/v1/namespaces/{}/services", self.namespace);
            services.push((path, json!({"metadata": {"name": name}, "spec": spec})));
        }
        Site::get().requests("POST", slices);
        Site::get().requests("POST", services).into_iter().map(Service::from).collect()
    }

    fn patch_namespace(&self, metadata: Value) -> Value {
        Site::get().request("PATCH", &format!("/api/v1/namespaces/{}", self.namespace), json!({ "metadata": metadata }))
    }

    fn create_namespace(&self, mut short: Value) {
        (short["vcuid"], short["vcname"], short["vcnamespace"]) =
            (self.uid.clone(), json!(self.name), json!("default"));
        let pairs = short.as_object().into_iter().flatten();
        let annotations: Value = pairs.map(|(key, value)| (format!("tenancy.x-k8s.io/{key}"), value.clone())).collect();
        let metadata = json!({"name": self.namespace, "annotations": annotations});
        Site::get().request("POST", "/api/v1/namespaces", json!({ "metadata": metadata }));
    }
}

const VIRTUAL_CLUSTERS: &str = "/apis/tenancy.x-k8s.io/v1alpha1/namespaces/default/virtualclusters";

pub struct Service {
    pub addresses: Vec<IpAddr>,
    namespace: String,
    name: String,
    ports: Value,
}

impl From<Value> for Service {
    fn from(mut object: Value) -> Self {
        let text = |value: &Value| value.as_str().expect("a string").to_owned();
        let ips = object["spec"]["clusterIPs"].as_array().into_iter().flatten();
        Self {
            addresses: ips.filter_map(|ip| text(ip).parse().ok()).collect(),
            namespace: text(&object["metadata"]["namespace"]),
            name: text(&object["metadata"]["name"]),
            ports: object["spec"]["ports"].take(),
        }
    }
}

impl Service {
    pub fn port(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.addresses[0], port)
    }

    pub fn set_endpoints(&self, endpoints: Value) {
        let path = format!("{}/{}", slices_path(&self.namespace), self.name);
        Site::get().request("PATCH", &path, json!({ "endpoints": endpoints }));
    }

    pub fn add_slice(&self, endpoints: Value) {
        let name = format!("{}-{}", self.name, Site::get().number());
        Site::get().request("POST", &slices_path(&self.namespace), slice(&name, &self.name, &self.ports, endpoints));
    }

    pub fn set_spec(&self, spec: Value) {
        Site::get().request("PATCH", &self.path(), json!({ "spec": spec }));
    }

    pub fn annotate(&self, key: &str, value: &str) {
        Site::get().request("PATCH", &self.path(), json!({"metadata": {"annotations": {key: value}}}));
    }

    pub fn set_ingress(&self, ingress: Value) {
        Site::get().request(
            "PATCH",
            &(self.path() + "/status"),
            json!({"status": {"loadBalancer": {"ingress": ingress}}}),
        );
    }

    pub fn delete(&self) {
        Site::get().request("DELETE", &self.path(), json!({}));
    }

    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/services/{}", self.namespace, self.name)
    }
}

pub fn policies_path(namespace: &str) -> String {
    format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies")
}

fn slices_path(namespace: &str) -> String {
    format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices")
}

/// A port's target is 8081 if its `targetPort` is the name `other`, and otherwise 8080.
fn slice(name: &str, service: &str, ports: &Value, endpoints: Value) -> Value {
    let ports = ports.as_array().into_iter().flatten().rev().map(|port| {
        let target = if port["targetPort"] == "other" { 8081 } else { 8080 };
        json!({"name": port["name"], "protocol": port["protocol"], "port": target})
    });
    let is_ipv6 = endpoints[0]["addresses"][0].as_str().is_some_and(|address| address.contains(':'));
    json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
        "addressType": if is_ipv6 { "IPv6" } else { "IPv4" }, "ports": ports.collect::<Value>(), "endpoints": endpoints,
    })
}
