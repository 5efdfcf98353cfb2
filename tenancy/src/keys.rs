//! Label and annotation keys. Tenants can set none of our own in the super cluster.

/// The domain of our own keys.
pub const DOMAIN: &str = "tenancy.x-k8s.io";

/// Annotation on synced objects, and label on pods: the tenant's cluster key.
pub const CLUSTER: &str = "tenancy.x-k8s.io/cluster";
/// Annotation: the namespace in the tenant.
pub const NAMESPACE: &str = "tenancy.x-k8s.io/namespace";
/// Annotation: the name of the original, on a copy whose own name had to be shorter.
pub const NAME: &str = "tenancy.x-k8s.io/name";
/// Annotation: the UID of the object that this one copies.
pub const UID: &str = "tenancy.x-k8s.io/uid";
/// Annotation: the tenant object's owner references, as JSON.
pub const OWNER_REFERENCES: &str = "tenancy.x-k8s.io/ownerReferences";
/// Annotation, and label on synced objects: the VirtualCluster's name.
pub const VC_NAME: &str = "tenancy.x-k8s.io/vcname";
/// Annotation, and label on synced objects: the VirtualCluster's namespace.
pub const VC_NAMESPACE: &str = "tenancy.x-k8s.io/vcnamespace";
/// Annotation on namespaces: the VirtualCluster's UID.
pub const VC_UID: &str = "tenancy.x-k8s.io/vcuid";
/// Annotation, `true` on the namespace that holds a control plane.
pub const ROOT_NAMESPACE: &str = "tenancy.x-k8s.io/vcrootns";
/// Annotation on pods: the tenant's own containers of every sort, joined by commas. All others stay hidden.
pub const CONTAINERS: &str = "tenancy.x-k8s.io/containers";
/// Annotation on Services: the ClusterIP in the tenant.
pub const CLUSTER_IP: &str = "tenancy.x-k8s.io/clusterIP";
/// Annotation on the headless Service that stands for a tenant's ExternalName Service: that name.
pub const EXTERNAL_NAME: &str = "tenancy.x-k8s.io/external-name";
/// Label, `true` on the nodes that the syncer puts into a tenant.
pub const VIRTUAL_NODE: &str = "tenancy.x-k8s.io/virtualnode";
/// Label, `true` on the StorageClasses and PriorityClasses that tenants get to see.
pub const PUBLIC: &str = "tenancy.x-k8s.io/super.public";
/// Label on the super namespaces that hold a tenant's copies, and on the syncer's Lease for it: the VirtualCluster's UID.
pub const TENANT: &str = "tenancy.x-k8s.io/tenant";
/// Annotation on the syncer's Lease for a tenant: its usage, as [`Amounts`](crate::Amounts) in JSON.
pub const USAGE: &str = "tenancy.x-k8s.io/usage";
/// Annotation on the syncer's Lease for a tenant: why the tenant is not being synced. Absent while it is.
pub const SYNC_ERROR: &str = "tenancy.x-k8s.io/sync-error";
/// Annotation on the syncer's Lease for a tenant: `true` if its policy has the manager run a scheduler for it.
pub const OWN_SCHEDULER: &str = "tenancy.x-k8s.io/own-scheduler";
/// Annotation on the syncer's Lease for a tenant: the quota that holds, as [`Amounts`](crate::Amounts) in JSON.
pub const QUOTA: &str = "tenancy.x-k8s.io/quota";
/// Annotation on the syncer's Lease for a tenant that has grants: a [`GrantReport`](crate::GrantReport) in JSON.
pub const GRANTS: &str = "tenancy.x-k8s.io/grants";
/// Label on the copies of custom resources, with a value for each kind. They lack the other labels of copies, since
/// controllers pass labels on to what they make.
pub const GRANTED: &str = "tenancy.x-k8s.io/granted";
/// Annotation on the copy of a tenant's `kube-system`: the Services shared with it, as NAMESPACE/NAME, joined by commas.
pub const SHARED_SERVICES: &str = "tenancy.x-k8s.io/shared-services";
/// Label, `true` on a tenant's objects that are images of the super cluster's.
pub const MIRROR: &str = "tenancy.x-k8s.io/mirror";
/// Annotation that earlier releases put on namespaces and claims. Nothing reads it.
pub const RESTORE_COUNT: &str = "tenancy.x-k8s.io/restore-count";
/// Label on a VirtualCluster: `true` asks for its ClusterVersion as that is now. The manager then removes the label.
pub const READY_FOR_UPGRADE: &str = "tenancy.x-k8s.io/ready-for-upgrade";
/// Annotation on a VirtualCluster: a new value has the manager look at once, and repeat it in `status.observedRequest`.
pub const REQUEST: &str = "tenancy.x-k8s.io/request";
/// Annotation on a VirtualCluster: a [`SleepRequest`](crate::SleepRequest). The manager acts once on each new value.
pub const SLEEP_REQUEST: &str = "tenancy.x-k8s.io/sleep-request";
/// Annotation, `true` on the namespaces of a tenant that has no network boundary, so that no start gate waits for one.
pub const UNISOLATED: &str = "tenancy.x-k8s.io/unisolated";
/// Label on the Lease of each replica of the syncer.
pub const SYNCER_REPLICA: &str = "tenancy.x-k8s.io/syncer";
/// Label, `true` on a controller-manager's pod that takes no node for dead, so that nobody need renew nodes' Leases.
pub const TRUSTS_NODES: &str = "tenancy.x-k8s.io/trusts-nodes";
/// Label on a control plane's pods: the name of their StatefulSet.
pub const COMPONENT: &str = "tenancy.x-k8s.io/component";
/// Kubernetes' label for the program that made an object.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// Annotation on the Secret of a tenant's key for tokens: the issuers in whose name it has signed, joined by spaces.
pub const ISSUERS: &str = "tenancy.x-k8s.io/issuers";
/// Annotation on PersistentVolumes and on backups' VolumeSnapshotContents: the tenant whose data it is, as NAMESPACE/NAME.
pub const OWNER: &str = "tenancy.x-k8s.io/owner";
/// Annotation beside [`OWNER`]. On a volume: the UID of the copy that was bound to it. On a snapshot: that of the tenant's claim.
pub const CLAIM_UID: &str = "tenancy.x-k8s.io/claim-uid";
/// Label on VolumeSnapshots and their contents: the backup that took them.
pub const BACKUP: &str = "tenancy.x-k8s.io/backup";
/// Annotation on a tenant's claim: the VolumeSnapshot of its super namespace that a restore has made for it.
/// Label on that one: the backup whose data it has.
pub const RESTORED_FROM: &str = "tenancy.x-k8s.io/restored-from";
/// Annotation on that VolumeSnapshot: the claim's name.
pub const FOR_CLAIM: &str = "tenancy.x-k8s.io/for-claim";
