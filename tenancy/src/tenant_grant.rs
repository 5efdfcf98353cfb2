//! The TenantGrant resource: what the operator shares with some tenants.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::keys;

/// The ClusterRole in which the manager gives the syncer the resources that grants name.
pub const GRANTS_ROLE: &str = "vc-syncer-grants";

/// Kubernetes' own groups, without `.k8s.io`. The chart's admission policy for [`GRANTS_ROLE`] has the same list.
const BUILT_IN_GROUPS: &str = "admissionregistration apiextensions apiregistration authentication authorization \
    certificates coordination discovery events flowcontrol.apiserver internal.apiserver networking node \
    rbac.authorization resource scheduling storage storagemigration";

/// Keeps a tenant's custom resource until its copy has gone, and so until the super cluster's controller has cleaned up.
pub const COPY_FINALIZER: &str = "tenancy.x-k8s.io/copy";

/// What some tenants get beyond the chart's policy. Grants apply in the order of their names.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tenancy.x-k8s.io",
    version = "v1alpha1",
    kind = "TenantGrant",
    status = "TenantGrantStatus",
    derive = "PartialEq",
    doc = "What some tenants get beyond the chart's policy. Grants apply in the order of their names.",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TenantGrantSpec {
    /// VirtualClusters, as NAMESPACE/NAME. Either part may be `*`.
    #[schemars(length(max = 1000), inner(pattern(r"^(\*|[a-z0-9-]+)/(\*|[a-z0-9.-]+)$")))]
    pub tenants: Vec<String>,
    /// A merge patch of the policy, as in the chart's `syncer.tenants`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub policy: Map<String, Value>,
    /// Custom resources that tenants write, and a controller of the super cluster acts on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub down: Vec<GrantedResource>,
    /// Objects of the super cluster of which tenants get a copy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub up: Vec<SharedObject>,
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GrantedResource {
    /// The name of a namespaced CustomResourceDefinition, such as `certificates.cert-manager.io`.
    #[schemars(length(max = 253))]
    pub crd: String,
    /// The fields that name an object in the same namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub references: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Reference {
    /// Such as `.spec.secretName` or `.spec.volumes[*].secret.name`, in the CRD's storage version.
    #[schemars(length(max = 500))]
    pub path: String,
    pub kind: ReferenceKind,
    /// `Down`, the default, for an object that the tenant makes; `Up` for one that the controller makes.
    #[serde(default)]
    pub flow: ReferenceFlow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ReferenceKind {
    Secret,
    ConfigMap,
    Service,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ReferenceFlow {
    #[default]
    Down,
    Up,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SharedObject {
    pub kind: SharedKind,
    /// NAMESPACE/NAME in the super cluster, or the name of a class.
    #[schemars(length(max = 320))]
    pub from: String,
    /// NAMESPACE/NAME in the tenant, where the namespace may be `*`. The default is `from`. A class keeps its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 320))]
    pub to: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum SharedKind {
    Secret,
    ConfigMap,
    Service,
    Gateway,
    VolumeSnapshotClass,
    DeviceClass,
}

/// What the syncer reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TenantGrantStatus {
    #[serde(default)]
    pub observed_generation: i64,
    /// The tenants that the grant matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<String>,
    /// The entries that can't work. The rest of the grant applies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<GrantProblem>,
    /// `Ready` is true once all of the grant works in every running tenant that it matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GrantProblem {
    /// Such as `down[0]` or `policy.nodePorts`.
    pub entry: String,
    pub message: String,
    /// The first tenants in which it can't work. None if the cause is in the grant or the super cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<String>,
}

/// How one tenant's grants fare. The syncer keeps it in the annotation [`keys::GRANTS`] of its Lease for the tenant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GrantReport {
    /// By name.
    pub grants: BTreeMap<String, GrantOutcome>,
    /// The merge patches that they have made to the chart's policy, in order.
    pub policy: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GrantOutcome {
    /// The [`TenantGrant::revision`] that this is about.
    pub revision: String,
    /// Why entries can't work, by entry.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub problems: BTreeMap<String, String>,
    /// The entries that are under way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<String>,
}

impl TenantGrant {
    pub fn matches(&self, namespace: &str, name: &str) -> bool {
        let fits = |pattern: &str, part: &str| pattern == "*" || pattern == part;
        let mut patterns = self.spec.tenants.iter().filter_map(|pattern| pattern.split_once('/'));
        patterns.any(|(first, second)| fits(first, namespace) && fits(second, name))
    }

    /// Differs between two specs of a grant, and between two grants of one name.
    pub fn revision(&self) -> String {
        format!("{}/{}", self.metadata.uid.as_deref().unwrap_or_default(), self.metadata.generation.unwrap_or_default())
    }
}

impl GrantedResource {
    /// The resource and its API group. `None` for a name that no CRD can have, and in Kubernetes' groups and our own.
    pub fn resource(&self) -> Option<(&str, &str)> {
        let is_built_in =
            |group: &str| BUILT_IN_GROUPS.split(' ').any(|name| group.strip_suffix(".k8s.io") == Some(name));
        let is_grantable = |group: &str| group.contains('.') && group != keys::DOMAIN && !is_built_in(group);
        self.crd.split_once('.').filter(|(_, group)| crate::names::is_dns_subdomain(&self.crd) && is_grantable(group))
    }
}
