//! Turns a change in a cache into jobs for the tenants that it concerns.

use crate::api::Key;
use crate::cache::{Change, Entry, Tag};
use crate::kinds::{Flow, Kind, network};
use crate::shared::Shared;
use crate::tenant::Tenant;

pub fn tenant_changed(tenant: &Tenant, change: &Change) {
    let Some(entry) = change.states().next() else { return };
    (change.kind.handler().wake)(tenant, &entry.key, change);
    tenant.enqueue(change.kind, entry.key.clone());
}

pub fn super_changed(shared: &Shared, change: &Change) {
    let Some(entry) = change.states().next() else { return };
    let notify = |tenant: &Tenant, key: Key| {
        // First, since a job may need what waking records.
        (change.kind.handler().wake)(tenant, &key, change);
        tenant.enqueue(change.kind, key);
    };
    network::wake_for_others(shared, entry, change);
    match (change.kind, change.kind.handler().flow) {
        (Kind::Namespace, _) => {
            for owner in change.states().filter_map(|state| state.owner.as_ref()) {
                if let (Some(tenant), Some(name)) = (shared.tenant(&owner.vc_uid), owner.tenant_namespace()) {
                    notify(&tenant, Key::global(name));
                }
            }
        }
        (Kind::Volume, _) => {
            let claims = change.states().filter_map(|state| claim_of(state));
            for (tenant, _) in claims.filter_map(|claim| shared.tenant_of(claim.namespace())) {
                notify(&tenant, entry.key.clone());
            }
        }
        (Kind::OtherPod, _) => {}
        (_, Flow::Up) => shared.tenants().iter().for_each(|tenant| notify(tenant, entry.key.clone())),
        (_, Flow::Down) => {
            let Some((tenant, namespace)) = shared.tenant_of(entry.key.namespace()) else { return };
            match change.kind.original_name(entry.key.name()) {
                Some(name) => notify(&tenant, Key::new(&namespace, name)),
                // Objects with reserved names are part of what makes a namespace.
                None => tenant.enqueue(Kind::Namespace, Key::global(&namespace)),
            }
        }
        (_, Flow::None) => shared.fleet_changed.notify_one(),
    }
}

/// The claim that a volume of the super cluster is bound to.
pub fn claim_of(volume: &Entry) -> Option<&Key> {
    volume.tags.iter().find_map(|tag| if let Tag::BoundTo(claim) = tag { Some(claim) } else { None })
}
