//! Counts requests: for the metrics, and for whoever makes them.

use std::cell::Cell;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

pub type Label = (&'static str, &'static str);

tokio::task_local! {
    static WRITTEN: Cell<Written>;
}

#[derive(Clone, Default)]
pub struct Counters {
    pub requests: Family<[Label; 3], Counter>,
    pub writes: Family<[Label; 2], Counter>,
    pub listed: Family<[Label; 2], Counter>,
}

/// Counts for one side.
#[derive(Clone)]
pub struct Meter {
    pub counters: Counters,
    pub is_super: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    pub requests: usize,
    pub bytes_to_super: usize,
}

/// Runs `work`, and tells what it has written.
pub async fn counting_writes<T>(work: impl Future<Output = T>) -> (T, Written) {
    WRITTEN.scope(Cell::default(), async { (work.await, WRITTEN.with(Cell::get)) }).await
}

impl Meter {
    pub(super) fn request(&self, verb: &'static str, kind: &'static str) {
        self.counters.requests.get_or_create(&[self.cluster(), ("verb", verb), ("kind", kind)]).inc();
    }

    pub(super) fn write(&self, verb: &'static str, kind: &'static str, bytes: usize) {
        self.request(verb, kind);
        self.counters.writes.get_or_create(&[self.cluster(), ("kind", kind)]).inc();
        let _ = WRITTEN.try_with(|written| {
            let Written { requests, bytes_to_super } = written.get();
            written.set(Written {
                requests: requests + 1,
                bytes_to_super: bytes_to_super + bytes * usize::from(self.is_super),
            });
        });
    }

    pub(super) fn listed(&self, kind: &'static str, objects: usize) {
        self.counters.listed.get_or_create(&[self.cluster(), ("kind", kind)]).inc_by(objects as u64);
    }

    fn cluster(&self) -> Label {
        ("cluster", if self.is_super { "super" } else { "tenant" })
    }
}
