//! The node daemon's Prometheus metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    pub guests: Family<Label, Gauge>,
    pub updates: Family<Label, Counter>,
    pub update_seconds: Histogram,
    pub failures: Counter,
    pub repairs: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            guests: Family::default(),
            updates: Family::default(),
            update_seconds: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            failures: Counter::default(),
            repairs: Counter::default(),
        };
        registry.register("guests", "This node's guests by state", metrics.guests.clone());
        registry.register("updates", "Snapshots and deltas that guests acknowledged", metrics.updates.clone());
        registry.register("update_seconds", "From a change to its acknowledgement", metrics.update_seconds.clone());
        registry.register("failures", "Connections to guests that failed or broke", metrics.failures.clone());
        registry.register("repairs", "Times that a guest's rules were found altered", metrics.repairs.clone());
        metrics
    }
}
