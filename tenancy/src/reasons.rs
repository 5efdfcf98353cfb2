//! The reasons of a VirtualCluster's conditions that programs act on.

/// `Ready`: every pod of a paused control plane has gone.
pub const PAUSED: &str = "Paused";
/// `Ready`: every pod of a sleeping control plane has gone.
pub const SLEEPING: &str = "Sleeping";
/// `Ready`: etcd runs alone, and a snapshot may be loaded.
pub const READY_FOR_RESTORE: &str = "ReadyForRestore";
/// `Ready`: the apiserver is up and synced, and no controller runs.
pub const READY_FOR_RECOVERY: &str = "ReadyForRecovery";
/// `Bootstrapped`: a source can't be read, or a document was not accepted.
pub const BOOTSTRAP_FAILED: &str = "BootstrapFailed";
/// `UpToDate`: the tenant stays as it was.
pub const UPGRADE_REFUSED: &str = "UpgradeRefused";
/// `UpToDate`: a new pod is stuck. The name is the Go original's.
pub const UPGRADE_FAILED: &str = "TenantControlPlaneUpgradeFailed";
/// `SyncerAttached`: no replica of the syncer is alive.
pub const NO_SYNCER: &str = "NoSyncer";
/// `EtcdReady`: etcd is over its quota, and takes no writes.
pub const ETCD_FULL: &str = "EtcdFull";
/// `EtcdReady` and `SyncerAttached`: etcd no longer holds the cluster that it held.
pub const STATE_LOST: &str = "StateLost";
