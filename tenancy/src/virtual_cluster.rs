//! The VirtualCluster resource: one tenant.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::Rule;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amounts, Backup, BackupStatus, BootstrapSource, BootstrapStatus, GatewayStatus, OidcIssuer, Pin, Rotation,
    RotationStatus, Sleep, SleepStage, SleepStatus, TokenIssuer, keys,
};

/// The condition that is true while the tenant is usable.
pub const READY: &str = "Ready";
/// The condition that is false while the VirtualCluster or its ClusterVersion needs mending.
pub const ACCEPTED: &str = "Accepted";
/// The condition that is false while an upgrade is under way, has failed or is refused.
pub const UP_TO_DATE: &str = "UpToDate";
/// The condition of etcd's pods.
pub const ETCD_READY: &str = "EtcdReady";
/// The condition of the apiserver's pods.
pub const API_SERVER_READY: &str = "APIServerReady";
/// The condition of the controller-manager's pods.
pub const CONTROLLER_MANAGER_READY: &str = "ControllerManagerReady";
/// The condition of the scheduler's pods, in a tenant that has one.
pub const SCHEDULER_READY: &str = "SchedulerReady";
/// The condition that is true while the syncer serves the tenant.
pub const SYNCER_ATTACHED: &str = "SyncerAttached";
/// The condition that is true while all of `spec.bootstrap` has been applied.
pub const BOOTSTRAPPED: &str = "Bootstrapped";

/// A tenant: a Kubernetes control plane of its own, whose pods run on this cluster.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tenancy.x-k8s.io",
    version = "v1alpha1",
    kind = "VirtualCluster",
    shortname = "vc",
    namespaced,
    status = "VirtualClusterStatus",
    derive = "PartialEq",
    doc = "A tenant: a Kubernetes control plane of its own, whose pods run on this cluster.",
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "ClusterVersion", "type": "string", "jsonPath": ".spec.clusterVersionName"}"#,
    printcolumn = r#"{"name": "Kubernetes", "type": "string", "jsonPath": ".status.kubernetesVersion"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "ClusterNamespace", "type": "string", "jsonPath": ".status.clusterNamespace", "priority": 1}"#,
    validation = domain_is_fixed_once_running(),
    validation = origin_is_fixed(),
    validation = idle_time_is_a_minute_at_least()
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct VirtualClusterSpec {
    /// The ClusterVersion whose templates make the control plane. Naming another upgrades the tenant.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster_version_name: String,
    /// A control plane that runs elsewhere, in place of `clusterVersionName`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<Imported>,
    /// How the apiserver is reached from outside the super cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exposure: Option<Exposure>,
    /// Stops the control plane. The tenant's data stays and its pods keep running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// When the tenant falls asleep, and how deeply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sleep: Option<Sleep>,
    /// Stops all of the control plane but etcd. `kubectl vc restore` sets it while it loads a snapshot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restoring: bool,
    /// Runs the control plane without its controllers. `kubectl vc restore` sets it while it mends claims and Services.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recovering: bool,
    /// OIDC providers whose users may sign in, besides those of the chart's `oidc`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub oidc: Vec<OidcIssuer>,
    /// Replaces the tenant's CA and its key for tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
    /// Takes snapshots on a schedule, into the storage of the chart's `backup`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
    /// Manifests that are applied in the tenant before it is ready, and again when they change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub bootstrap: Vec<BootstrapSource>,
    /// Makes the tenant a cluster of the Argo CD that the chart's `manager.argoCDNamespace` names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not", rename = "argoCD")]
    pub argo_cd: bool,
    /// The tenant's DNS domain. The default is `cluster.local`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_domain: Option<String>,
    /// How many days the control plane's certificates last. The default is 365.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pki_expire_days: Option<i64>,
    /// If given, it must equal the super cluster's Service range, which every tenant shares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_cidr: Option<String>,
    /// Labels and annotations with these prefixes are copied up, from the super cluster to the tenant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transparent_meta_prefixes: Vec<String>,
    /// Labels and annotations with these prefixes are copied in neither direction.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub opaque_meta_prefixes: Vec<String>,
    /// The tenant's cluster DNS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dns: Option<Dns>,
    /// The tenant's share of the syncer's time, beside that of other tenants. The operator's policy caps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<u32>,
    /// Limits on the sum over all of the tenant's namespaces. They can only lower the operator's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota: Option<Amounts>,
}

fn domain_is_fixed_once_running() -> Rule {
    let value = |object| format!("(has({object}.spec.clusterDomain) ? {object}.spec.clusterDomain : '')");
    let not_running = "!has(oldSelf.status) || oldSelf.status.phase in ['Pending', 'Error']";
    Rule::new(format!("{not_running} || {} == {}", value("self"), value("oldSelf")))
        .message("spec.clusterDomain can't be changed once the tenant is running")
}

fn idle_time_is_a_minute_at_least() -> Rule {
    Rule::new(
        "!has(self.spec.sleep) || !has(self.spec.sleep.after) || duration(self.spec.sleep.after) >= duration('1m')",
    )
    .message("spec.sleep.after has to be a time of 1m or more, such as 30m or 12h")
}

