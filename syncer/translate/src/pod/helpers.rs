//! The init containers that the syncer adds and hides. They meet `restricted` if the pod does, and change neither its
//! QoS class nor its requests and limits as a whole.

use serde_json::{Value, json};
use vc_tenancy::{gate, restricted_security_context};

use crate::containers::containers;
use crate::hosts;
use crate::json::Json;
use crate::policy::pod::HOSTS;
use crate::policy::quantity::Quantity;

const HOSTS_FILE: &str = "/etc/hosts";
/// Annotation: a guest's hosts file.
const HOSTS_NOTE: &str = "tenancy.x-k8s.io/hosts";

/// The most that a helper gets of a resource.
struct Ceiling {
    resource: &'static str,
    request: &'static str,
    limit: &'static str,
    /// Both, in a Guaranteed pod. It stays reserved if the pod is resized to less.
    guaranteed: &'static str,
}

const CEILINGS: [Ceiling; 2] = [
    Ceiling { resource: "cpu", request: "10m", limit: "1", guaranteed: "100m" },
    Ceiling { resource: "memory", request: "16Mi", limit: "64Mi", guaranteed: "32Mi" },
];

pub fn add_gate(spec: &mut Value, pod: &Value, image: &str, command: &[&str]) {
    spec.list("initContainers").insert(0, helper(gate::CONTAINER, command, pod, image));
}

pub fn add_hosts_writer(spec: &mut Value, pod: &Value, image: &str, full_name: &str) {
    let mut writer = helper(HOSTS, &["vc-syncer", "write-hosts", "--", full_name, "/out/hosts"], pod, image);
    // The file is root's wherever root could write it. Other pods may be held to a policy that forbids root.
    if containers(&pod["spec"]).any(|container| may_run_as_root(&pod["spec"], container)) {
        writer
            .at("securityContext")
            .copy_from(&json!({"runAsUser": 0, "runAsNonRoot": false}), &["runAsUser", "runAsNonRoot"]);
    }
    add_hosts(spec, writer, json!({"name": HOSTS, "emptyDir": {}}));
}

fn may_run_as_root(spec: &Value, container: &Value) -> bool {
    let setting = |name| [container, spec].map(|it| &it["securityContext"][name]).into_iter().find(|it| !it.is_null());
    setting("runAsNonRoot").is_none_or(|it| *it == false) && setting("runAsUser").is_none_or(|it| *it == 0)
}

/// Kata 3 makes an emptyDir inside the guest, where the kubelet can't find a `subPath`. So a guest's hosts file comes
/// from an annotation, which [`note_hosts`] completes once the pod has an address, and a helper waits for that.
pub fn add_hosts_waiter(spec: &mut Value, pod: &Value, image: &str) {
    let waiter = helper(HOSTS, &["vc-syncer", "await-hosts", "/out/hosts"], pod, image);
    let item = json!({"path": "hosts", "fieldRef": {"fieldPath": format!("metadata.annotations['{HOSTS_NOTE}']")}});
    add_hosts(spec, waiter, json!({"name": HOSTS, "downwardAPI": {"items": [item]}}));
}

/// Puts the hosts file into the metadata meant for this copy, if it reads one from there.
pub fn note_hosts(metadata: &mut Value, copy: &Value, full_name: Option<String>) {
    let is_read = !copy["spec"]["volumes"].find("name", HOSTS)["downwardAPI"].is_null();
    if let Some(full_name) = full_name.filter(|_| is_read) {
        metadata.at("annotations").set(HOSTS_NOTE, hosts::of_pod(copy, &full_name));
    }
}

