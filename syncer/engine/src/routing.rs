//! Turns a change in a cache into jobs for the tenants that it concerns.

use syncer_cache::{Change, Side};
use syncer_translate::Key;

use crate::context::{Context, Platform};
use crate::handler::Flow;
use crate::ownership::{self, NAMESPACE};
use crate::queue::{Cause, Urgency};
use crate::registry::Kinds;
use crate::workers::Job;

pub fn tenant_changed(tenant: &Context, change: &Change) {
    if let Some(entry) = change.states().next() {
        notify(&tenant.platform.registry.kinds(), tenant, entry.key.clone(), change);
    }
}

pub fn super_changed(platform: &Platform, change: &Change) {
    let kinds = platform.registry.kinds();
    let (Some(entry), Some(handler)) = (change.states().next(), kinds.get(change.kind)) else { return };
    kinds.interested_in_super_cluster(change).iter().for_each(|react| react(platform, change));
    match handler.flow {
        Flow::Down if change.kind == NAMESPACE => {
            for (vc_uid, name) in change.states().filter_map(|state| ownership::tenant_of(state)) {
                platform.tenant(vc_uid).iter().for_each(|tenant| notify(&kinds, tenant, Key::global(name), change));
            }
        }
        Flow::Down => {
            let Some((tenant, namespace)) = platform.tenant_of(entry.key.namespace()) else { return };
            match entry.original_name(change.kind) {
                Some(name) => notify(&kinds, &tenant, Key::new(&namespace, name), change),
                // Objects with reserved names are part of what makes a namespace.
                None => tenant.enqueue(NAMESPACE, Key::global(&namespace)),
            }
        }
        Flow::Up => {
            let named = |uids: Vec<String>| uids.iter().filter_map(|uid| platform.tenant(uid)).collect();
            for tenant in (handler.audience)(platform, change).map_or_else(|| platform.tenants(), named) {
                notify(&kinds, &tenant, entry.key.clone(), change);
            }
        }
        Flow::None => {}
    }
}

fn notify(kinds: &Kinds<Context, Platform>, tenant: &Context, key: Key, change: &Change) {
    let Some(handler) = kinds.get(change.kind) else { return };
    // First, since the job may need what they record.
    kinds.interested_in_tenant(change).iter().for_each(|react| react(tenant, &key, change));
    let starts_to_go = change.new.as_ref().is_none_or(|new| new.deleting);
    let is_urgent =
        (starts_to_go && (change.side == Side::Tenant || handler.flow == Flow::Down)) || (handler.is_urgent)(change);
    let urgency = if is_urgent { Urgency::Urgent } else { handler.urgency };
    let cause = if change.new.is_some() && handler.flow == Flow::Down { Cause::OwnObject } else { Cause::Other };
    tenant.push(Job { kind: change.kind, key }, urgency, cause);
}
