//! The manager's Prometheus metrics.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use vc_tenancy::{READY, SleepStage, UP_TO_DATE, VirtualCluster};

use crate::tenant_metrics::TenantMetrics;

type ByResult = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Default)]
pub struct Metrics {
    leader: Gauge,
    pub tenants: TenantMetrics,
    phases: Family<[(&'static str, String); 2], Gauge>,
    outdated: Gauge,
    longest_wake: Gauge,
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
        let longest_wake = "The longest that a called tenant has now been waiting for its turn, or starting";
        registry.register("longest_wake_seconds", longest_wake, metrics.longest_wake.clone());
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
        self.longest_wake.set(0);
        self.phases.clear();
        self.tenants.set_tenants(Vec::new());
    }

    pub fn count_tenants(&self, tenants: &[Arc<VirtualCluster>], now: Timestamp) {
        let is_outdated = |vc: &&Arc<VirtualCluster>| vc.condition(UP_TO_DATE).is_some_and(|it| it.status != "True");
        self.outdated.set(tenants.iter().filter(|vc| vc.is_served()).filter(is_outdated).count() as i64);
        self.longest_wake.set(tenants.iter().filter_map(|vc| seconds_of_waking(vc, now)).max().unwrap_or_default());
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

/// Its phase is still `Sleeping`, which raises no other alert.
fn seconds_of_waking(vc: &VirtualCluster, now: Timestamp) -> Option<i64> {
    let sleep = vc.sleep_status().filter(|sleep| matches!(sleep.stage, SleepStage::Called | SleepStage::Waking))?;
    vc.metadata.deletion_timestamp.is_none().then(|| now.duration_since(sleep.since.0).as_secs())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{object, virtual_cluster};

    #[test]
    fn the_longest_wake_is_that_of_a_tenant_that_was_called_and_is_not_up() {
        let (metrics, at) = (Metrics::default(), |second| Timestamp::from_second(second).unwrap());
        let longest = |stages: &[(&str, i64)]| {
            let tenant = |&(stage, since): &(&str, i64)| {
                let mut vc = json!(virtual_cluster("red", json!({})));
                vc["status"] = json!({"phase": "Sleeping", "sleep": {"stage": stage, "since": at(since)}});
                Arc::new(object(vc))
            };
            metrics.count_tenants(&Vec::from_iter(stages.iter().map(tenant)), at(100));
            metrics.longest_wake.get()
        };
        assert_eq!(longest(&[("Asleep", 0), ("Waking", 60), ("Called", 90)]), 40);
        assert_eq!(longest(&[("Waking", 60), ("Called", 30)]), 70);
        assert_eq!(longest(&[("Asleep", 0), ("Awake", 0), ("Draining", 0)]), 0);
    }
}
