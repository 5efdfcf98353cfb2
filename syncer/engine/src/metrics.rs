//! The Prometheus series. None is labelled by anything that a tenant chooses.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::cache::Side;

type Label = (&'static str, &'static str);

#[derive(Clone)]
pub struct Metrics {
    pub tenants: Gauge,
    pub queued: Gauge,
    pub reconciles: Family<[Label; 2], Counter>,
    pub reconcile_seconds: Histogram,
    pub scan_seconds: Histogram,
    pub scan_found: Family<[Label; 1], Counter>,
    pub admissions: Family<[Label; 2], Counter>,
    pub events_dropped: Counter,
    writes: Family<[Label; 2], Counter>,
}

/// Counts the writes to one side.
#[derive(Clone)]
pub struct Writes {
    family: Family<[Label; 2], Counter>,
    cluster: &'static str,
}

impl Metrics {
    pub fn new() -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.001, 4.0, 8));
        Self {
            tenants: Gauge::default(),
            queued: Gauge::default(),
            reconciles: Family::default(),
            reconcile_seconds: seconds(),
            scan_seconds: seconds(),
            scan_found: Family::default(),
            admissions: Family::default(),
            events_dropped: Counter::default(),
            writes: Family::default(),
        }
    }

    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("syncer");
        registry.register("tenants", "Tenants that this replica is syncing", self.tenants.clone());
        registry.register("queued", "Objects that wait for a worker", self.queued.clone());
        registry.register("reconciles", "Objects looked at, by kind and outcome", self.reconciles.clone());
        registry.register("reconcile_duration_seconds", "Time spent on one object", self.reconcile_seconds.clone());
        registry.register("scan_duration_seconds", "Time to scan all tenants", self.scan_seconds.clone());
        registry.register("scan_found", "Differences that only the scan noticed, by kind", self.scan_found.clone());
        registry.register("admissions", "Webhook calls, by kind and outcome", self.admissions.clone());
        registry.register(
            "events_dropped",
            "Events that a tenant's backlog had no room for",
            self.events_dropped.clone(),
        );
        registry.register("writes", "Write requests, by cluster and kind", self.writes.clone());
        registry
    }

    pub fn writes(&self, side: Side) -> Writes {
        Writes { family: self.writes.clone(), cluster: if side == Side::Super { "super" } else { "tenant" } }
    }
}

impl Writes {
    pub fn count(&self, kind: &'static str) {
        crate::engine::note_write();
        self.family.get_or_create(&[("cluster", self.cluster), ("kind", kind)]).inc();
    }
}
