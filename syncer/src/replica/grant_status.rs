//! Writes the status of TenantGrants. One replica writes each, from what all of them report in their tenants' Leases.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use syncer_engine::Platform;
use syncer_kinds::grants::{self, Reported, TENANT_GRANT};
use syncer_translate::Key;
use syncer_translate::json::Json;
use tokio::time::Instant;
use vc_tenancy::{GrantReport, keys};

use super::watched::{TENANT_LEASE, VIRTUAL_CLUSTER, lease_key};

/// Each pass goes over all tenants.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct GrantStatus {
    /// By a VirtualCluster's UID: the version of its Lease, and what that says.
    parsed: HashMap<Box<str>, (u64, Arc<GrantReport>)>,
    last_pass: Option<Instant>,
}

impl GrantStatus {
    /// `is_mine` takes a grant's name.
    pub async fn write(&mut self, platform: &Platform, is_mine: impl Fn(&str) -> bool) {
        let all = grants::all(platform);
        let mine: Vec<_> =
            all.iter().filter_map(|it| Some((it.metadata.name.as_deref().filter(|name| is_mine(name))?, it))).collect();
        if mine.is_empty() || self.last_pass.is_some_and(|at| at.elapsed() < SHORTEST_INTERVAL) {
            return;
        }
        self.last_pass = Some(Instant::now());
        let tenants = self.read(platform);
        for (name, grant) in mine {
            let Some(entry) = platform.super_cluster.cached(TENANT_GRANT, &Key::global(name)) else { continue };
            let object = entry.value();
            let status = grants::status(platform, grant, &tenants, &object["status"]);
            match platform.super_cluster.set_status(TENANT_GRANT, &entry, &object, status).await {
                Err(error) if !error.is_conflict() => {
                    tracing::warn!(name, %error, "can't write a TenantGrant's status")
                }
                _ => {}
            }
        }
    }

    fn read(&mut self, platform: &Platform) -> Vec<Reported> {
        let (cluster, mut earlier) = (&platform.super_cluster, std::mem::take(&mut self.parsed));
        let mut report_of = |uid: &str| {
            let lease = cluster.cached(TENANT_LEASE, &lease_key(platform, uid))?;
            let known = earlier.remove(uid).filter(|(version, _)| *version == lease.version).map(|(_, report)| report);
            let parse = || serde_json::from_str(lease.value()["metadata"]["annotations"][keys::GRANTS].text());
            let report = known.unwrap_or_else(|| parse().unwrap_or_default());
            self.parsed.insert(uid.into(), (lease.version, report.clone()));
            Some(report)
        };
        cluster.all(VIRTUAL_CLUSTER).iter().map(|tenant| (tenant.key.clone(), report_of(&tenant.uid))).collect()
    }
}
