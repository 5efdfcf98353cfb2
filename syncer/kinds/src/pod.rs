//! Pods go down once, and their binding and status come up. A pod that has been in the super cluster never goes again.

mod creation;
mod downward;
mod ending;
mod gate;
mod helpers;
mod networking;
mod placement;
mod references;
mod status;
mod translate;
mod update;

use std::sync::Arc;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::creation::{check, check_template};
#[cfg(test)]
pub(super) use self::translate::metadata;
use super::{Handler, Kind, config, node, tokens};
use crate::api::{Deletion, Fields, Key, Resource};
use crate::cache::{Change, Entry, Side, Tag, field};
use crate::engine::{Next, Outcome, Pair, Problem, take_transparent_metadata};
use crate::json::Json;
use crate::policy::quota::Usage;
use crate::policy::{self, refuse};
use crate::tenant::Tenant;
use crate::{lock, setup};

pub static HANDLER: Handler = Handler {
    tags,
    wake,
    check,
    usage: |pod| policy::pod::usage(&pod["spec"]),
    ..Handler::down(Resource::new("v1", "Pod", "pods"), |tenant, key| Box::pin(reconcile(tenant, key)))
};

pub fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

pub fn account_of(spec: &Value) -> &str {
    spec["serviceAccountName"].as_str().filter(|name| !name.is_empty()).unwrap_or("default")
}

/// Whether a pod has ended is the copy's to say, since a tenant can write any status.
pub fn usage_while(original: &Value, copy: &Value) -> Usage {
    if has_ended(copy) { Usage::default() } else { policy::pod::usage(&original["spec"]).max(policy::pod::held(copy)) }
}

pub fn node_of(pod: &Entry) -> Option<&str> {
    pod.tags.iter().find_map(|tag| if let Tag::OnNode(node) = tag { Some(node.name()) } else { None })
}

fn tags(side: Side, namespace: &str, fields: &Fields<'_>) -> Vec<Tag> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Facts {
        node_name: String,
        phase: String,
        #[serde(rename = "podIPs")]
        pod_ips: Value,
        labels: Labels,
    }
    #[derive(Default, Deserialize)]
    struct Labels {
        #[serde(default, rename = "tenancy.x-k8s.io/cluster")]
        cluster: String,
    }
    let facts = |name| field::<Facts>(fields, name).unwrap_or_default();
    let cluster = if side == Side::Super { facts("metadata").labels.cluster } else { String::new() };
    let node = Some(facts("spec").node_name).filter(|node| !node.is_empty());
    let mut tags: Vec<Tag> = node.map(|node| Tag::OnNode(Key::new(&cluster, &node))).into_iter().collect();
    if side == Side::Super {
        let status = facts("status");
        let addresses = status.pod_ips.items().iter().filter(|_| !matches!(&*status.phase, "Succeeded" | "Failed"));
        tags.extend(addresses.clone().filter_map(|address| Tag::address(&address["ip"])));
        tags.extend(addresses.map(|address| Tag::HasAddress(Key::new(&cluster, address["ip"].text()))));
    } else if fields.get("spec").is_some_and(|spec| references::may_name_secrets(spec.get())) {
        let used = references::of(&field(fields, "spec").unwrap_or_default()).into_iter();
        tags.extend(
            used.filter(|(kind, _)| *kind == Kind::Secret).map(|(_, name)| Tag::UsesSecret(Key::new(namespace, &name))),
        );
    }
    tags
}

