//! What can change in the spec of a running pod, and how a copy takes it.

use serde_json::Value;
use vc_tenancy::names::short_hash;

use crate::containers::containers;
use crate::json::Json;
use crate::policy::pod::Edit;

/// What of the original's spec the copy has taken, the generation that the copy had then, and digests of each container's
/// image and size. The specs themselves can't be compared, because the super cluster's webhooks may have changed the copy's.
pub const SPEC: &str = "tenancy.x-k8s.io/spec";
const CONTAINER_FIELDS: [&str; 2] = ["image", "resources"];
const SIZED_LISTS: [&str; 2] = ["initContainers", "containers"];

fn digest(spec: &Value) -> String {
    let containers: Vec<_> = containers(spec).map(|it| (&it["name"], &it["image"], &it["resources"])).collect();
    let changeable = (containers, &spec["resources"], &spec["tolerations"], &spec["activeDeadlineSeconds"]);
    short_hash(&serde_json::to_string(&changeable).unwrap_or_default(), 12)
}

fn digest_of(container: &Value, field: &str) -> String {
    short_hash(&container[field].to_string(), 8)
}

pub fn note_spec(metadata: &mut Value, spec: &Value, generation: &Value) {
    let has_ephemeral_containers = *generation == 1 && !spec["ephemeralContainers"].items().is_empty();
    let mut words = vec![digest(spec), generation.as_i64().unwrap_or(0).to_string()];
    for container in SIZED_LISTS.into_iter().flat_map(|list| spec[list].items()) {
        words.extend(CONTAINER_FIELDS.map(|field| digest_of(container, field)));
    }
    metadata.at("annotations").set(SPEC, (!has_ephemeral_containers).then(|| words.join(" ")));
}

/// Whether the copy has the original's spec, and nobody else has changed it since.
pub fn has_spec(pod: &Value, copy: &Value) -> bool {
    valid_note(copy).is_some_and(|(taken, _)| taken == digest(&pod["spec"]))
}

/// The original's spec without the images and sizes that the copy has taken, and that a webhook may have rewritten.
pub fn not_yet_taken(spec: &Value, copy: &Value) -> Value {
    let mut spec = spec.clone();
    let Some((_, mut digests)) = valid_note(copy) else { return spec };
    for list in SIZED_LISTS {
        for container in spec.each(list) {
            for field in CONTAINER_FIELDS {
                if digests.next() == Some(&digest_of(container, field)) {
                    container.unset(field);
                }
            }
        }
    }
    spec
}

/// What bringing the copy up to this spec would do.
pub fn edit_of(spec: &Value, copy: &Value) -> Edit {
    let (changed, copied) = (not_yet_taken(spec, copy), &copy["spec"]);
    let changes = |field| SIZED_LISTS.iter().flat_map(|list| changed[list].items()).any(|it| !it[field].is_null());
    let is_new = |container: &Value| copied["ephemeralContainers"].find("name", container["name"].text()).is_null();
    Edit {
        starts_container: changes("image") || spec["ephemeralContainers"].items().iter().any(is_new),
        resizes: changes("resources") || spec["resources"] != copied["resources"],
    }
}

/// The digests of the whole and of its parts, unless someone else has changed the copy since.
fn valid_note(copy: &Value) -> Option<(&str, impl Iterator<Item = &str>)> {
    let mut words = copy["metadata"]["annotations"][SPEC].text().split(' ');
    let (whole, generation) = (words.next()?, words.next()?);
    copy["metadata"]["generation"].as_i64().is_none_or(|now| generation.parse() == Ok(now)).then_some((whole, words))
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
    each_own_container(copy, spec, |container, own| {
        if !own["image"].is_null() {
            container.copy_from(own, &["image"]);
        }
    });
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
    use crate::policy::pod::check_edit;
    use crate::testing::profile;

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
    fn an_update_leaves_a_webhooks_image_alone_unless_it_changes_that_image() {
        let spec = |a: &str, b: &str| json!({"containers": [{"name": "a", "image": a}, {"name": "b", "image": b}]});
        let mut copy = json!({"metadata": {"generation": 1}, "spec": spec("mirror/one", "mirror/one")});
        note_spec(copy.at("metadata"), &spec("one", "one"), &json!(1));
        let updated = |copy: &Value| {
            let mut updated = copy["spec"].clone();
            take_plain_changes(&mut updated, &not_yet_taken(&spec("one", "two"), copy));
            updated
        };
        assert_eq!(updated(&copy), spec("mirror/one", "two"));
        // Someone else has edited the copy since.
        copy.at("metadata").set("generation", 2);
        assert_eq!(updated(&copy), spec("one", "two"));
    }

    #[test]
    fn an_edit_is_judged_by_what_it_changes() {
        // Admitted under a looser policy.
        let container = json!({"name": "a", "image": "one", "resources": {"requests": {"cpu": "1"}}});
        let spec = json!({"hostPID": true, "runtimeClassName": "withdrawn", "containers": [container]});
        let mut copy = json!({"metadata": {"generation": 1}, "spec": spec});
        note_spec(copy.at("metadata"), &spec, &json!(1));
        let is_allowed = |pod_security: &str, edit: fn(&mut Value)| {
            let (mut edited, mut profile) = (spec.clone(), profile(json!({})));
            edit(&mut edited);
            profile.policy.pod_security = serde_json::from_value(json!(pod_security)).unwrap();
            check_edit(&profile, &edited, edit_of(&edited, &copy)).is_ok()
        };
        assert!(is_allowed("baseline", |spec| spec["activeDeadlineSeconds"] = json!(5)));
        assert!(is_allowed("baseline", |spec| spec["containers"][0]["resources"]["requests"]["cpu"] = json!("2")));
        assert!(is_allowed("privileged", |spec| spec["containers"][0]["image"] = json!("two")));
        assert!(!is_allowed("baseline", |spec| spec["containers"][0]["image"] = json!("two")));
        assert!(!is_allowed("baseline", |spec| spec["ephemeralContainers"] = json!([{"name": "debug"}])));
    }

    #[test]
    fn containers_that_the_super_cluster_added_are_left_alone() {
        let mut copy = json!({"containers": [{"name": "proxy", "image": "p"}, {"name": "a", "image": "one"}]});
        take_plain_changes(&mut copy, &json!({"containers": [{"name": "a", "image": "two"}]}));
        assert_eq!(copy["containers"], json!([{"name": "proxy", "image": "p"}, {"name": "a", "image": "two"}]));
    }
}
