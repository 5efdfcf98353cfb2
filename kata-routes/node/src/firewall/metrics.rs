//! The firewall's Prometheus metrics.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use kata_routes_firewall::Report;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::routing::{Catalog, Scope};

#[derive(Default)]
pub struct Metrics {
    pods: Family<[(&'static str, &'static str); 1], Gauge>,
    drops: Family<[(&'static str, String); 1], Counter>,
    repairs: Counter,
    /// The names in `drops`, so that a deleted tenant's series can go.
    tenants: Mutex<HashMap<Scope, String>>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let (metrics, registry) = (Self::default(), registry.sub_registry_with_prefix("firewall"));
        registry.register("pods", "Tenants' pods on this node by state", metrics.pods.clone());
        registry.register("drops", "Refused packets by the tenant of the pod that refused them", metrics.drops.clone());
        registry.register("repairs", "Times that rules were found altered", metrics.repairs.clone());
        metrics
    }

    pub fn record(&self, report: &Report, catalog: &Catalog) {
        for (state, count) in [("guarded", report.guarded), ("failing", report.findings.len())] {
            self.pods.get_or_create(&[("state", state)]).set(count as i64);
        }
        self.repairs.inc_by(report.repairs);
        let mut tenants = self.tenants.lock().unwrap_or_else(PoisonError::into_inner);
        for (_, name) in tenants.extract_if(|scope, _| catalog.tenant_name(scope).is_none()) {
            self.drops.remove(&[("tenant", name)]);
        }
        for (uid, packets) in &report.drops {
            let scope = Scope::Tenant(uid.clone());
            if let Some(name) = catalog.tenant_name(&scope).map(ToString::to_string) {
                self.drops.get_or_create(&[("tenant", name.clone())]).inc_by(*packets);
                tenants.insert(scope, name);
            }
        }
    }
}
