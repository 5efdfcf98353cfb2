//! What one tenant has done on this node.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use http::StatusCode;

use crate::end::End;

#[derive(Debug, Default)]
pub struct Counters {
    pub from_client: AtomicU64,
    pub from_pod: AtomicU64,
    events: Mutex<Events>,
}

#[derive(Debug, Default)]
pub struct Events {
    pub sessions: BTreeMap<(&'static str, End), u64>,
    pub refusals: BTreeMap<StatusCode, u64>,
}

impl Counters {
    pub fn count_bytes(&self, from_client: usize, from_pod: usize) {
        self.from_client.fetch_add(from_client as u64, Ordering::Relaxed);
        self.from_pod.fetch_add(from_pod as u64, Ordering::Relaxed);
    }

    pub fn count_session(&self, action: &'static str, end: End) {
        *self.events().sessions.entry((action, end)).or_default() += 1;
    }

    pub fn count_refusal(&self, status: StatusCode) {
        *self.events().refusals.entry(status).or_default() += 1;
    }

    pub fn events(&self) -> MutexGuard<'_, Events> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
