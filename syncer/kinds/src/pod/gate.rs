//! The start gate: what a tenant is told about a pod that it holds back.

use std::time::Duration;

use serde_json::Value;
use syncer_cache::api::{ApiError, field};
use syncer_cache::clock::seconds_since;
use syncer_engine::{Context, EVENTS, Next, warn_as};
use syncer_translate::Key;
use syncer_translate::json::Json;
use syncer_translate::pod::has_ended;
use vc_tenancy::gate;

use crate::catalog::POD;

/// A daemon that can't open the gate says why well within this.
const PATIENCE: Duration = Duration::from_secs(15);
/// Events expire, and the pod may go on waiting.
const REMINDER: Duration = Duration::from_secs(300);

/// Speaks for a daemon that is not there to do so. Returns when to look again.
pub async fn explain_wait(tenant: &Context, key: &Key, copy: &Value) -> Next {
    match waited(copy) {
        None => return Next::Rest,
        Some(time) if time < PATIENCE => return Next::After(PATIENCE.saturating_sub(time)),
        Some(_) => {}
    }
    match has_daemon_spoken(tenant, copy).await {
        Ok(true) => {}
        Ok(false) => {
            let (reason, message) = silence(copy);
            warn_as(tenant, POD, key, reason, &message).await;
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
    if !copy["metadata"]["deletionTimestamp"].is_null() || has_ended(copy) {
        return None;
    }
    let status = copy["status"]["initContainerStatuses"].find("name", gate::CONTAINER);
    let seconds = seconds_since(&status["state"]["running"]["startedAt"])?;
    // The node's clock may be ahead.
    Some(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

async fn has_daemon_spoken(tenant: &Context, copy: &Value) -> Result<bool, ApiError> {
    let filter = format!("fieldSelector=involvedObject.uid%3D{}", copy["metadata"]["uid"].text());
    let mut has_spoken = false;
    let listed = tenant.super_cluster.api.list(&EVENTS, (copy["metadata"]["namespace"].text(), &filter), |fields| {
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
    use vc_tenancy::gate::Wait;

    use super::*;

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
