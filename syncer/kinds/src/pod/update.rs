//! Takes down what can change in a running pod: metadata, images, sizes, ephemeral containers and readiness gates.

use std::sync::Arc;

use serde_json::{Value, json};
use syncer_cache::{Entry, Part};
use syncer_engine::{Pair, Problem};
use syncer_translate::json::Json;
use syncer_translate::pod::changes::{SPEC, has_spec, not_yet_taken, note_spec, take_plain_changes, take_sizes};
use syncer_translate::pod::{self, has_ended, networking, placement, references, status, usage_while};
use syncer_translate::policy::pod::held;
use syncer_translate::{Key, withheld};

use super::review;
use crate::catalog::{POD, kind_of};
use crate::prerequisites::bring_down;
use crate::{network, tokens};

pub async fn push(
    pair: &Pair<'_>,
    original: &Entry,
    pod: &Value,
    copy: &Arc<Entry>,
    copied: &Value,
) -> Result<(), Problem> {
    let (tenant, is_running) = (pair.tenant, !has_ended(copied));
    // Its labels still decide whose traffic it gets, but no container starts any more.
    let is_staying = is_running && !original.deleting && !copy.deleting;
    if is_staying {
        tokens::ensure(tenant, original, pod).await?;
    }
    let usage = usage_while(pod, copied).with_bytes(original.size);
    let isolation_labels = network::isolation_labels(tenant, pair.key.namespace(), pod);
    let mut metadata = pod::metadata(&tenant.profile, &pair.target, pod, &isolation_labels);
    metadata.at("annotations").copy_from(&copied["metadata"]["annotations"], &[SPEC]);
    pod::note_hosts(&mut metadata, copied, networking::full_name(&tenant.profile, pod));

    let mut latest = copy.clone();
    let mut taken = pair.charge_usage(usage.clone());
    if is_running && taken.is_err() {
        // What the super cluster has added is in use whether it fits or not. Only growth beyond that is refused.
        pair.record_usage(held(copied).with_bytes(original.size));
        taken = pair.charge_usage(usage);
    }
    if is_staying && taken.is_ok() && !has_spec(pod, copied) {
        taken = push_spec(pair, pod, &mut latest).await;
        if taken.is_ok() {
            note_spec(&mut metadata, &pod["spec"], &latest.value()["metadata"]["generation"]);
        }
    }
    let mut object = if Arc::ptr_eq(&latest, copy) { None } else { Some(latest.value()) };
    let current = &object.as_ref().unwrap_or(copied)["metadata"];
    let mut merged = current.clone();
    tenant.profile.filter.merge_down(&mut merged, &metadata, true);
    if merged != *current
        && let Some(write) = pair.plan(&latest, &json!({"metadata": metadata}), |_| {})?
    {
        latest = pair.execute(write).await?;
        object = Some(latest.value());
    }
    if metadata["annotations"][withheld::DIGEST] != copied["metadata"]["annotations"][withheld::DIGEST] {
        pair.pass_on_warnings(pod).await;
    }
    let object = object.as_ref().unwrap_or(copied);
    if let Some(status) = status::with_readiness_gates(pod, object).filter(|_| is_running) {
        tenant.super_cluster.set_status(POD, &latest, object, status).await?;
    }
    taken
}

async fn push_spec(pair: &Pair<'_>, pod: &Value, latest: &mut Arc<Entry>) -> Result<(), Problem> {
    let (tenant, copied) = (pair.tenant, latest.value());
    review::check(tenant, pod)?;
    let spec = &mut not_yet_taken(&pod["spec"], &copied);
    // By the copy's word: a tenant can bind its own pod to any node.
    let is_in_pool = review::is_in_pool(tenant, &copied["spec"]);
    spec.set("tolerations", placement::tolerations(&tenant.profile.policy, spec, is_in_pool));
    tenant.check_budget()?;
    let for_debugging = json!({"ephemeralContainers": spec["ephemeralContainers"]});
    for (referent, name) in references::of(&for_debugging) {
        bring_down(tenant, kind_of(referent), &Key::new(pair.key.namespace(), &name)).await?;
    }
    for part in [Part::Main, Part::Resize, Part::EphemeralContainers] {
        let current = latest.value();
        let mut object = current.clone();
        let copy = object.at("spec");
        match part {
            Part::Main => take_plain_changes(copy, spec),
            Part::Resize => take_sizes(copy, spec),
            _ => {
                for own in spec["ephemeralContainers"].items() {
                    if copy["ephemeralContainers"].find("name", own["name"].text()).is_null() {
                        let mut container = own.clone();
                        pod::container(&mut container, &tenant.profile);
                        copy.list("ephemeralContainers").push(container);
                    }
                }
            }
        }
        if part == Part::Main {
            // Before a new container starts, it must be known as the tenant's and find its downward values.
            let metadata = pod::metadata(&tenant.profile, &pair.target, pod, &[]);
            metadata["annotations"]
                .strings()
                .into_iter()
                .for_each(|(key, value)| object.at("metadata").at("annotations").set(&key, value));
        }
        if object != current {
            *latest = tenant.super_cluster.update(POD, part, &object).await?;
        }
    }
    Ok(())
}
