//! What can change in the spec of a running pod, and how a copy takes it.

use serde_json::Value;
use vc_tenancy::names::short_hash;

use crate::containers::containers;
use crate::json::Json;

/// What of the original's spec the copy has taken, and the generation that the copy had then. The specs themselves
/// can't be compared, because the super cluster's webhooks may have changed the copy's.
pub const SPEC: &str = "tenancy.x-k8s.io/spec";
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

pub fn take_plain_changes(copy: &mut Value, spec: &Value) {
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
pub fn take_sizes(copy: &mut Value, spec: &Value) {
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
    use serde_json::json;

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
