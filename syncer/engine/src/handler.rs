//! What the engine has to be told about a kind. `C` and `P` are the contexts that a handler is called with.

use futures::future::BoxFuture;
use serde_json::Value;
use syncer_cache::{Change, Entry, Kind, Side};
use syncer_translate::policy::quota::{Amount, Usage};
use syncer_translate::{Key, Refusal};

use crate::outcome::{Next, Outcome};
use crate::queue::Urgency;

/// Selects the copies in the super cluster.
const COPIES: &str = "labelSelector=tenancy.x-k8s.io/vcname";
/// Selects what the syncer has put into a tenant.
pub const MIRRORED: &str = "labelSelector=tenancy.x-k8s.io/mirror";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Down,
    Up,
    /// Not copied as a whole.
    None,
}

pub type Reconcile<C> = for<'a> fn(&'a C, Kind, &'a Key) -> BoxFuture<'a, Outcome>;
pub type CheckEdit<C> = fn(&C, &Value, &Value) -> Result<(), Refusal>;

pub struct Handler<C, P> {
    pub kind: Kind,
    pub flow: Flow,
    /// The query that selects what is watched in each tenant, if anything is.
    pub tenant_filter: Option<&'static str>,
    pub super_filter: Option<&'static str>,
    /// Whether only the syncer's own namespace is watched.
    pub is_in_own_namespace: bool,
    pub reconcile: Reconcile<C>,
    /// For a kind that takes a grant: whether the tenant has it at present. No trouble with it holds up other kinds.
    pub is_granted: Option<fn(&C, Kind) -> bool>,
    /// The job in a tenant that does not, or whose objects of the kind can't be listed.
    pub without_grant: Reconcile<C>,
    /// The changes, of any kind, that concern its objects. An object's own changes always bring its job.
    pub interests: Vec<Interest<C, P>>,
    pub urgency: Urgency,
    /// Whether this change of an object goes before the kind's usual work, as deletions do.
    pub is_urgent: fn(&Change) -> bool,
    /// What the operator's policy says to a tenant's object. The webhook asks this too.
    pub check: fn(&C, &Value) -> Result<(), Refusal>,
    /// For a kind whose edits the webhook judges by what they change: the same, given the object before and after.
    pub check_edit: Option<CheckEdit<C>>,
    /// What of a tenant's object is accepted, but has no effect. The webhook passes these on.
    pub warnings: fn(&C, &Value) -> Vec<String>,
    /// What a tenant's object counts against the quota, beside its size.
    pub usage: fn(&Value) -> Usage,
    /// The same for a copy that is there already, if that differs.
    pub usage_of_copy: Option<fn(&Value) -> Usage>,
    /// What the number of its objects is limited as, if they don't say so themselves.
    pub counts_as: Option<Amount>,
    /// Whether an object in the copy's place, which does not copy the original, may be taken over.
    pub adopts: fn(&Entry, &Value) -> bool,
    /// Whether the tenant's labels and annotations go down. If not, the copy's are the operator's to set.
    pub copies_metadata: bool,
    /// Whether it has prepared this super namespace. Nothing is copied there until every handler has.
    pub has_prepared: Option<fn(&C, &str) -> bool>,
    /// The jobs that a new tenant needs beside those for its objects, such as what it has to be given.
    pub sources: fn(&C, Kind) -> Vec<Key>,
    /// For a kind that goes up: the UIDs of the tenants that a change concerns, or `None` for all.
    pub audience: fn(&P, &Change) -> Option<Vec<String>>,
}

pub enum Interest<C, P> {
    /// In a tenant's objects of a kind, or in their copies. The key is the tenant's.
    InTenant(Side, Kind, fn(&C, &Key, &Change)),
    /// In all of the super cluster's objects of a kind, whoever's they are.
    InSuperCluster(Kind, fn(&P, &Change)),
}

impl<C, P> Handler<C, P> {
    /// For a kind that is neither watched nor copied, but has jobs.
    pub fn of(kind: Kind, reconcile: Reconcile<C>) -> Self {
        Self {
            kind,
            flow: Flow::None,
            tenant_filter: None,
            super_filter: None,
            is_in_own_namespace: false,
            reconcile,
            is_granted: None,
            without_grant: |_, _, _| Box::pin(async { Ok(Next::Rest) }),
            interests: Vec::new(),
            urgency: Urgency::Bulk,
            is_urgent: |_| false,
            check: |_, _| Ok(()),
            check_edit: None,
            warnings: |_, _| Vec::new(),
            usage: |_| Usage::default(),
            usage_of_copy: None,
            counts_as: None,
            adopts: |_, _| false,
            copies_metadata: true,
            has_prepared: None,
            sources: |_, _| Vec::new(),
            audience: |_, _| None,
        }
    }

    /// For a kind that is only read, in the super cluster.
    pub fn watched(kind: Kind, super_filter: &'static str) -> Self {
        Self { super_filter: Some(super_filter), ..Self::of(kind, |_, _, _| Box::pin(async { Ok(Next::Rest) })) }
    }

    pub fn down(kind: Kind, reconcile: Reconcile<C>) -> Self {
        Self { flow: Flow::Down, tenant_filter: Some(""), super_filter: Some(COPIES), ..Self::of(kind, reconcile) }
    }

    pub fn up(kind: Kind, reconcile: Reconcile<C>) -> Self {
        Self { flow: Flow::Up, tenant_filter: Some(MIRRORED), super_filter: Some(""), ..Self::of(kind, reconcile) }
    }

    pub fn applies_to(&self, tenant: &C) -> bool {
        self.is_granted.is_none_or(|is_granted| is_granted(tenant, self.kind))
    }

    pub fn filter(&self, side: Side) -> Option<&'static str> {
        if side == Side::Super { self.super_filter } else { self.tenant_filter }
    }
}
