//! PodDisruptionBudgets go down as a plain number of pods, since the super cluster knows no tenant's replica counts.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Handler, Kind};
use crate::api::{Deletion, Key, Resource};
use crate::engine::{Next, Outcome, Pair};
use crate::json::{Json, seconds_since, selects};
use crate::tenant::Tenant;

const WHILE_DRAINING: Duration = Duration::from_secs(2);

pub static HANDLER: Handler =
    Handler::down(Resource::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"), |tenant, key| {
        Box::pin(reconcile(tenant, key))
    });

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, Kind::DisruptionBudget, key);
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let budget = original.value();
    let selector = tenant.profile.filter.pod_selector(&budget["spec"]["selector"]);
    let cordoned_for = longest_cordon(tenant, pair.target.namespace(), &selector);
    let next = cordoned_for.map_or(Next::Rest, |_| Next::After(WHILE_DRAINING));
    if cordoned_for.is_some_and(|seconds| seconds >= tenant.profile.policy.max_drain_delay_seconds.into()) {
        return pair.withdraw().await.map(|()| next);
    }
    // The tenant's controller-manager works the number out. Until it has, the last one holds.
    if budget["status"]["observedGeneration"] != budget["metadata"]["generation"] {
        return Ok(next);
    }

    pair.charge(&original, &budget)?;
    let mut spec = json!({"minAvailable": budget["status"]["desiredHealthy"].as_i64().unwrap_or(0)});
    spec.set("selector", selector);
    spec.copy_from(&budget["spec"], &["unhealthyPodEvictionPolicy"]);
    let mut desired = pair.blank_copy(&budget);
    desired.set("spec", spec);
    pair.apply(&desired, &["spec"]).await?;
    Ok(next)
}

/// For how many seconds a node that runs one of the selected pods has been cordoned.
fn longest_cordon(tenant: &Tenant, super_namespace: &str, selector: &Value) -> Option<i64> {
    let cluster = &tenant.shared.cluster;
    let pods = cluster.in_namespace(Kind::Pod, super_namespace);
    let mut nodes: Vec<(&str, usize)> =
        pods.iter().zip(0..).filter_map(|(pod, index)| Some((super::pod::node_of(pod)?, index))).collect();
    nodes.sort_unstable();
    let cordons = nodes.chunk_by(|a, b| a.0 == b.0).filter_map(|on_node| {
        let node = cluster.cached(Kind::Node, &Key::global(on_node[0].0))?.value();
        let is_selected =
            |(_, index): &(&str, usize)| selects(selector, &pods[*index].value()["metadata"]["labels"].strings());
        let taint = node["spec"]["taints"].find("key", "node.kubernetes.io/unschedulable");
        (node["spec"]["unschedulable"] == true && on_node.iter().any(is_selected))
            .then(|| seconds_since(&taint["timeAdded"]).unwrap_or(0))
    });
    cordons.max()
}
