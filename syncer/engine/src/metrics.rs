//! The Prometheus series. None is labelled by anything that a tenant chooses.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use syncer_cache::Side;
use syncer_cache::api::{Counters, Label, Meter};

use crate::queue::Urgency;

#[derive(Clone)]
pub struct Metrics {
    pub tenants: Gauge,
    pub queued: Gauge,
    pub running: Gauge,
    queue_seconds: Family<[Label; 1], Histogram>,
    pub reconciles: Family<[Label; 2], Counter>,
    pub reconcile_seconds: Histogram,
    pub scan_seconds: Histogram,
    pub scan_found: Family<[Label; 1], Counter>,
    pub admissions: Family<[Label; 2], Counter>,
    pub events_dropped: Counter,
    api: Counters,
}

fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 4.0, 8))
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            tenants: Gauge::default(),
            queued: Gauge::default(),
            running: Gauge::default(),
            queue_seconds: Family::new_with_constructor(seconds),
            reconciles: Family::default(),
            reconcile_seconds: seconds(),
            scan_seconds: seconds(),
            scan_found: Family::default(),
            admissions: Family::default(),
            events_dropped: Counter::default(),
            api: Counters::default(),
        }
    }
}

impl Metrics {
    pub fn registry(&self) -> Registry {
        let (mut registry, all) = (Registry::with_prefix("syncer"), self.clone());
        registry.register("tenants", "Tenants that this replica is syncing", all.tenants);
        registry.register("queued", "Objects that wait for a worker", all.queued);
        registry.register("running", "Objects that are being worked on", all.running);
        registry.register("queue_duration_seconds", "Time that an object waited, by urgency", all.queue_seconds);
        registry.register("reconciles", "Objects looked at, by kind and outcome", all.reconciles);
        registry.register("reconcile_duration_seconds", "Time spent on one object", all.reconcile_seconds);
        registry.register("scan_duration_seconds", "Time to scan all tenants", all.scan_seconds);
        registry.register("scan_found", "Differences that only the scan noticed, by kind", all.scan_found);
        registry.register("admissions", "Webhook calls, by kind and outcome", all.admissions);
        registry.register("events_dropped", "Events that a tenant's backlog had no room for", all.events_dropped);
        registry.register("requests", "Requests, by cluster, verb and kind", all.api.requests);
        registry.register("writes", "Write requests, by cluster and kind", all.api.writes);
        registry.register("listed_objects", "Objects that came in lists, by cluster and kind", all.api.listed);
        registry
    }

    pub(crate) fn meter(&self, side: Side) -> Meter {
        Meter { counters: self.api.clone(), is_super: side == Side::Super }
    }

    pub(crate) fn note_wait(&self, urgency: Urgency, waited: Duration) {
        let name = ["urgent", "bulk", "last"][urgency as usize];
        self.queue_seconds.get_or_create(&[("urgency", name)]).observe(waited.as_secs_f64());
    }
}
