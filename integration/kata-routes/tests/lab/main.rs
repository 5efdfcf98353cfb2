//! kata-routes as the chart installs it, with a real kubelet and containerd. Kata is a stand-in.

mod firewall;
mod routing;

use serde_json::{Value, json};

fn kata(mut spec: Value) -> Value {
    spec["runtimeClassName"] = json!("kata");
    spec
}
