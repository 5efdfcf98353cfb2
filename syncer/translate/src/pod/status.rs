//! A pod's status as its tenant would have it from a kubelet of its own.

use serde_json::{Value, json};

use super::changes;
use crate::Profile;
use crate::containers::containers;
use crate::json::Json;

/// The conditions that a scheduler or a kubelet sets. All others are the tenant's own.
const SYSTEM_CONDITIONS: [&str; 9] = [
    "PodScheduled",
    "PodReadyToStartContainers",
    "Initialized",
    "ContainersReady",
    "Ready",
    "PodResizePending",
    "PodResizeInProgress",
    "AllContainersRestarting",
    DISRUPTION,
];
/// Either side can set this one.
const DISRUPTION: &str = "DisruptionTarget";
const STATUS_LISTS: [(&str, &str); 3] = [
    ("initContainerStatuses", "initContainers"),
    ("containerStatuses", "containers"),
    ("ephemeralContainerStatuses", "ephemeralContainers"),
];

fn is_system(condition: &Value) -> bool {
    SYSTEM_CONDITIONS.contains(&condition["type"].text())
}

/// Whether the super cluster's scheduler or a kubelet has had a say.
pub fn was_created(profile: &Profile, pod: &Value) -> bool {
    if profile.policy.leaves_to_tenant(&pod["spec"]) {
        return !pod["status"]["startTime"].is_null();
    }
    let scheduled = pod["status"]["conditions"].find("type", "PodScheduled");
    !scheduled.is_null() && scheduled["reason"] != "SchedulingGated"
}

pub fn translate(profile: &Profile, pod: &Value, copy: &Value) -> Value {
    let (spec, before, mut status) = (&pod["spec"], &pod["status"], copy["status"].clone());
    let hidden: Vec<&str> = containers(&copy["spec"])
        .map(|container| container["name"].text())
        .filter(|name| !containers(spec).any(|own| own["name"] == *name))
        .collect();
    let reword = |holder: &mut Value| {
        if let Some(Value::String(message)) = holder.get_mut("message") {
            let uids = (copy["metadata"]["uid"].text(), pod["metadata"]["uid"].text());
            let text = profile.in_tenant_names(message, pod["metadata"]["namespace"].text());
            *message = without_names(&if uids.0.is_empty() { text } else { text.replace(uids.0, uids.1) }, &hidden);
        }
    };
    // Generations count each side's own changes.
    let observe = |holder: &mut Value, earlier: &Value| {
        let seen = holder.unset("observedGeneration");
        let is_current = seen == copy["metadata"]["generation"] && changes::has_spec(pod, copy);
        if !seen.is_null() {
            holder.set(
                "observedGeneration",
                if is_current { &pod["metadata"]["generation"] } else { &earlier["observedGeneration"] }.clone(),
            );
        }
    };

    status.copy_from(before, &["qosClass", "resourceClaimStatuses", "extendedResourceClaimStatus"]);
    // An apiserver refuses a new one for a pod that is bound.
    if !spec["nodeName"].is_null() {
        status.copy_from(before, &["nominatedNodeName"]);
    }
    reword(&mut status);
    observe(&mut status, before);
    let has_init_containers = !spec["initContainers"].items().is_empty();
    for (list, own_list) in STATUS_LISTS {
        let Value::Array(mut entries) = status.unset(list) else { continue };
        entries.retain(|entry| !hidden.contains(&entry["name"].text()));
        for entry in &mut entries {
            let own = spec[own_list].find("name", entry["name"].text());
            let is_own = |mount: &&Value| !own["volumeMounts"].find("mountPath", mount["mountPath"].text()).is_null();
            entry.set_or_omit(
                "volumeMounts",
                entry["volumeMounts"].items().iter().filter(is_own).cloned().collect::<Value>(),
            );
            if let Some(waiting) = entry.pointer_mut("/state/waiting") {
                reword(waiting);
                if !has_init_containers && waiting["reason"] == "PodInitializing" {
                    waiting.set("reason", "ContainerCreating");
                }
            }
        }
        status.set_or_omit(list, entries);
    }

    let mut theirs = status.unset("conditions");
    let is_kept =
        |own: &&Value| !is_system(own) || (own["type"] == DISRUPTION && theirs.find("type", DISRUPTION).is_null());
    let mut conditions: Vec<Value> = before["conditions"].items().iter().filter(is_kept).cloned().collect();
    for mut condition in theirs.as_array_mut().map(std::mem::take).into_iter().flatten().filter(is_system) {
        let earlier = before["conditions"].find("type", condition["type"].text());
        reword(&mut condition);
        observe(&mut condition, earlier);
        let is_about_hidden = condition["type"] == "Initialized" && !has_init_containers && !hidden.is_empty();
        // Once true, it has the reason that the pod would have had anyway.
        if is_about_hidden && condition["status"] != "True" {
            condition.copy_from(&json!({"status": "True"}), &["status", "reason", "message"]);
        }
        // Binding has already said that it is scheduled, at a time of its own.
        let is_known = earlier["status"] == "True" && condition["status"] == "True";
        if is_known && (is_about_hidden || condition["type"] == "PodScheduled") {
            condition.copy_from(earlier, &["lastTransitionTime"]);
        }
        conditions.push(condition);
    }
    if conditions.iter().all(|condition| condition["type"] != "PodScheduled") {
        conditions.extend(before["conditions"].items().iter().filter(|own| own["type"] == "PodScheduled").cloned());
    }
    status.set_or_omit("conditions", conditions);
    status
}

