//! The reasons of a VirtualCluster's conditions that programs act on.

/// `Ready`: every pod of a paused control plane has gone.
pub const PAUSED: &str = "Paused";
/// `Ready`: etcd runs alone, and a snapshot may be loaded.
pub const READY_FOR_RESTORE: &str = "ReadyForRestore";
/// `UpToDate`: the tenant stays as it was.
pub const UPGRADE_REFUSED: &str = "UpgradeRefused";
/// `UpToDate`: a new pod is stuck. The name is the Go original's.
pub const UPGRADE_FAILED: &str = "TenantControlPlaneUpgradeFailed";
