//! A TenantGrant's status, from what the super cluster has and what the replicas report of their tenants.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use syncer_cache::api::Resource;
use syncer_cache::clock::{self, timestamp};
use syncer_cache::{Definition, Kind};
use syncer_engine::Platform;
use syncer_translate::Key;
use syncer_translate::grants::{Entry, Share, add_policy, entries};
use syncer_translate::json::Json;
use vc_tenancy::{GrantReport, READY, SharedKind, TenantGrant};

use super::findings::kinds_of;
use crate::offers::{self, DEFINITION};

pub static TENANT_GRANT: Kind = Kind(&Definition {
    is_custom: true,
    ..Definition::of(Resource::new("tenancy.x-k8s.io/v1alpha1", "TenantGrant", "tenantgrants"))
});

/// These keep the status within what an apiserver stores.
const MAX_TENANTS: usize = 5000;
const MAX_PROBLEMS: usize = 200;
const MAX_TENANTS_OF_PROBLEM: usize = 20;

/// A VirtualCluster, and what was reported of it if it is being synced.
pub type Reported = (Key, Option<Arc<GrantReport>>);

/// `earlier` is the grant's present status.
pub fn status(platform: &Platform, grant: &TenantGrant, tenants: &[Reported], earlier: &Value) -> Value {
    let (name, revision) = (grant.metadata.name.as_deref().unwrap_or_default(), grant.revision());
    let matched: Vec<&Reported> =
        tenants.iter().filter(|(key, _)| grant.matches(key.namespace(), key.name())).collect();
    let mut common = BTreeMap::new();
    if matched.iter().all(|(_, report)| report.is_none()) {
        common = add_policy(&mut Vec::new(), &grant.spec.policy, &platform.settings, ("", ""));
    }
    common.extend(
        entries(grant).filter_map(|(place, entry)| Some((place, entry.and_then(|it| check(platform, &it)).err()?))),
    );

    let mut problems: BTreeMap<(&String, &String), Vec<String>> = common.iter().map(|it| (it, Vec::new())).collect();
    let mut waiting = Vec::new();
    for (key, report) in matched.iter().filter_map(|(key, report)| Some((key, report.as_ref()?))) {
        let outcome = report.grants.get(name).filter(|outcome| outcome.revision == revision);
        for problem in outcome.iter().flat_map(|it| &it.problems).filter(|(place, _)| !common.contains_key(*place)) {
            let tenants = problems.entry(problem).or_default();
            tenants.extend((tenants.len() < MAX_TENANTS_OF_PROBLEM).then(|| key.to_string()));
        }
        match outcome.map(|it| it.pending.first()) {
            Some(None) => {}
            Some(Some(place)) => waiting.push(format!("{place} in {key}")),
            None => waiting.push(key.to_string()),
        }
    }

    let (reason, message) = match (problems.first_key_value(), waiting.first()) {
        (Some(((place, cause), tenants)), _) => {
            let tenant = tenants.first().map_or(String::new(), |tenant| format!(" in {tenant}"));
            ("EntryFailed", format!("{place}{tenant}: {cause}"))
        }
        (None, Some(first)) => ("Applying", format!("waiting for {first}")),
        (None, None) => ("Applied", format!("it matches {} tenants", matched.len())),
    };
    let (generation, holds) = (grant.metadata.generation, if reason == "Applied" { "True" } else { "False" });
    let before = earlier["conditions"].find("type", READY);
    let since =
        if before["status"] == holds { before["lastTransitionTime"].clone() } else { timestamp(clock::now()).into() };
    let ready = json!({"type": READY, "status": holds, "reason": reason, "message": message,
        "observedGeneration": generation, "lastTransitionTime": since});
    let problem = |((entry, message), tenants): ((&String, &String), Vec<String>)| {
        let mut problem = json!({"entry": entry, "message": message});
        problem.set_or_omit("tenants", tenants);
        problem
    };
    let mut status = json!({"observedGeneration": generation, "conditions": [ready]});
    status.set_or_omit("tenants", matched.iter().take(MAX_TENANTS).map(|(key, _)| key.to_string()).collect::<Value>());
    status.set_or_omit("problems", problems.into_iter().take(MAX_PROBLEMS).map(problem).collect::<Value>());
    status
}

/// Whether the super cluster has what the entry names.
fn check(platform: &Platform, entry: &Entry) -> Result<(), String> {
    if let Some(crd) = entry.crds().first() {
        let Some(definition) = platform.super_cluster.cached(DEFINITION, &Key::global(crd)) else {
            return Err(format!("the super cluster has no CRD {crd}"));
        };
        match offers::named(platform, crd) {
            Some(offer) if platform.super_cluster.is_listed(offer.kind) => {}
            Some(_) => return Err(format!("the syncer can't list {crd} yet; if that lasts, its log says why")),
            None if definition.value()["spec"]["scope"] != "Namespaced" => {
                return Err(format!("the CRD {crd} is cluster-scoped, and only namespaced ones can be granted"));
            }
            None => return Err(format!("the CRD {crd} serves no version")),
        }
    }
    let Entry::Up(Share { kind, from, .. }) = entry else { return Ok(()) };
    let source = kinds_of(platform, *kind).map(|(source, _)| source);
    let is_known = source.is_some_and(|it| *kind == SharedKind::DeviceClass || platform.super_cluster.is_listed(it));
    if is_known && source.is_some_and(|source| platform.super_cluster.cached(source, from).is_none()) {
        return Err(format!("the super cluster has no {kind:?} {from}, or it is a tenant's"));
    }
    Ok(())
}
