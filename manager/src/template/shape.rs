//! The fields of a template that the manager reads or sets. All others pass through in `rest`, for the super
//! apiserver to judge.

use k8s_openapi::api::core::v1::ServicePort;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatefulSet {
    #[serde(default)]
    pub metadata: ObjectMeta,
    pub spec: StatefulSetSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatefulSetSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_name: Option<String>,
    pub template: PodTemplate,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodTemplate {
    #[serde(default)]
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodSpec {
    pub containers: Vec<Container>,
    #[serde(default)]
    pub volumes: Vec<Value>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub volume_mounts: Vec<Value>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Service {
    #[serde(default)]
    pub metadata: ObjectMeta,
    pub spec: ServiceSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceSpec {
    #[serde(default)]
    pub ports: Vec<ServicePort>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl PodSpec {
    pub fn pull_secrets(&self) -> impl Iterator<Item = &str> {
        let named = self.rest.get("imagePullSecrets").and_then(Value::as_array).into_iter().flatten();
        named.filter_map(|secret| secret["name"].as_str())
    }

    pub fn mounted_secrets(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().flat_map(|volume| {
            let projected = volume["projected"]["sources"].as_array().into_iter().flatten();
            let names = projected.map(|source| &source["secret"]["name"]).chain([&volume["secret"]["secretName"]]);
            names.filter_map(Value::as_str)
        })
    }
}

impl ServiceSpec {
    pub fn port(&self, number: u16) -> Option<&ServicePort> {
        self.ports.iter().find(|port| port.port == i32::from(number))
    }
}