/// Takes names out of the lists that a kubelet writes, such as `[a b]`.
fn without_names(message: &str, names: &[&str]) -> String {
    match message.strip_suffix(']').and_then(|message| message.rsplit_once('[')) {
        Some((start, list)) if !names.is_empty() => {
            format!("{start}[{}]", list.split(' ').filter(|name| !names.contains(name)).collect::<Vec<_>>().join(" "))
        }
        _ => message.to_owned(),
    }
}

/// The final status of a pod whose copy has gone.
pub fn ended(mut status: Value, was_asked_for: bool, now: &str) -> Value {
    if matches!(status["phase"].text(), "Succeeded" | "Failed") {
        return status;
    }
    status.set("phase", "Failed");
    for condition in status.each("conditions").filter(|it| matches!(it["type"].text(), "Ready" | "ContainersReady")) {
        *condition =
            json!({"type": condition["type"], "status": "False", "reason": "PodFailed", "lastTransitionTime": now});
    }
    if !was_asked_for && status["conditions"].find("type", DISRUPTION).is_null() {
        let message = "the pod was deleted in the shared cluster";
        let condition = json!({"type": DISRUPTION, "status": "True", "reason": "DeletionByPodGC", "message": message, "lastTransitionTime": now});
        status.list("conditions").push(condition);
        status.set("message", message);
    }
    status
}

