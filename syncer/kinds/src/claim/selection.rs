//! The node for which a claim's volume is to be provisioned, when a scheduler in the tenant has picked it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use syncer_cache::{Change, Entry, lock};
use syncer_engine::Context;
use syncer_translate::Key;

use crate::node;

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// The claims whose provisioner has removed the annotation to ask for another node, which the tenant has yet to see.
#[derive(Default)]
struct Declined(Mutex<HashSet<Key>>);

fn selected(claim: &Value) -> Option<&str> {
    claim["metadata"]["annotations"][SELECTED_NODE].as_str()
}

pub fn on_copy(tenant: &Context, key: &Key, change: &Change) {
    if tenant.profile.policy.node_pool.is_empty() {
        return;
    }
    let has_node = |copy: &Option<Arc<Entry>>| copy.as_ref().map(|copy| selected(&copy.value()).is_some());
    let state = tenant.state::<Declined>();
    match (has_node(&change.old), has_node(&change.new)) {
        (Some(true), Some(false)) => drop(lock(&state.0).insert(key.clone())),
        (_, Some(false)) => {}
        (_, Some(true) | None) => drop(lock(&state.0).remove(key)),
    }
}

/// The node that the copy has to be given, if any. Only one of the pool is the tenant's to pick.
pub fn for_copy<'a>(tenant: &Context, key: &Key, claim: &'a Value, copy: &Value) -> Option<&'a str> {
    let state = tenant.state::<Declined>();
    let Some(node) = selected(claim) else {
        lock(&state.0).remove(key);
        return None;
    };
    let is_open = selected(copy).is_none() && copy["spec"]["volumeName"].is_null() && !lock(&state.0).contains(key);
    (is_open && node::is_in_pool(tenant, node)).then_some(node)
}
