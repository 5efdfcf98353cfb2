//! What the syncer says about a tenant. It can't write the status, so it annotates its Lease.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use vc_tenancy::{Amounts, SCHEDULER_READY, SYNCER_ATTACHED, VirtualCluster, keys, syncer_lease};

use crate::halt::{During, Halt};
use crate::manager::Manager;

pub const SYNC_FAILED: &str = "SyncFailed";

#[derive(Default)]
pub struct SyncerReport {
    pub usage: Option<Amounts>,
    pub error: Option<String>,
    pub own_scheduler: bool,
}

impl SyncerReport {
    pub async fn read(manager: &Manager, vc_uid: &str) -> Result<Self, Halt> {
        let leases = Api::<Lease>::namespaced(manager.client.clone(), &manager.namespace);
        let lease = leases.get_opt(&syncer_lease(vc_uid)).await.during("read the syncer's Lease")?;
        Ok(lease.map(|lease| Self::from_annotations(lease.annotations())).unwrap_or_default())
    }

    pub fn from_annotations(annotations: &BTreeMap<String, String>) -> Self {
        Self {
            usage: annotations.get(keys::USAGE).and_then(|usage| serde_json::from_str(usage).ok()),
            error: annotations.get(keys::SYNC_ERROR).cloned(),
            own_scheduler: annotations.contains_key(keys::OWN_SCHEDULER),
        }
    }

    /// Unknown until the syncer has set the tenant up.
    pub fn wants_scheduler(&self) -> Option<bool> {
        (self.own_scheduler || self.usage.is_some()).then_some(self.own_scheduler)
    }

    /// Whether the status is behind. Most changes to a Lease are mere renewals.
    pub fn is_news_for(&self, vc: &VirtualCluster) -> bool {
        let usage = vc.status.as_ref().and_then(|status| status.usage.as_ref());
        (self.usage.is_some() && self.usage.as_ref() != usage)
            || (vc.spec.imported.is_none()
                && self.wants_scheduler().is_some_and(|wants| wants != vc.condition(SCHEDULER_READY).is_some()))
            || vc.condition(SYNCER_ATTACHED).is_some_and(|shown| match self.error {
                Some(_) => shown.status == "True",
                None => shown.reason == SYNC_FAILED,
            })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{object, virtual_cluster};

    #[test]
    fn a_renewal_is_no_news() {
        let mut vc = virtual_cluster("red", json!({}));
        let attached = json!({"type": SYNCER_ATTACHED, "status": "True", "lastTransitionTime": "2025-01-01T00:00:00Z"});
        vc.status = object(json!({"usage": {"pods": "1"}, "conditions": [attached]}));
        let is_news = |key: &str, value: &str| {
            SyncerReport::from_annotations(&[(key.into(), value.into())].into()).is_news_for(&vc)
        };
        assert!(!is_news(keys::USAGE, r#"{"pods": "1"}"#));
        assert!(is_news(keys::USAGE, r#"{"pods": "2"}"#));
        assert!(is_news(keys::OWN_SCHEDULER, "true"));
        assert!(is_news(keys::SYNC_ERROR, "broken"));
    }
}
