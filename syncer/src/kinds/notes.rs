//! What the translators remember of a tenant between jobs. Losing it loses nothing that matters.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::api::Key;
use crate::cache::Entry;
use crate::json::fingerprint;

#[derive(Default)]
pub struct Notes {
    /// The last state of each deleted pod whose original has yet to be told.
    pub(super) farewells: Mutex<HashMap<Key, Arc<Entry>>>,
    /// Since when each virtual node has had no pod.
    pub(super) idle_nodes: Mutex<HashMap<Key, Instant>>,
    /// The events that have yet to go up.
    pub(super) events: Mutex<HashMap<Key, Arc<Entry>>>,
    /// The namespaces whose openings depend on what their pods call their ports.
    pub(super) named_ports: Mutex<HashSet<String>>,
    service_locks: [tokio::sync::Mutex<()>; 16],
}

impl Notes {
    /// Keeps the webhook and the workers from writing one Service at once.
    pub(super) async fn lock_service(&self, key: &Key) -> tokio::sync::MutexGuard<'_, ()> {
        self.service_locks[fingerprint(key) as usize % self.service_locks.len()].lock().await
    }
}
