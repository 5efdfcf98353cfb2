//! The manager's Prometheus metrics.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use vc_tenancy::{READY, UP_TO_DATE, VirtualCluster};

use crate::tenant_metrics::TenantMetrics;

type ByResult = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Default)]
pub struct Metrics {
    leader: Gauge,
    pub tenants: TenantMetrics,
    phases: Family<[(&'static str, String); 2], Gauge>,
    outdated: Gauge,
    passes: ByResult,
    certificates: ByResult,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("leader", "1 while this replica holds the Lease", metrics.leader.clone());
        registry.register("tenants", "VirtualClusters by phase and readiness", metrics.phases.clone());
        registry.register_collector(Box::new(metrics.tenants.clone()));
        let outdated = "Tenants whose upgrade or certificate renewal has not finished";
        registry.register("outdated_tenants", outdated, metrics.outdated.clone());
        registry.register("reconciles", "Passes over a VirtualCluster", metrics.passes.clone());
        registry.register("vn_agent_certificates", "Requests for a serving certificate", metrics.certificates.clone());
        metrics
    }

    pub fn start_leading(&self) {
        self.leader.set(1);
    }

    pub fn stop_leading(&self) {
        self.leader.set(0);
        self.outdated.set(0);
        self.phases.clear();
        self.tenants.set_tenants(Vec::new());
    }

    pub fn count_tenants(&self, tenants: &[Arc<VirtualCluster>]) {
        let is_outdated = |vc: &&Arc<VirtualCluster>| vc.condition(UP_TO_DATE).is_some_and(|it| it.status != "True");
        self.outdated.set(tenants.iter().filter(|vc| vc.is_served()).filter(is_outdated).count() as i64);
        self.tenants.set_tenants(tenants.to_vec());
        self.phases.clear();
        for vc in tenants {
            let phase = vc.phase();
            let ready = vc.condition(READY).is_some_and(|ready| ready.status == "True");
            self.phases.get_or_create(&[("phase", format!("{phase:?}")), ("ready", ready.to_string())]).inc();
        }
    }

    pub fn count_pass(&self, failed: bool) {
        self.passes.get_or_create(&[("result", if failed { "error" } else { "ok" })]).inc();
    }

    pub fn count_certificate(&self, signed: bool) {
        self.certificates.get_or_create(&[("result", if signed { "signed" } else { "refused" })]).inc();
    }
}
