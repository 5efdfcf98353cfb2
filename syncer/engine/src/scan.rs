//! The scan: finds the objects whose two sides have not been seen to agree, whatever the watches said.

use std::collections::BTreeMap;
use std::sync::Arc;

use syncer_cache::{Entry, Kind, Side};
use syncer_translate::Key;
use syncer_translate::policy::quota::Usage;

use crate::context::{Context, Handler};
use crate::handler::Flow;
use crate::ownership::NAMESPACE;
use crate::queue::Cause;
use crate::workers::Job;

/// An object as both clusters have it.
#[derive(Default)]
pub struct Sides {
    pub in_tenant: Option<Arc<Entry>>,
    pub in_super: Option<Arc<Entry>>,
}

impl Sides {
    pub fn of(tenant: &Context, handler: &Handler, key: &Key) -> Self {
        let in_super = match handler.flow {
            Flow::Down => tenant.copy_of(handler.kind, key),
            Flow::Up => tenant.super_cluster.cached(handler.kind, key),
            Flow::None => return Self::default(),
        };
        Self { in_tenant: tenant.cluster.cached(handler.kind, key), in_super }
    }

    /// Whether each side is as it was, or as a job has written it since.
    pub fn follow_from(&self, before: &Self, written: [Option<u64>; 2]) -> bool {
        let version = |entry: &Option<Arc<Entry>>| entry.as_ref().map(|entry| entry.version);
        version(&self.in_tenant) == written[Side::Tenant as usize].or(version(&before.in_tenant))
            && version(&self.in_super) == written[Side::Super as usize].or(version(&before.in_super))
    }

    pub fn note_checked(&self) {
        match (&self.in_tenant, &self.in_super) {
            (Some(own), other) => own.note_checked_against(other.as_deref()),
            // A copy is one tenant's. What goes up is everyone's, and no scan asks about it.
            (None, Some(copy)) => copy.note_checked_against(None),
            (None, None) => {}
        }
    }

    fn are_checked(&self) -> bool {
        match (&self.in_tenant, &self.in_super) {
            (Some(own), other) => own.is_checked_against(other.as_deref()),
            (None, Some(copy)) => copy.is_checked_against(None),
            (None, None) => true,
        }
    }
}

/// Queues what needs a look and is not being worked on. It compares versions, and parses nothing.
pub fn for_differences(tenant: &Context) {
    let (workers, lane) = (&tenant.platform.workers, tenant.held.lane);
    if workers.edit(lane, |lane, _| std::mem::take(&mut lane.has_overflowed)) == Some(true) {
        return everything(tenant, Cause::Scan);
    }
    for handler in tenant.platform.registry.kinds().handlers.iter().filter(|it| it.applies_to(tenant)) {
        for (key, _) in both_sides(tenant, handler).into_iter().filter(|(_, sides)| !sides.are_checked()) {
            let job = Job { kind: handler.kind, key };
            if workers.read(lane, |lane| lane.knows(&job)) == Some(false) {
                tenant.push(job, handler.urgency, Cause::Scan);
            }
        }
    }
}

/// Queues every object of a tenant, and all that it may have to be given.
pub fn everything(tenant: &Context, cause: Cause) {
    for handler in &tenant.platform.registry.kinds().handlers {
        for key in both_sides(tenant, handler).into_keys().chain((handler.sources)(tenant, handler.kind)) {
            tenant.push(Job { kind: handler.kind, key }, handler.urgency, cause);
        }
    }
}

/// What already runs keeps its share of the quota, whichever object is looked at first. It is the copies that count,
/// since an original may have grown past the quota.
pub fn charge_what_exists(tenant: &Context) {
    let kinds = tenant.platform.registry.kinds();
    for handler in kinds.handlers.iter().filter(|it| it.flow == Flow::Down && it.tenant_filter.is_some()) {
        for (key, sides) in pairs(tenant, handler.kind) {
            let Some(copy) = sides.in_super else { continue };
            let usage = handler.usage_of_copy.unwrap_or(handler.usage)(&copy.value());
            let usage = usage.max(handler.counts_as.clone().map(Usage::one).unwrap_or_default());
            let bytes = sides.in_tenant.map_or(copy.size, |original| original.size.min(copy.size));
            tenant.ledger().record(&(handler.kind, key), usage.with_bytes(bytes));
        }
    }
}

fn both_sides(tenant: &Context, handler: &Handler) -> BTreeMap<Key, Sides> {
    match handler.flow {
        Flow::Down => pairs(tenant, handler.kind),
        Flow::Up => {
            let images = tenant.cluster.all(handler.kind).into_iter();
            images.map(|image| (image.key.clone(), Sides::of(tenant, handler, &image.key))).collect()
        }
        Flow::None => BTreeMap::new(),
    }
}

/// Every object of a kind that goes down, on either side, by the tenant's name for it.
fn pairs(tenant: &Context, kind: Kind) -> BTreeMap<Key, Sides> {
    let originals = tenant.cluster.all(kind).into_iter();
    let mut pairs: BTreeMap<Key, Sides> =
        originals.map(|it| (it.key.clone(), Sides { in_tenant: Some(it), in_super: None })).collect();
    for (namespace, super_namespace) in tenant.super_namespaces() {
        if kind == NAMESPACE {
            let copy = tenant.super_cluster.cached(kind, &Key::global(&super_namespace));
            pairs.entry(Key::global(&namespace)).or_default().in_super = copy;
            continue;
        }
        for copy in tenant.super_cluster.in_namespace(kind, &super_namespace) {
            if let Some(key) = copy.original_name(kind).map(|name| Key::new(&namespace, name)) {
                pairs.entry(key).or_default().in_super = Some(copy);
            }
        }
    }
    pairs
}
