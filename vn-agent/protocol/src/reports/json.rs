//! `/pods` and `/stats/summary`.

use serde_json::{Map, Value, json};

use super::pods::Pods;
use crate::names::PodNames;

const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];
const STATUS_LISTS: [&str; 3] = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];

pub(super) fn pod_list(node_wide: &[u8], pods: &Pods) -> serde_json::Result<String> {
    let list: Value = serde_json::from_slice(node_wide)?;
    let items = tenant_items(&list["items"], "metadata", pods, |pod, names| {
        let mut metadata = pick(&pod["metadata"], "name namespace uid creationTimestamp deletionTimestamp");
        let labels = pod["metadata"]["labels"].as_object().into_iter().flatten();
        let labels = labels.filter(|(key, _)| !key.contains("tenancy.x-k8s.io/"));
        metadata["labels"] = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
        // Volumes, environment and accounts are rewritten on the way down, so they describe the super pod.
        let mut spec = pick(&pod["spec"], "nodeName restartPolicy terminationGracePeriodSeconds");
        for list in CONTAINER_LISTS {
            let fields = "name image imagePullPolicy command args workingDir ports resources restartPolicy stdin tty";
            copy_containers(&pod["spec"], list, names, fields, &mut spec);
        }
        let mut status = pick(&pod["status"], "phase reason hostIP hostIPs podIP podIPs startTime qosClass");
        // A condition's message may list hidden containers.
        let conditions = items(&pod["status"]["conditions"]);
        status["conditions"] = conditions.map(|it| pick(it, "type status reason lastTransitionTime")).collect();
        for list in STATUS_LISTS {
            let fields = "name state lastState ready started restartCount image imageID containerID";
            copy_containers(&pod["status"], list, names, fields, &mut status);
        }
        json!({"metadata": metadata, "spec": spec, "status": status})
    })?;
    Ok(json!({"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": items}).to_string())
}

pub(super) fn summary(node_wide: &[u8], pods: &Pods) -> serde_json::Result<String> {
    let summary: Value = serde_json::from_slice(node_wide)?;
    let items = tenant_items(&summary["pods"], "podRef", pods, |pod, names| {
        let mut kept = pick(pod, "podRef startTime cpu memory io swap network volume ephemeral-storage process_stats");
        copy_containers(pod, "containers", names, "name startTime cpu memory io swap rootfs logs", &mut kept);
        kept
    })?;
    // The node's totals are what `kubectl top node` shows.
    Ok(json!({"node": pick(&summary["node"], "nodeName startTime cpu memory"), "pods": items}).to_string())
}

/// The entries of `list` whose `reference` field names one of `pods`, cut by `cut` and scrubbed.
fn tenant_items(
    list: &Value,
    reference: &str,
    pods: &Pods,
    cut: impl Fn(&Value, &PodNames) -> Value,
) -> serde_json::Result<Vec<Value>> {
    let owned = items(list).filter_map(|item| {
        let names = pods.get(item[reference]["namespace"].as_str()?, item[reference]["name"].as_str()?)?;
        (item[reference]["uid"] == names.super_uid.as_str()).then_some((item, names))
    });
    owned.map(|(item, names)| serde_json::from_str(&names.scrub(&cut(item, names).to_string()))).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn pick(object: &Value, fields: &str) -> Value {
    let present = fields.split(' ').filter_map(|field| Some((field.to_owned(), object.get(field)?.clone())));
    Value::Object(present.collect::<Map<_, _>>())
}

fn copy_containers(from: &Value, list: &str, names: &PodNames, fields: &str, to: &mut Value) {
    let visible = items(&from[list]).filter(|it| it["name"].as_str().is_some_and(|name| names.has_container(name)));
    let visible: Vec<_> = visible.map(|container| pick(container, fields)).collect();
    if !visible.is_empty() || list == "containers" {
        to[list] = visible.into();
    }
}
