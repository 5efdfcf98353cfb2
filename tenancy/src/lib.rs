//! The CRD types, naming rules and metadata keys that all components agree on. No I/O.

mod backup;
mod bootstrap;
mod cluster_version;
pub mod control_plane;
pub mod gate;
mod gateway;
mod issuer;
pub mod keys;
pub mod manifest;
pub mod metering;
pub mod names;
mod owner;
mod pin;
pub mod pod;
pub mod quantity;
mod quota;
pub mod reasons;
mod release;
mod rotation;
mod security_context;
mod sleep;
mod tenant_grant;
mod virtual_cluster;

pub use backup::{Backup, BackupStatus};
pub use bootstrap::{BootstrapKind, BootstrapSource, BootstrapStatus};
pub use cluster_version::*;
pub use gateway::{GATEWAY, GatewayStatus, parse_source_range};
pub use issuer::{OidcIssuer, TokenIssuer, issuer_host, issuer_service};
pub use owner::{Owner, Purpose};
pub use pin::Pin;
pub use quota::Amounts;
pub use release::Release;
pub use rotation::{Rotation, RotationStage, RotationStatus};
pub use security_context::restricted_security_context;
pub use sleep::{Sleep, SleepRequest, SleepStage, SleepStatus};
pub use tenant_grant::*;
pub use virtual_cluster::*;

/// The port on which every node's vn-agent serves the kubelet API to tenants.
pub const VN_AGENT_PORT: u16 = 10550;

/// The `signerName` under which the manager issues vn-agent's serving certificates.
pub const VN_AGENT_SIGNER: &str = "tenancy.x-k8s.io/vn-agent-serving";

/// The Secret of the root namespace, and the key in it, that holds the tenant's admin kubeconfig.
pub const ADMIN_KUBECONFIG: &str = "admin-kubeconfig";

/// The NetworkPolicy that closes each of a tenant's namespaces. The names of those that open it again start with this.
pub const BOUNDARY: &str = "vc-boundary";

/// The value of [`keys::MANAGED_BY`] on everything that the syncer puts into a tenant.
pub const SYNCER: &str = "vc-syncer";

/// The name of the Lease, in the installation's namespace, on which the syncer reports about a tenant.
pub fn syncer_lease(vc_uid: &str) -> String {
    format!("tenant-{vc_uid}")
}
