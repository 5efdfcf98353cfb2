//! How much NetworkPolicy a namespace may have.

use std::sync::Arc;

use syncer_cache::Entry;

/// Each look at a pod reads all the policies of its namespace.
pub const MAX_NAMESPACE_BYTES: usize = 1 << 20;

pub fn size(policies: &[Arc<Entry>]) -> usize {
    policies.iter().map(|policy| policy.size).sum()
}