/// A kubelet leaves `/etc/hosts` alone in a container that mounts something there.
fn add_hosts(spec: &mut Value, mut helper: Value, volume: Value) {
    for list in ["initContainers", "containers"] {
        for container in spec.each(list).filter(|it| it["volumeMounts"].find("mountPath", HOSTS_FILE).is_null()) {
            container.list("volumeMounts").push(json!({"name": HOSTS, "mountPath": HOSTS_FILE, "subPath": "hosts"}));
        }
    }
    helper.set("volumeMounts", json!([{"name": HOSTS, "mountPath": "/out"}]));
    spec.list("initContainers").insert(0, helper);
    spec.list("volumes").push(volume);
}

fn helper(name: &str, command: &[&str], pod: &Value, image: &str) -> Value {
    let mut container = json!({
        "name": name,
        "image": image,
        // vn-agent has brought the image to every node, with credentials that tenants' namespaces lack. From
        // Kubernetes 1.35 that is not enough, and the operator names an image that needs none.
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "securityContext": restricted_security_context(),
    });
    // The pod's own profile was not written for a helper. Naming one always would bar nodes without AppArmor.
    if pod["spec"]["securityContext"]["appArmorProfile"]["type"] == "Localhost" {
        container.at("securityContext").set("appArmorProfile", json!({"type": "RuntimeDefault"}));
    }
    container.set("resources", resources(pod));
    container
}

/// One container without a limit lifts the whole pod's, and one without a request is refused under a ResourceQuota.
/// So a helper has each amount that all of the pod's own containers have, and no more than the largest of them.
fn resources(pod: &Value) -> Value {
    let spec = &pod["spec"];
    let is_guaranteed = pod["status"]["qosClass"] == "Guaranteed" && spec["resources"].is_null();
    let mut resources = Value::Null;
    for Ceiling { resource, request, limit, guaranteed } in CEILINGS {
        for (section, ceiling) in [("requests", request), ("limits", limit)] {
            let amounts = |list: &str| spec[list].items().iter().map(move |it| &it["resources"][section][resource]);
            let have_all = amounts("initContainers").chain(amounts("containers")).all(|amount| !amount.is_null());
            if let Some(largest) = amounts("containers").max_by_key(|it| Quantity::of(it)).filter(|_| have_all) {
                let ceiling = json!(if is_guaranteed { guaranteed } else { ceiling });
                let amount = if Quantity::of(largest) < Quantity::of(&ceiling) { largest.clone() } else { ceiling };
                resources.at(section).set(resource, amount);
            }
        }
    }
    resources
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sized(class: &str, init: &[&Value], containers: &[&Value]) -> Value {
        let list = |sizes: &[&Value]| sizes.iter().map(|size| json!({"resources": size})).collect::<Value>();
        let spec = json!({"initContainers": list(init), "containers": list(containers)});
        resources(&json!({"spec": spec, "status": {"qosClass": class}}))
    }

    #[test]
    fn a_helper_has_a_limit_only_if_every_container_has() {
        let capped = json!({"requests": {"cpu": "1m", "memory": "1Gi"}, "limits": {"memory": "2Gi"}});
        let free = json!({"requests": {"cpu": "2m"}});
        assert_eq!(
            sized("Burstable", &[&capped], &[&capped]),
            json!({"requests": {"cpu": "1m", "memory": "16Mi"}, "limits": {"memory": "64Mi"}})
        );
        assert_eq!(sized("Burstable", &[&free], &[&capped]), json!({"requests": {"cpu": "1m"}}));
        assert_eq!(sized("Burstable", &[], &[&capped, &free]), json!({"requests": {"cpu": "2m"}}));
        assert_eq!(sized("BestEffort", &[], &[&json!({})]), Value::Null);
    }

    #[test]
    fn a_guaranteed_pod_stays_so_and_its_smallest_container_does_not_starve_the_helper() {
        let fixed = |cpu: &str, memory: &str| {
            let amounts = json!({"cpu": cpu, "memory": memory});
            json!({"requests": amounts, "limits": amounts})
        };
        assert_eq!(sized("Guaranteed", &[], &[&fixed("1m", "8Mi"), &fixed("50m", "1Gi")]), fixed("50m", "32Mi"));
    }
}