fn wake(tenant: &Tenant, key: &Key, change: &Change) {
    config::wake_secrets(tenant, change);
    let departed = change.old.as_ref().filter(|_| change.is_arrival_or_departure());
    let mut has_moved = false;
    for tag in change.changed_tags() {
        match tag {
            Tag::OnNode(node) if departed.is_some() => tenant.enqueue(Kind::Node, Key::global(node.name())),
            Tag::HasAddress(_) => has_moved = true,
            _ => {}
        }
    }
    if has_moved {
        let slices =
            tenant.cluster.all(Kind::EndpointSlice).into_iter().filter(|slice| slice.key != *setup::API_SERVER_SERVICE);
        slices.for_each(|slice| tenant.enqueue(Kind::EndpointSlice, slice.key.clone()));
    }
    let Some(departed) = departed else { return };
    let uid = if change.side == Side::Super { departed.origin.as_deref() } else { Some(&*departed.uid) };
    uid.into_iter().for_each(|uid| tenant.enqueue(Kind::Tokens, tokens::key_for(key, uid)));
    if change.side == Side::Super && tenant.cluster.cached(Kind::Pod, key).is_some_and(|pod| departed.is_copy_of(&pod))
    {
        lock(&tenant.notes.farewells).insert(key.clone(), departed.clone());
    }
}

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, Kind::Pod, key);
    let farewell = {
        let mut farewells = lock(&tenant.notes.farewells);
        let is_current = |last: &Arc<Entry>| pair.original.as_ref().is_some_and(|original| last.is_copy_of(original));
        let farewell = farewells.get(key).cloned().filter(is_current);
        if farewell.is_none() {
            farewells.remove(key);
        }
        farewell
    };
    // The tenant has already waited for as long as it wanted to.
    let Some(original) = pair.current_original(Deletion::after(0)).await? else { return Ok(Next::Rest) };
    let pod = original.value();
    let Some(copy) = pair.copy.clone() else {
        if farewell.is_some() || status::was_created(&pod) || tokens::exist_for(tenant, &original) {
            ending::without_copy(&pair, &original, &pod, farewell.as_deref()).await?;
        } else if original.deleting {
            ending::finish(&pair, &original, &pod).await?;
        } else {
            creation::create(&pair, &original, &pod).await?;
        }
        return Ok(Next::Rest);
    };
    if !copy.is_copy_of(&original) {
        return Err(pair.name_is_taken());
    }

    let copied = copy.value();
    // Status comes up even while a change can't go down.
    let down = match (original.deleting, copy.deleting) {
        (false, false) => update::push(&pair, &original, &pod, &copy, &copied).await,
        _ => ending::propagate(&pair, (&original, &pod), (&copy, &copied)).await,
    };
    let up = pull(&pair, &original, &pod, &copied).await;
    let next = gate::explain_wait(tenant, key, &copied).await;
    down.and(up).map(|()| next)
}

/// Makes one write at most. Each brings the pod back here, in its new version.
async fn pull(pair: &Pair<'_>, original: &Arc<Entry>, pod: &Value, copy: &Value) -> Result<(), Problem> {
    let tenant = pair.tenant;
    match (pod["spec"]["nodeName"].text(), copy["spec"]["nodeName"].text()) {
        (bound, real) if bound == real => {}
        ("", _) if original.deleting => return Ok(()),
        ("", real) => return bind(tenant, original, real).await,
        (bound, _) => {
            refuse!("the pod was bound to {bound}, but only this cluster's own scheduler can place it; delete it")
        }
    }
    if !take_transparent_metadata(pair, pod, copy).await? {
        let status = status::translate(&tenant.profile, pod, copy);
        tenant.cluster.set_status(Kind::Pod, original, pod, status).await?;
    }
    Ok(())
}

async fn bind(tenant: &Tenant, pod: &Entry, node: &str) -> Result<(), Problem> {
    node::ensure(tenant, node).await?;
    let pods = Kind::Pod.resource();
    let binding =
        json!({"metadata": {"name": pod.key.name(), "uid": pod.uid}, "target": {"kind": "Node", "name": node}});
    // The answer is not the pod, so the cache stays behind until the watch tells.
    if !pod.results_from(crate::cache::Part::Main, pod.version) {
        tenant.cluster.api.write(pods, Method::POST, &format!("{}/binding", pods.path(&pod.key)), &binding).await?;
        pod.note_written(crate::cache::Part::Main, pod.version);
    }
    Ok(())
}
