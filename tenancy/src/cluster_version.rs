//! The ClusterVersion resource: the templates of a control plane.

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The workloads that make a tenant's control plane.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tenancy.x-k8s.io",
    version = "v1alpha1",
    kind = "ClusterVersion",
    shortname = "cv",
    derive = "PartialEq",
    doc = "The templates from which tenants' control planes are made."
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterVersionSpec {
    /// Required, with a Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd: Option<Bundle>,
    /// Required, with a Service that has port 6443.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_server: Option<Bundle>,
    /// Optional.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller_manager: Option<Bundle>,
    /// Optional. It runs only for a tenant whose policy has `ownScheduler`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduler: Option<Bundle>,
}

impl ClusterVersionSpec {
    /// These templates as a tenant gets them that runs `current`: with the volumes that its etcd has. An etcd without
    /// any would lose its data in a restart, and stays whole.
    #[must_use]
    pub fn keeping_etcds_data_of(mut self, current: &Self) -> Self {
        let statefulset = current.etcd.as_ref().and_then(|etcd| etcd.statefulset.as_ref());
        let claims = statefulset.and_then(|statefulset| statefulset.pointer("/spec/volumeClaimTemplates"));
        match claims.filter(|claims| claims.get(0).is_some()) {
            None => self.etcd.clone_from(&current.etcd),
            Some(claims) => {
                let spec = self.etcd.as_mut().and_then(|etcd| etcd.statefulset.as_mut()?.get_mut("spec"));
                if let Some(Value::Object(spec)) = spec {
                    spec.insert("volumeClaimTemplates".into(), claims.clone());
                }
            }
        }
        self
    }
}

/// One component of a control plane. The templates stay JSON, so that no field is lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Bundle {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub metadata: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub statefulset: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub service: Option<Value>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
