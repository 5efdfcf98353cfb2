//! PodDisruptionBudgets go down as a plain number of pods, since the super cluster knows no tenant's replica counts.

use std::time::Duration;

use serde_json::{Value, json};
use syncer_cache::api::{Deletion, Resource};
use syncer_cache::clock::seconds_since;
use syncer_cache::{Change, Definition, Kind, Side};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Pair};
use syncer_translate::Key;
use syncer_translate::json::{Json, is_set, selects};

use crate::catalog::{NODE, POD, node_of};

const WHILE_DRAINING: Duration = Duration::from_secs(2);

static DISRUPTION_BUDGET: Kind =
    Kind(&Definition::of(Resource::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")));

pub fn handler() -> Handler {
    Handler {
        interests: vec![Interest::InTenant(Side::Super, NODE, on_node)],
        ..Handler::down(DISRUPTION_BUDGET, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

fn on_node(tenant: &Context, _: &Key, change: &Change) {
    let has_budgets = !tenant.cluster.all(DISRUPTION_BUDGET).is_empty();
    if has_budgets && change.states().any(|node| node.value()["spec"]["unschedulable"] == true) {
        tenant.enqueue_all(DISRUPTION_BUDGET);
    }
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, DISRUPTION_BUDGET, key)?;
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let budget = original.value();
    let selector = tenant.profile.filter.pod_selector(&budget["spec"]["selector"]);
    let cordoned_for = longest_cordon(tenant, pair.target.namespace(), &selector);
    let next = cordoned_for.map_or(Next::Rest, |_| Next::After(WHILE_DRAINING));
    if cordoned_for.is_some_and(|seconds| seconds >= tenant.profile.policy.max_drain_delay_seconds.into()) {
        return pair.withdraw().await.map(|()| next);
    }

    pair.charge(&original, &budget)?;
    let mut spec = json!({"minAvailable": must_stay(&budget)});
    spec.set("selector", selector);
    spec.copy_from(&budget["spec"], &["unhealthyPodEvictionPolicy"]);
    let mut desired = pair.blank_copy(&budget);
    desired.set("spec", spec);
    pair.apply(&desired, &["spec"]).await?;
    Ok(next)
}

/// The tenant's controller-manager works the number out. Kubernetes evicts nothing until it has, nor if it can't:
/// pods without a controller give it no total to take a share of.
fn must_stay(budget: &Value) -> i64 {
    let status = &budget["status"];
    let is_known = status["observedGeneration"] == budget["metadata"]["generation"]
        && status["conditions"].find("type", "DisruptionAllowed")["reason"] != "SyncFailed"
        && (is_set(&status["expectedPods"]) || budget["spec"]["minAvailable"].is_i64());
    status["desiredHealthy"].as_i64().filter(|_| is_known).unwrap_or(i32::MAX.into())
}

/// For how many seconds a node that runs one of the selected pods has been cordoned.
fn longest_cordon(tenant: &Context, super_namespace: &str, selector: &Value) -> Option<i64> {
    let cluster = &tenant.super_cluster;
    let pods = cluster.in_namespace(POD, super_namespace);
    let mut nodes: Vec<(&str, usize)> =
        pods.iter().zip(0..).filter_map(|(pod, index)| Some((node_of(pod)?, index))).collect();
    nodes.sort_unstable();
    let cordons = nodes.chunk_by(|a, b| a.0 == b.0).filter_map(|on_node| {
        let node = cluster.cached(NODE, &Key::global(on_node[0].0))?.value();
        let is_selected =
            |(_, index): &(&str, usize)| selects(selector, &pods[*index].value()["metadata"]["labels"].strings());
        let taint = node["spec"]["taints"].find("key", "node.kubernetes.io/unschedulable");
        (node["spec"]["unschedulable"] == true && on_node.iter().any(is_selected))
            .then(|| seconds_since(&taint["timeAdded"]).unwrap_or(0))
    });
    cordons.max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pod_stays_while_the_number_is_not_known() {
        let stays = |changes: Value| {
            let status = json!({"observedGeneration": 2, "expectedPods": 4, "desiredHealthy": 3});
            let mut budget = json!({"metadata": {"generation": 2}, "spec": {"maxUnavailable": 1}, "status": status});
            json_patch::merge(&mut budget, &changes);
            must_stay(&budget)
        };
        assert_eq!(stays(json!({})), 3);
        assert_eq!(stays(json!({"spec": {"minAvailable": 3}, "status": {"expectedPods": 0}})), 3);
        for status in [
            json!({"observedGeneration": 1}),
            json!({"expectedPods": 0, "desiredHealthy": 0}),
            json!({"conditions": [{"type": "DisruptionAllowed", "reason": "SyncFailed"}]}),
        ] {
            assert_eq!(stays(json!({"status": status})), i64::from(i32::MAX), "{status}");
        }
    }
}
