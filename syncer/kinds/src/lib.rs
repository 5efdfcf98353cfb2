//! One small translator for each kind. A new kind is a file with a [`Handler`], and a line in [`Kind`].

mod claim;
mod classes;
mod config;
mod disruption;
pub mod endpoints;
pub mod event;
mod ingress;
mod namespace;
pub mod network;
pub mod node;
mod notes;
pub mod pod;
pub mod service;
mod service_account;
mod tokens;
mod volume;

use std::borrow::Cow;

use futures::future::BoxFuture;
use serde_json::Value;

pub use self::notes::Notes;
use crate::api::{Fields, Key, Resource};
use crate::cache::{Change, Entry, Keep, Side, Tag};
use crate::engine::{MIRRORED, Next, Outcome};
use crate::policy::Refusal;
use crate::policy::quota::Usage;
use crate::tenant::Tenant;

/// Selects the copies in the super cluster.
const COPIES: &str = "labelSelector=tenancy.x-k8s.io/vcname";
/// Goes before a tenant's name that the syncer or Kubernetes needs for itself in a super namespace.
const ESCAPE: &str = "tenant-";

macro_rules! kinds {
    ($($kind:ident => $handler:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind,)* }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$kind,)*];

            pub fn handler(self) -> &'static Handler {
                match self { $(Kind::$kind => &$handler,)* }
            }
        }
    };
}

// In the order in which a new tenant's objects are worked on: what others need comes first.
kinds! {
    Namespace => namespace::HANDLER,
    StorageClass => classes::STORAGE,
    PriorityClass => classes::PRIORITY,
    RuntimeClass => classes::RUNTIME,
    IngressClass => classes::INGRESS,
    Node => node::HANDLER,
    ServiceAccount => service_account::HANDLER,
    ConfigMap => config::CONFIG_MAP,
    Secret => config::SECRET,
    NetworkPolicy => network::HANDLER,
    Service => service::HANDLER,
    EndpointSlice => endpoints::HANDLER,
    Ingress => ingress::HANDLER,
    Claim => claim::HANDLER,
    Volume => volume::HANDLER,
    Pod => pod::HANDLER,
    Tokens => tokens::HANDLER,
    DisruptionBudget => disruption::HANDLER,
    Event => event::HANDLER,
    OtherPod => network::OTHER_PODS,
    VirtualCluster => VIRTUAL_CLUSTER,
    Kubeconfig => KUBECONFIG,
    Lease => LEASE,
}

static VIRTUAL_CLUSTER: Handler =
    Handler::watched(Resource::new("tenancy.x-k8s.io/v1alpha1", "VirtualCluster", "virtualclusters"), "");
static KUBECONFIG: Handler = Handler {
    keep: Keep::DigestOf(&["data"]),
    ..Handler::watched(config::SECRETS, "fieldSelector=metadata.name%3Dadmin-kubeconfig")
};
static LEASE: Handler = Handler::watched(
    Resource::new("coordination.k8s.io/v1", "Lease", "leases"),
    "labelSelector=tenancy.x-k8s.io/tenant",
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Down,
    Up,
    /// Not copied as a whole.
    None,
}

type Reconcile = for<'a> fn(&'a Tenant, &'a Key) -> BoxFuture<'a, Outcome>;

pub struct Handler {
    pub resource: Resource,
    pub flow: Flow,
    /// The query that selects what is watched in each tenant, if anything is.
    pub tenant_filter: Option<&'static str>,
    pub super_filter: Option<&'static str>,
    pub keep: Keep,
    /// Names that start like this are taken in a super namespace.
    pub reserved: Option<&'static str>,
    /// The tags of an object in the given namespace.
    pub tags: fn(Side, &str, &Fields<'_>) -> Vec<Tag>,
    pub reconcile: Reconcile,
    /// Queues the other objects that a change of this one concerns.
    pub wake: fn(&Tenant, &Key, &Change),
    /// What the operator's policy says to a tenant's object. The webhook asks this too.
    pub check: fn(&Tenant, &Value) -> Result<(), Refusal>,
    /// What a tenant's object counts against the quota, beside its size.
    pub usage: fn(&Value) -> Usage,
    /// Whether an object in the copy's place, which copies nothing, may be taken over.
    pub adopts: fn(&Entry, &Value) -> bool,
    /// For a kind that goes up: the objects that a tenant may have to be given.
    pub sources: fn(&Tenant) -> Vec<Key>,
}

impl Handler {
    const fn watched(resource: Resource, super_filter: &'static str) -> Self {
        Self {
            resource,
            flow: Flow::None,
            tenant_filter: None,
            super_filter: Some(super_filter),
            keep: Keep::Whole,
            reserved: None,
            tags: |_, _, _| Vec::new(),
            reconcile: |_, _| Box::pin(async { Ok(Next::Rest) }),
            wake: |_, _, _| {},
            check: |_, _| Ok(()),
            usage: |_| Usage::default(),
            adopts: |_, _| false,
            sources: |_| Vec::new(),
        }
    }

    const fn down(resource: Resource, reconcile: Reconcile) -> Self {
        Self { flow: Flow::Down, tenant_filter: Some(""), reconcile, ..Self::watched(resource, COPIES) }
    }

    const fn up(resource: Resource, reconcile: Reconcile) -> Self {
        Self { flow: Flow::Up, tenant_filter: Some(MIRRORED), reconcile, ..Self::watched(resource, "") }
    }
}

impl Kind {
    pub fn resource(self) -> &'static Resource {
        &self.handler().resource
    }

    /// The kind that goes down under this name in the API.
    pub fn going_down(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.handler().flow == Flow::Down && kind.resource().kind == name)
    }

    pub fn usage(self, original: &Entry, object: &Value) -> Usage {
        (self.handler().usage)(object).with_bytes(original.size)
    }

    /// The name of a copy. It is the original's, unless that is reserved or looks like an escaped one.
    pub fn copy_name(self, name: &str) -> Cow<'_, str> {
        if self.needs_escape(name) { format!("{ESCAPE}{name}").into() } else { name.into() }
    }

    /// The inverse of [`Kind::copy_name`]; `None` for a reserved name.
    pub fn original_name(self, name: &str) -> Option<&str> {
        if self.needs_escape(name) { name.strip_prefix(ESCAPE) } else { Some(name) }
    }

    fn needs_escape(self, name: &str) -> bool {
        self.handler().reserved.is_some_and(|reserved| name.trim_start_matches(ESCAPE).starts_with(reserved))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_root_ca_makes_way_for_the_super_clusters() {
        assert_eq!(Kind::ConfigMap.copy_name("kube-root-ca.crt"), "tenant-kube-root-ca.crt");
        assert_eq!(Kind::ConfigMap.copy_name("tenant-settings"), "tenant-settings");
        assert_eq!(Kind::ConfigMap.original_name("kube-root-ca.crt"), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn copy_names_are_never_reserved_and_lead_back(name in "(tenant-){0,3}(vc-tokens-)?[a-z]{1,3}") {
            let copy = Kind::Secret.copy_name(&name);
            prop_assert!(!copy.starts_with("vc-tokens-"));
            prop_assert_eq!(Kind::Secret.original_name(&copy), Some(name.as_str()));
        }
    }
}
