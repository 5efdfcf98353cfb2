//! Takes down what can change in a running pod: metadata, images, sizes, ephemeral containers and readiness gates.

use std::sync::Arc;

use serde_json::{Value, json};
use vc_tenancy::names::short_hash;

use super::{creation, helpers, networking, references, status, translate};
use crate::api::Key;
use crate::cache::{Entry, Part};
use crate::engine::{Pair, Problem};
use crate::json::Json;
use crate::kinds::{Kind, network, tokens};
use crate::policy::pod::{containers, held};

/// What of the original's spec the copy has taken, and the generation that the copy had then. The specs themselves
/// can't be compared, because the super cluster's webhooks may have changed the copy's.
const SPEC: &str = "tenancy.x-k8s.io/spec";
const SIZED_LISTS: [&str; 2] = ["initContainers", "containers"];

fn digest(spec: &Value) -> String {
    let containers: Vec<_> = containers(spec).map(|it| (&it["name"], &it["image"], &it["resources"])).collect();
    let changeable = (containers, &spec["resources"], &spec["tolerations"], &spec["activeDeadlineSeconds"]);
    short_hash(&serde_json::to_string(&changeable).unwrap_or_default(), 12)
}

pub fn note_spec(metadata: &mut Value, spec: &Value, generation: &Value) {
    let has_ephemeral_containers = *generation == 1 && !spec["ephemeralContainers"].items().is_empty();
    let note = (!has_ephemeral_containers).then(|| format!("{} {}", digest(spec), generation.as_i64().unwrap_or(0)));
    metadata.at("annotations").set(SPEC, note);
}

/// Whether the copy has the original's spec, and nobody else has changed it since.
pub fn has_spec(pod: &Value, copy: &Value) -> bool {
    copy["metadata"]["annotations"][SPEC].text().split_once(' ').is_some_and(|(taken, generation)| {
        taken == digest(&pod["spec"])
            && copy["metadata"]["generation"].as_i64().is_none_or(|now| generation.parse() == Ok(now))
    })
}

pub async fn push(
    pair: &Pair<'_>,
    original: &Entry,
    pod: &Value,
    copy: &Arc<Entry>,
    copied: &Value,
) -> Result<(), Problem> {
    let (tenant, is_running) = (pair.tenant, !super::has_ended(copied));
    if is_running {
        tokens::ensure(tenant, original, pod).await?;
    }
    let usage = super::usage_while(pod, copied).with_bytes(original.size);
    let isolation_labels = network::isolation_labels(tenant, pair.key.namespace(), pod);
    let mut metadata = translate::metadata(&tenant.profile, &pair.target, pod, &isolation_labels);
    metadata.at("annotations").copy_from(&copied["metadata"]["annotations"], &[SPEC]);
    helpers::note_hosts(&mut metadata, copied, networking::full_name(&tenant.profile, pod));

    let mut latest = copy.clone();
    let mut taken = pair.charge_usage(usage);
    if is_running && taken.is_err() {
        // What the super cluster has added is in use whether it fits or not. Only growth beyond that is refused.
        tenant.ledger().record(Kind::Pod, pair.key, held(copied).with_bytes(original.size));
        taken = pair.charge_usage(usage);
    }
    if is_running && taken.is_ok() && !has_spec(pod, copied) {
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
    let object = object.as_ref().unwrap_or(copied);
    if let Some(status) = status::with_readiness_gates(pod, object).filter(|_| is_running) {
        tenant.shared.cluster.set_status(Kind::Pod, &latest, object, status).await?;
    }
    taken
}

async fn push_spec(pair: &Pair<'_>, pod: &Value, latest: &mut Arc<Entry>) -> Result<(), Problem> {
    let (tenant, spec) = (pair.tenant, &pod["spec"]);
    creation::check(tenant, pod)?;
    let for_debugging = json!({"ephemeralContainers": spec["ephemeralContainers"]});
    for (kind, name) in references::of(&for_debugging) {
        creation::bring_down(tenant, kind, &Key::new(pair.key.namespace(), &name)).await?;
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
                        translate::container(&mut container, &tenant.profile);
                        copy.list("ephemeralContainers").push(container);
                    }
                }
            }
        }
        if part == Part::Main {
            // Before a new container starts, it must be known as the tenant's and find its downward values.
            let metadata = translate::metadata(&tenant.profile, &pair.target, pod, &[]);
            metadata["annotations"]
                .strings()
                .into_iter()
                .for_each(|(key, value)| object.at("metadata").at("annotations").set(&key, value));
        }
        if object != current {
            *latest = tenant.shared.cluster.update(Kind::Pod, part, &object).await?;
        }
    }
    Ok(())
}

fn each_own_container(copy: &mut Value, spec: &Value, edit: impl Fn(&mut Value, &Value)) {
    for list in SIZED_LISTS {
        for container in copy.each(list) {
            let own = spec[list].find("name", container["name"].text());
            if !own.is_null() {
                edit(container, own);
            }
        }
    }
}

fn take_plain_changes(copy: &mut Value, spec: &Value) {
    each_own_container(copy, spec, |container, own| container.copy_from(own, &["image"]));
    if !spec["activeDeadlineSeconds"].is_null() {
        copy.copy_from(spec, &["activeDeadlineSeconds"]);
    }
    for toleration in spec["tolerations"].items() {
        let is_same =
            |other: &&mut Value| ["key", "operator", "value", "effect"].iter().all(|it| other[*it] == toleration[*it]);
        match copy.each("tolerations").find(is_same) {
            Some(existing) => existing.clone_from(toleration),
            None => copy.list("tolerations").push(toleration.clone()),
        }
    }
}

/// Only amounts that the tenant has set, since the super cluster may have filled in others.
fn take_sizes(copy: &mut Value, spec: &Value) {
    let take = |holder: &mut Value, own: &Value| {
        for section in ["requests", "limits"] {
            for (name, amount) in own["resources"][section].strings() {
                holder.at("resources").at(section).set(&name, amount);
            }
        }
    };
    each_own_container(copy, spec, take);
    take(copy, spec);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_on_either_side_is_noticed_and_a_webhooks_is_not() {
        let pod = |image: &str| json!({"spec": {"containers": [{"name": "a", "image": image}]}});
        let mut copy = pod("mirror/one");
        note_spec(copy.at("metadata"), &pod("one")["spec"], &json!(1));
        assert!(has_spec(&pod("one"), &copy) && !has_spec(&pod("two"), &copy));
        copy.at("metadata").set("generation", 2);
        assert!(!has_spec(&pod("one"), &copy));
    }

    #[test]
    fn containers_that_the_super_cluster_added_are_left_alone() {
        let mut copy = json!({"containers": [{"name": "proxy", "image": "p"}, {"name": "a", "image": "one"}]});
        take_plain_changes(&mut copy, &json!({"containers": [{"name": "a", "image": "two"}]}));
        assert_eq!(copy["containers"], json!([{"name": "proxy", "image": "p"}, {"name": "a", "image": "two"}]));
    }
}
