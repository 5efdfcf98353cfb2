//! The start gate: which pods get it, and what a tenant is told about a pod that it holds back.

use std::time::Duration;

use serde_json::Value;
use vc_tenancy::gate::{self, Wait};

use crate::api::{ApiError, Key};
use crate::cache::field;
use crate::clock::seconds_since;
use crate::engine::{Next, warn_as};
use crate::json::Json;
use crate::kinds::Kind;
use crate::settings::Settings;
use crate::tenant::Tenant;

/// A daemon that can't open the gate says why well within this.
const PATIENCE: Duration = Duration::from_secs(15);
/// Events expire, and the pod may go on waiting.
const REMINDER: Duration = Duration::from_secs(300);

/// The command of the gate for a copy with this spec, if it needs one.
pub fn command(settings: &Settings, spec: &Value) -> Option<Vec<&'static str>> {
    gate::command(Wait {
        routes: settings.gated_runtime_classes.iter().any(|class| spec["runtimeClassName"] == **class),
        // A pod on the node's network has no interface of its own to guard.
        firewall: settings.firewall_gate && spec["hostNetwork"] != true,
    })
}

/// Speaks for a daemon that is not there to do so. Returns when to look again.
pub async fn explain_wait(tenant: &Tenant, key: &Key, copy: &Value) -> Next {
    match waited(copy) {
        None => return Next::Rest,
        Some(time) if time < PATIENCE => return Next::After(PATIENCE.saturating_sub(time)),
        Some(_) => {}
    }
    match has_daemon_spoken(tenant, copy).await {
        Ok(true) => {}
        Ok(false) => {
            let (reason, message) = silence(copy);
            warn_as(tenant, Kind::Pod, key, reason, &message).await;
        }
        Err(error) => {
            tracing::debug!(tenant = %tenant.profile, %key, %error, "can't read a waiting pod's events");
            return Next::After(PATIENCE);
        }
    }
    Next::After(REMINDER)
}

/// For how long the gate has been running, if it is.
fn waited(copy: &Value) -> Option<Duration> {
    if !copy["metadata"]["deletionTimestamp"].is_null() || super::has_ended(copy) {
        return None;
    }
    let status = copy["status"]["initContainerStatuses"].find("name", gate::CONTAINER);
    let seconds = seconds_since(&status["state"]["running"]["startedAt"])?;
    // The node's clock may be ahead.
    Some(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

async fn has_daemon_spoken(tenant: &Tenant, copy: &Value) -> Result<bool, ApiError> {
    let path = Kind::Event.resource().collection(copy["metadata"]["namespace"].text());
    let filter = format!("fieldSelector=involvedObject.uid%3D{}", copy["metadata"]["uid"].text());
    let mut has_spoken = false;
    let listed = tenant.shared.cluster.api.list(&path, &filter, |fields| {
        let reason: String = field(&fields, "reason").unwrap_or_default();
        has_spoken |= [gate::FAILURE, gate::FIREWALL_FAILURE].contains(&reason.as_str());
        Ok(())
    });
    listed.await?;
    Ok(has_spoken)
}

/// The event's reason and message. They follow the pod's own gate, since the settings may have changed since.
fn silence(copy: &Value) -> (&'static str, String) {
    let command = copy["spec"]["initContainers"].find("name", gate::CONTAINER)["command"].items();
    let (reason, awaited) = if command.iter().map(Json::text).eq(gate::COMMAND) {
        (gate::FAILURE, "Service rules")
    } else {
        (gate::FIREWALL_FAILURE, "firewall")
    };
    let node = copy["spec"]["nodeName"].text();
    let message = format!(
        "The pod waits for its {awaited}: the kata-routes daemon of node {node} has not answered. \
         The cluster's operator can see why with `kubectl vc doctor`."
    );
    (reason, message)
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

    #[test]
    fn only_a_running_gate_counts_as_waiting() {
        let copy = |state| json!({"status": {"initContainerStatuses": [{"name": gate::CONTAINER, "state": state}]}});
        let since = |time: &str| copy(json!({"running": {"startedAt": time}}));
        assert!(waited(&since("2020-01-01T00:00:00Z")) > Some(PATIENCE));
        assert_eq!(waited(&since("2999-01-01T00:00:00Z")), Some(Duration::ZERO));
        assert_eq!(waited(&copy(json!({"terminated": {"startedAt": "2020-01-01T00:00:00Z"}}))), None);
        let mut leaving = since("2020-01-01T00:00:00Z");
        leaving.at("metadata").set("deletionTimestamp", "2020-01-02T00:00:00Z");
        assert_eq!(waited(&leaving), None);
    }

    #[test]
    fn the_reason_names_what_is_awaited() {
        let reason = |routes, firewall| {
            let gate = json!({"name": gate::CONTAINER, "command": gate::command(Wait { routes, firewall })});
            silence(&json!({"spec": {"initContainers": [gate]}})).0
        };
        assert_eq!(reason(true, false), gate::FAILURE);
        assert_eq!([reason(false, true), reason(true, true)], [gate::FIREWALL_FAILURE; 2]);
    }
}
