//! Cuts a node-wide report down to one tenant's pods, under the tenant's names. Fields are allowlisted, so a newer
//! kubelet cannot leak through one that is unknown here.

mod json;
mod metrics;

use std::collections::HashMap;
use std::sync::Arc;

use crate::names::PodNames;
use crate::route::Report;

/// One tenant's pods on this node, by super namespace and name.
struct Pods<'a>(HashMap<(&'a str, &'a str), &'a PodNames>);

impl<'a> Pods<'a> {
    fn get(&self, super_namespace: &str, name: &str) -> Option<&'a PodNames> {
        self.0.get(&(super_namespace, name)).copied()
    }
}

pub fn filter(report: Report, node_wide: &[u8], pods: &[Arc<PodNames>]) -> serde_json::Result<String> {
    let pods = Pods(pods.iter().map(|pod| ((pod.super_namespace.as_str(), pod.name.as_str()), &**pod)).collect());
    match report {
        Report::Pods => json::pod_list(node_wide, &pods),
        Report::Summary => json::summary(node_wide, &pods),
        Report::ResourceMetrics | Report::CadvisorMetrics => {
            Ok(metrics::filter(&String::from_utf8_lossy(node_wide), &pods))
        }
    }
}