fn origin_is_fixed() -> Rule {
    Rule::new("has(self.spec.imported) == has(oldSelf.spec.imported)")
        .message("spec.imported can't be added or removed")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Imported {
    /// A Secret beside the VirtualCluster, which vc-manager may read. `kubeconfig` is an admin's, with inline
    /// credentials; `tls.crt` and `tls.key` are that apiserver's kubelet client certificate and its key.
    pub secret_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Exposure {
    /// The type of the apiserver's Service, or `Gateway`. The default is the ClusterVersion's.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "type")]
    pub service_type: Option<ServiceType>,
    /// The load balancer's port: one of the chart's `manager.loadBalancerPorts`, and by default the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// More DNS names and IP addresses for the apiserver's certificate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub extra_names: Vec<String>,
    /// The ranges, such as `192.0.2.0/24`, from which the gateway lets clients in. The default is all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub allowed_source_ranges: Vec<String>,
    /// Closes the node port or load balancer that a tenant had before it moved to the gateway.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gateway_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ServiceType {
    ClusterIP,
    NodePort,
    LoadBalancer,
    Gateway,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Dns {
    /// Whether CoreDNS is installed in the tenant, as it is by default.
    pub enabled: bool,
}

/// What the manager, and no one else, reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// Health checks take an object without a status for healthy.
#[schemars(extend("default" = {"phase": "Pending", "observedGeneration": -1}))]
#[non_exhaustive]
pub struct VirtualClusterStatus {
    /// The generation of the spec that this is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(default)]
    pub phase: Phase,
    /// The root namespace, which holds the control plane. Its name is the cluster key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_namespace: Option<String>,
    /// Why the tenant is in this phase, in one word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why the tenant is in this phase, in a sentence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The ClusterVersion that the control plane runs, which is not the spec's until an upgrade has succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_version_name: Option<String>,
    /// The version that the tenant's apiserver reports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<String>,
    /// Where the tenant's apiserver is. An imported one has no Service here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_server: Option<ApiServerAddress>,
    /// The SHA-256 hashes of the client certificates by which vn-agent knows this tenant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kubelet_client_certificate_hashes: Vec<Pin>,
    /// The UID of the tenant's `kube-system` when it first ran. Another UID means that its etcd was emptied.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "kubeSystemUID")]
    pub kube_system_uid: Option<String>,
    /// How often the tenant's state has been restored from a snapshot.
    #[serde(default)]
    pub restore_count: u32,
    /// The value that the annotation `tenancy.x-k8s.io/request` had when the manager last looked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_request: Option<String>,
    /// What the tenant uses of its quota.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Amounts>,
    /// What the pods and volumes of its control plane request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane_usage: Option<Amounts>,
    /// How the gateway knows this tenant, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayStatus>,
    /// How far asleep the tenant is. Absent in one that was never to sleep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sleep: Option<SleepStatus>,
    /// The OIDC providers that the apiserver is given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub oidc: Vec<OidcIssuer>,
    /// The issuer of its ServiceAccount tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<TokenIssuer>,
    /// How far the last `spec.rotation` has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<RotationStatus>,
    /// How `spec.backup` fares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupStatus>,
    /// How far `spec.bootstrap` has been applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<BootstrapStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Updating,
    Paused,
    Restoring,
    Error,
    Sleeping,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApiServerAddress {
    /// The Service in the root namespace. It serves port 443 too.
    pub service: String,
    /// That Service's address, which the apiserver's certificate names.
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
}

impl VirtualClusterSpec {
    pub fn domain(&self) -> &str {
        self.cluster_domain.as_deref().filter(|domain| !domain.is_empty()).unwrap_or("cluster.local")
    }

    /// How long the tenant may be idle before it sleeps, as it was written.
    pub fn sleeps_after(&self) -> Option<&str> {
        self.sleep.as_ref()?.after.as_deref()
    }

    pub fn installs_dns(&self) -> bool {
        self.dns.as_ref().is_none_or(|dns| dns.enabled)
    }
}

impl VirtualCluster {
    /// The cluster key, once the manager has claimed the root namespace.
    pub fn cluster_key(&self) -> Option<&str> {
        self.status.as_ref()?.cluster_namespace.as_deref()
    }

    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_)
    }

    pub fn phase(&self) -> Phase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    pub fn sleep_status(&self) -> Option<&SleepStatus> {
        self.status.as_ref()?.sleep.as_ref()
    }

    pub fn sleep_stage(&self) -> SleepStage {
        self.sleep_status().map(|sleep| sleep.stage).unwrap_or_default()
    }

    pub fn gateway(&self) -> Option<&GatewayStatus> {
        self.status.as_ref()?.gateway.as_ref()
    }

    pub fn rotation(&self) -> Option<&RotationStatus> {
        self.status.as_ref()?.rotation.as_ref()
    }

    pub fn backup(&self) -> Option<&BackupStatus> {
        self.status.as_ref()?.backup.as_ref()
    }

    /// `NAMESPACE/NAME`
    pub fn reference(&self) -> String {
        format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any())
    }

    /// Whether its label asks for its ClusterVersion as that is now.
    pub fn asks_for_upgrade(&self) -> bool {
        self.labels().get(keys::READY_FOR_UPGRADE).is_some_and(|value| value == "true")
    }

    /// Whether the tenant has come up once, and so may have data and pods.
    pub fn has_run(&self) -> bool {
        !matches!(self.phase(), Phase::Pending | Phase::Error)
    }

    /// Whether the syncer and the node agents are to serve this tenant.
    pub fn is_served(&self) -> bool {
        self.metadata.deletion_timestamp.is_none() && matches!(self.phase(), Phase::Running | Phase::Updating)
    }
}
