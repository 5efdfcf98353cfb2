//! Which pods get the start gate.

use serde_json::Value;
use vc_tenancy::gate::{self, Wait};

use crate::settings::Settings;

/// The command of the gate for a copy with this spec, if it needs one.
pub fn command(settings: &Settings, spec: &Value) -> Option<Vec<&'static str>> {
    gate::command(Wait {
        routes: settings.gated_runtime_classes.iter().any(|class| spec["runtimeClassName"] == **class),
        // A pod on the node's network has no interface of its own to guard.
        firewall: settings.firewall_gate && spec["hostNetwork"] != true,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::settings;

    #[test]
    fn a_pod_waits_for_what_it_needs() {
        for (enforced, spec, expected) in [
            (false, json!({}), None),
            (false, json!({"runtimeClassName": "kata"}), Some("kata-routes gate")),
            (true, json!({"runtimeClassName": "other"}), Some("kata-routes gate --wait-for=firewall")),
            (true, json!({"runtimeClassName": "kata"}), Some("kata-routes gate --wait-for=routes,firewall")),
            (true, json!({"hostNetwork": true}), None),
        ] {
            let command = command(&settings(json!({"firewallGate": enforced})), &spec);
            assert_eq!(command.map(|words| words.join(" ")).as_deref(), expected, "{spec}");
        }
    }
}
