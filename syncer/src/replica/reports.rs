//! Says in each tenant's Lease what the tenant uses and may use, how its grants fare, whether it needs a scheduler, and
//! why it is not synced.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use syncer_cache::Part;
use syncer_cache::api::ApiError;
use syncer_engine::{Context, Engine};
use syncer_kinds::grants;
use syncer_translate::json::Json;
use syncer_translate::policy::quota::{Limits, Usage};
use tokio::time::Instant;
use vc_tenancy::{GrantReport, keys};

use super::watched::{TENANT_LEASE, lease_key};
use crate::tenant::{Session, is_set_up};

/// For one tenant.
const USAGE_INTERVAL: Duration = Duration::from_secs(5);
/// For all tenants together. Each change goes into a VirtualCluster, which every node's agents watch, so their load
/// must not grow with the number of busy tenants.
const USAGE_PACE: Duration = Duration::from_secs(1);
/// For how long grants that have settled are not looked at again. Each look goes over all of their entries.
const TERMS_INTERVAL: Duration = Duration::from_secs(5);
const WRITES_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Reports {
    last: HashMap<String, Report>,
    last_usage_change: Option<Instant>,
}

#[derive(Clone, PartialEq)]
struct Report {
    usage: Option<(Usage, Instant)>,
    error: Option<String>,
    /// Unknown until the tenant has connected.
    terms: Option<Arc<Terms>>,
    /// The Lease's, once it said this.
    version: u64,
}

struct Terms {
    own_scheduler: bool,
    quota: Limits,
    grants: GrantReport,
    /// The fingerprint of the profile that they are from.
    profile: u64,
    read_at: Instant,
}

impl PartialEq for Terms {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.profile, &self.grants) == (other.profile, &other.grants)
    }
}

impl Terms {
    fn of(tenant: &Context, earlier: Option<&Arc<Self>>, now: Instant) -> Arc<Self> {
        let profile = &tenant.profile;
        let still_hold = |terms: &&Arc<Self>| {
            let is_settled = terms.grants.grants.values().all(|it| it.pending.is_empty() && it.problems.is_empty());
            terms.profile == profile.fingerprint && is_settled && now - terms.read_at < TERMS_INTERVAL
        };
        earlier.filter(still_hold).cloned().unwrap_or_else(|| {
            let (own_scheduler, quota, grants) =
                (profile.policy.own_scheduler, profile.quota.clone(), grants::report(tenant));
            Arc::new(Self { own_scheduler, quota, grants, profile: profile.fingerprint, read_at: now })
        })
    }
}

impl Reports {
    pub async fn write(&mut self, engine: &Engine, me: &str, sessions: &HashMap<String, Session>) {
        let (platform, now) = (&engine.platform, Instant::now());
        self.last.retain(|uid, _| sessions.contains_key(uid));
        let usage = |uid: &str| platform.tenant(uid).filter(|it| is_set_up(it)).map(|it| it.ledger().total());
        let changed = self.last.iter().filter_map(|(uid, report)| {
            let (reported, at) = report.usage.as_ref()?;
            (now - *at >= USAGE_INTERVAL && usage(uid)? != *reported).then_some((*at, uid.clone()))
        });
        let has_turn = changed.min().filter(|_| self.last_usage_change.is_none_or(|at| now - at >= USAGE_PACE));
        self.last_usage_change = has_turn.as_ref().map(|_| now).or(self.last_usage_change);

        let mut writes = Vec::new();
        for (uid, session) in sessions {
            let Some(lease) = platform.super_cluster.cached(TENANT_LEASE, &lease_key(platform, uid)) else { continue };
            let last = self.last.get(uid);
            let kept =
                last.and_then(|last| last.usage.clone()).filter(|_| has_turn.as_ref().is_none_or(|(_, it)| it != uid));
            let report = Report {
                usage: kept.or_else(|| Some((usage(uid)?, now))),
                error: session.error(),
                terms: platform
                    .tenant(uid)
                    .map(|tenant| Terms::of(&tenant, last.and_then(|last| last.terms.as_ref()), now)),
                version: lease.version,
            };
            if last != Some(&report) {
                writes.push(async move { (uid, annotate(engine, me, lease.value(), report).await) });
            } else {
                self.last.insert(uid.clone(), report);
            }
        }
        let mut writes = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE);
        while let Some((uid, written)) = writes.next().await {
            match written {
                Ok(report) => drop(self.last.insert(uid.clone(), report)),
                Err(error) if error.is_conflict() => {}
                Err(error) => tracing::warn!(uid, %error, "can't write a tenant's Lease"),
            }
        }
    }
}

async fn annotate(engine: &Engine, me: &str, lease: Value, mut report: Report) -> Result<Report, ApiError> {
    let mut object = lease.clone();
    let mut annotations = object.at("metadata").unset("annotations");
    annotations.set(keys::SYNC_ERROR, report.error.clone());
    if let Some(Terms { own_scheduler, quota, grants, .. }) = report.terms.as_deref() {
        annotations.set(keys::OWN_SCHEDULER, own_scheduler.then_some("true"));
        annotations.set(keys::QUOTA, quota.amounts().to_string());
        annotations.set(keys::GRANTS, (!grants.grants.is_empty()).then(|| json!(grants).to_string()));
    }
    if let Some((usage, _)) = &report.usage {
        annotations.set(keys::USAGE, usage.amounts().to_string());
    }
    object.at("metadata").set_or_omit("annotations", annotations);
    if object != lease && lease["spec"]["holderIdentity"] == me {
        report.version = engine.platform.super_cluster.update(TENANT_LEASE, Part::Main, &object).await?.version;
    }
    Ok(report)
}