/// The copy's status with the tenant's conditions for its readiness gates, which the kubelet then takes into account.
pub fn with_readiness_gates(pod: &Value, copy: &Value) -> Option<Value> {
    let mut status = None;
    for gate in pod["spec"]["readinessGates"].items().iter().map(|gate| gate["conditionType"].text()) {
        let [own, copied] = [pod, copy].map(|object| object["status"]["conditions"].find("type", gate));
        if own["status"] != copied["status"] && !SYSTEM_CONDITIONS.contains(&gate) {
            let conditions = status.get_or_insert_with(|| copy["status"].clone()).list("conditions");
            conditions.retain(|condition| condition["type"] != gate);
            conditions.extend((!own.is_null()).then(|| json!({"type": gate, "status": own["status"]})));
        }
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    fn pod() -> Value {
        json!({
            "metadata": {"namespace": "shop", "uid": "own-uid", "generation": 3},
            "spec": {"containers": [{"name": "a"}], "readinessGates": [{"conditionType": "warm"}, {"conditionType": "Ready"}]},
            "status": {"qosClass": "BestEffort", "conditions": [{"type": "warm", "status": "True"}]},
        })
    }

    fn copy() -> Value {
        let waiting = json!({"waiting": {"reason": "PodInitializing", "message": "pod=p_key-shop(real-uid)"}});
        let mut copy = json!({
            "metadata": {"uid": "real-uid", "generation": 1},
            "spec": {"initContainers": [{"name": "gate"}], "containers": [{"name": "a"}, {"name": "proxy"}]},
            "status": {
                "qosClass": "Burstable",
                "observedGeneration": 1,
                "future": 7,
                "initContainerStatuses": [{"name": "gate"}],
                "containerStatuses": [{"name": "a", "state": waiting, "volumeMounts": [{"mountPath": "/etc/hosts"}]}, {"name": "proxy"}],
                "conditions": [
                    {"type": "Initialized", "status": "False", "message": "incomplete: [gate]"},
                    {"type": "Ready", "status": "False", "message": "unready: [a proxy]"},
                    {"type": "operator.test/registered", "status": "True"},
                ],
            },
        });
        changes::note_spec(copy.at("metadata"), &pod()["spec"], &json!(1));
        copy
    }

    #[test]
    fn it_is_what_the_tenants_own_kubelet_would_report() {
        let waiting = json!({"waiting": {"reason": "ContainerCreating", "message": "pod=p_shop(own-uid)"}});
        let expected = json!({
            "qosClass": "BestEffort",
            "observedGeneration": 3,
            "future": 7,
            "containerStatuses": [{"name": "a", "state": waiting}],
            "conditions": [
                {"type": "warm", "status": "True"},
                {"type": "Initialized", "status": "True"},
                {"type": "Ready", "status": "False", "message": "unready: [a]"},
            ],
        });
        let mut settled = pod();
        settled.set("status", translate(&profile(json!({})), &pod(), &copy()));
        assert_eq!(settled["status"], expected);
        assert_eq!(translate(&profile(json!({})), &settled, &copy()), expected);
    }

    #[test]
    fn a_finished_pod_with_hidden_containers_is_initialized_for_the_usual_reason() {
        let (mut copy, done) = (copy(), json!({"type": "Initialized", "status": "True", "reason": "PodCompleted"}));
        copy.at("status").set("conditions", json!([done]));
        assert_eq!(*translate(&profile(json!({})), &pod(), &copy)["conditions"].find("type", "Initialized"), done);
    }

    #[test]
    fn a_nomination_comes_up_while_the_pod_has_no_node() {
        let (mut pod, mut copy) = (pod(), copy());
        copy.at("status").set("nominatedNodeName", "n");
        assert_eq!(translate(&profile(json!({})), &pod, &copy)["nominatedNodeName"], "n");
        pod.at("spec").set("nodeName", "other");
        assert!(translate(&profile(json!({})), &pod, &copy)["nominatedNodeName"].is_null());
    }

    #[test]
    fn a_gate_goes_down_once_and_can_not_forge_readiness() {
        let mut copy = copy();
        copy.set("status", with_readiness_gates(&pod(), &copy));
        assert_eq!(copy["status"]["conditions"].find("type", "warm")["status"], "True");
        assert_eq!(copy["status"]["conditions"].find("type", "Ready")["status"], "False");
        assert_eq!(with_readiness_gates(&pod(), &copy), None);
    }

    #[test]
    fn a_lost_pod_has_failed_and_a_finished_one_has_not() {
        let lost = ended(json!({"phase": "Running"}), false, "");
        assert_eq!((lost["phase"].text(), lost["conditions"][0]["type"].text()), ("Failed", DISRUPTION));
        assert_eq!(ended(json!({"phase": "Succeeded"}), false, ""), json!({"phase": "Succeeded"}));
    }
}
