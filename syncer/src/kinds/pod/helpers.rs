//! The init containers that the syncer adds and hides. They meet `restricted`, and keep the pod's QoS class.

use serde_json::{Value, json};
use vc_tenancy::gate;

use crate::json::Json;
use crate::policy::pod::HOSTS;
use crate::policy::quantity::Quantity;

const HOSTS_FILE: &str = "/etc/hosts";

pub fn add_gate(spec: &mut Value, pod: &Value, image: &str) {
    spec.list("initContainers").insert(0, helper(gate::CONTAINER, &gate::COMMAND, pod, image));
}

/// A kubelet leaves `/etc/hosts` alone in a container that mounts something there.
pub fn add_hosts_writer(spec: &mut Value, pod: &Value, image: &str, full_name: &str) {
    for list in ["initContainers", "containers"] {
        for container in spec.each(list).filter(|it| it["volumeMounts"].find("mountPath", HOSTS_FILE).is_null()) {
            container.list("volumeMounts").push(json!({"name": HOSTS, "mountPath": HOSTS_FILE, "subPath": "hosts"}));
        }
    }
    let mut writer = helper(HOSTS, &["vc-syncer", "write-hosts", "--", full_name, "/out/hosts"], pod, image);
    writer.set("volumeMounts", json!([{"name": HOSTS, "mountPath": "/out"}]));
    spec.list("initContainers").insert(0, writer);
    spec.list("volumes").push(json!({"name": HOSTS, "emptyDir": {}}));
}

fn helper(name: &str, command: &[&str], pod: &Value, image: &str) -> Value {
    let mut container = json!({
        "name": name,
        "image": image,
        // vn-agent has brought the image to every node, with credentials that tenants' namespaces lack.
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    if pod["status"]["qosClass"] == "Guaranteed" && pod["spec"]["resources"].is_null() {
        // No more than a container has, so that the pod as a whole asks for the same.
        let limits = &pod["spec"]["containers"][0]["resources"]["limits"];
        let at_most = |resource: &str, enough: Value| {
            if Quantity::of(&limits[resource]) < Quantity::of(&enough) { limits[resource].clone() } else { enough }
        };
        let amounts = json!({"cpu": at_most("cpu", json!("100m")), "memory": at_most("memory", json!("32Mi"))});
        container.set("resources", json!({"requests": amounts, "limits": amounts}));
    }
    container
}
