//! Pods go down once, and their binding and status come up. A pod that has been in the super cluster never goes again.

mod creation;
mod ending;
mod env_from;
mod gate;
mod pacing;
mod review;
mod update;

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use syncer_cache::api::Deletion;
use syncer_cache::{Entry, Part, Side};
use syncer_engine::{
    Context, Handler, Interest, Next, Outcome, Pair, Problem, note_own_write, take_transparent_metadata,
};
use syncer_translate::json::{Json, is_set};
use syncer_translate::pod::{has_ended, status, usage_while};
use syncer_translate::{Key, policy, refuse};

pub use self::review::{check_template, template_warnings};
use crate::catalog::{NETWORK_POLICY, ON_NODE, POD};
use crate::{node, node_room, tokens};

/// A held pod is woken when its turn comes. This is in case it is not.
const WHILE_HELD: Duration = Duration::from_secs(600);

pub fn handler() -> Handler {
    Handler {
        interests: vec![
            Interest::InTenant(Side::Super, POD, ending::on_copy),
            // A pod's labels say whether a policy selects it.
            Interest::InTenant(Side::Tenant, NETWORK_POLICY, |tenant, policy, _| {
                let pods = tenant.cluster.in_namespace(POD, policy.namespace());
                pods.iter().for_each(|pod| tenant.enqueue(POD, pod.key.clone()));
            }),
        ],
        is_urgent: |change| change.side == Side::Super && ON_NODE.keys(change.changed_tags()).next().is_some(),
        check: review::check,
        warnings: review::warnings,
        usage: |pod| policy::pod::usage(&pod["spec"]),
        usage_of_copy: Some(|copy| usage_while(copy, copy)),
        ..Handler::down(POD, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

/// Where a job has left a pod.
enum Stage {
    AwaitsScheduler,
    Other(Next),
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let next = match sync(tenant, key).await {
        Ok(Stage::AwaitsScheduler) => match pacing::patience_left(tenant, key) {
            Some(left) => return Ok(Next::After(left)),
            None => Ok(Next::Rest),
        },
        Err(Problem::OverBudget) => return Err(Problem::OverBudget),
        Ok(Stage::Other(next)) => Ok(next),
        Err(problem) => Err(problem),
    };
    pacing::release(tenant, key);
    next
}

async fn sync(tenant: &Context, key: &Key) -> Result<Stage, Problem> {
    let pair = Pair::load(tenant, POD, key)?;
    let last_state = ending::last_state(&pair);
    // The tenant has already waited for as long as it wanted to.
    let Some(original) = pair.current_original(Deletion::after(0)).await? else { return Ok(Stage::Other(Next::Rest)) };
    let pod = original.value();
    let Some(copy) = pair.copy.clone() else {
        if last_state.is_some() || status::was_created(&tenant.profile, &pod) || tokens::exist_for(tenant, &original) {
            ending::without_copy(&pair, &original, &pod, last_state.as_deref()).await?;
        } else if original.deleting {
            ending::finish(&pair, &original, &pod).await?;
        // While it has gates, what it asks of a node may still change.
        } else if !is_set(&pod["spec"]["schedulingGates"]) && !has_ended(&pod) {
            if tenant.profile.policy.leaves_to_tenant(&pod["spec"]) {
                node_room::note_scheduler(tenant);
                if !is_set(&pod["spec"]["nodeName"]) {
                    review::check(tenant, &pod)?;
                    return Ok(Stage::Other(Next::Rest));
                }
            }
            if !pacing::admit(tenant, key) {
                return Ok(Stage::Other(Next::After(WHILE_HELD)));
            }
            creation::create(&pair, &original, &pod).await?;
            return Ok(Stage::AwaitsScheduler);
        }
        return Ok(Stage::Other(Next::Rest));
    };
    if !copy.is_copy_of(&original) {
        return Err(pair.name_is_taken());
    }

    let copied = copy.value();
    // Status comes up even while a change can't go down.
    let mut down = update::push(&pair, &original, &pod, &copy, &copied).await;
    if original.deleting || copy.deleting {
        down = ending::propagate(&pair, (&original, &pod), (&copy, &copied)).await.and(down);
    }
    let up = pull(&pair, &original, &pod, &copied).await;
    let next = gate::explain_wait(tenant, key, &copied).await;
    let has_verdict = is_set(&copied["spec"]["nodeName"]) || !copied["status"]["conditions"].items().is_empty();
    down.and(up).map(|()| if has_verdict { Stage::Other(next) } else { Stage::AwaitsScheduler })
}

/// Makes one write at most. Each but the status brings the pod back here, in its new version.
async fn pull(pair: &Pair<'_>, original: &Arc<Entry>, pod: &Value, copy: &Value) -> Result<(), Problem> {
    let tenant = pair.tenant;
    match (pod["spec"]["nodeName"].text(), copy["spec"]["nodeName"].text()) {
        // A pod that names its node waits there until the scheduler agrees.
        (_, "") => {}
        (bound, real) if bound == real => node::ensure(tenant, real).await?,
        ("", _) if original.deleting => return Ok(()),
        ("", real) => return bind(tenant, original, real).await,
        (bound, _) => {
            refuse!("the pod was bound to {bound}, but the shared cluster's scheduler was to place it; delete it")
        }
    }
    if !take_transparent_metadata(pair, pod, copy).await? {
        let status = status::translate(&tenant.profile, pod, copy);
        note_own_write(Side::Tenant, &*tenant.cluster.set_status(POD, original, pod, status).await?);
    }
    Ok(())
}

async fn bind(tenant: &Context, pod: &Entry, node: &str) -> Result<(), Problem> {
    node::ensure(tenant, node).await?;
    let pods = POD.resource();
    let binding =
        json!({"metadata": {"name": pod.key.name(), "uid": pod.uid}, "target": {"kind": "Node", "name": node}});
    // The answer is not the pod, so the cache stays behind until the watch tells.
    if !pod.results_from(Part::Main, pod.version) {
        tenant.cluster.api.write(pods, Method::POST, &format!("{}/binding", pods.path(&pod.key)), &binding).await?;
        pod.note_written(Part::Main, pod.version);
    }
    Ok(())
}
