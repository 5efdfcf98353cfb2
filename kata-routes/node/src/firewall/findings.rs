//! Tells pods' owners what the firewall can't enforce.

use std::collections::HashMap;
use std::time::Duration;

use kata_routes_firewall::Finding;
use tokio::time::Instant;
use vc_tenancy::gate::FIREWALL_FAILURE;

use crate::guests::{Node, events, tame};

/// A sandbox that is being taken down fails too, and is gone before this.
const GRACE: Duration = Duration::from_secs(4);
/// Events expire, so a lasting failure is told again.
const REPEAT: Duration = Duration::from_mins(10);

/// When each present finding is to be told next, by the pod's UID and the cause.
#[derive(Default)]
pub struct Findings(HashMap<(String, String), Instant>);

impl Findings {
    pub async fn tell(&mut self, node: &Node, findings: Vec<Finding>) {
        let earlier = std::mem::take(&mut self.0);
        for Finding { pod, pod_uid, cause } in findings {
            let (now, finding) = (Instant::now(), (pod_uid, tame(&cause)));
            let mut due = earlier.get(&finding).copied().unwrap_or(now + GRACE);
            if due <= now {
                let (uid, cause) = &finding;
                tracing::warn!(%pod, cause, "can't enforce a pod's NetworkPolicies");
                events::warn(
                    node,
                    &pod,
                    uid,
                    FIREWALL_FAILURE,
                    format!("Can't enforce the pod's NetworkPolicies: {cause}"),
                )
                .await;
                due = now + REPEAT;
            }
            self.0.insert(finding, due);
        }
    }
}
