//! Cuts a node-wide report down to one tenant's pods, under the tenant's names. Fields are allowlisted, so a newer
//! kubelet cannot leak through one that is unknown here.

mod json;
mod metrics;
mod pods;

use std::sync::Arc;

use self::pods::Pods;
use crate::names::PodNames;
use crate::route::Report;

pub fn filter(report: Report, node_wide: &[u8], pods: &[Arc<PodNames>]) -> serde_json::Result<String> {
    let pods = Pods::new(pods);
    match report {
        Report::Pods => json::pod_list(node_wide, &pods),
        Report::Summary => json::summary(node_wide, &pods),
        Report::ResourceMetrics | Report::CadvisorMetrics | Report::KubeletMetrics | Report::ProbeMetrics => {
            Ok(metrics::filter(&String::from_utf8_lossy(node_wide), &pods))
        }
    }
}
