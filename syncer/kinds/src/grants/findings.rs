//! What has gone wrong with a tenant's grants, and what of them is under way.

use std::collections::BTreeMap;
use std::sync::Mutex;

use syncer_cache::{Kind, lock};
use syncer_engine::{Context, Outcome, Platform, Problem};
use syncer_translate::Key;
use syncer_translate::grants::{Entry, GATEWAYS, SNAPSHOT_CLASSES, Share};
use vc_tenancy::{GrantReport, SharedKind};

use crate::catalog::{CONFIG_MAP, DEVICE_CLASS, NAMESPACE, SECRET, SERVICE};
use crate::offers::{self, DEFINITION};
use crate::sources::{OTHER_CONFIG_MAP, OTHER_SECRET, OTHER_SERVICE};

const MAX_MESSAGE: usize = 300;

/// Why the tenant lacks an object that a grant gives it. There is one at most for each entry and namespace.
#[derive(Default)]
struct Findings(Mutex<BTreeMap<(Kind, Key), String>>);

/// Takes in how the work on such an object has ended, and says whether that is a new failure.
pub fn note(tenant: &Context, kind: Kind, key: &Key, outcome: &Outcome) -> bool {
    let (findings, subject) = (tenant.state::<Findings>(), (kind, key.clone()));
    match outcome {
        Ok(_) => drop(lock(&findings.0).remove(&subject)),
        Err(problem @ (Problem::Refused(_) | Problem::Api(_))) if problem.is_worth_a_warning(0) => {
            let mut message = problem.to_string();
            message.truncate(message.floor_char_boundary(MAX_MESSAGE));
            return lock(&findings.0).insert(subject, message).is_none();
        }
        Err(_) => {}
    }
    false
}

pub fn of(tenant: &Context, kind: Kind, key: &Key) -> Option<String> {
    lock(&tenant.state::<Findings>().0).get(&(kind, key.clone())).cloned()
}

/// The kind of a shared object in the super cluster, and in a tenant.
pub fn kinds_of(platform: &Platform, kind: SharedKind) -> Option<(Kind, Kind)> {
    let offered = |crd| offers::named(platform, crd).map(|offer| (offer.kind, offer.kind));
    match kind {
        SharedKind::Secret => Some((OTHER_SECRET, SECRET)),
        SharedKind::ConfigMap => Some((OTHER_CONFIG_MAP, CONFIG_MAP)),
        SharedKind::Service => Some((OTHER_SERVICE, SERVICE)),
        SharedKind::DeviceClass => Some((DEVICE_CLASS, DEVICE_CLASS)),
        SharedKind::Gateway => offered(GATEWAYS),
        SharedKind::VolumeSnapshotClass => offered(SNAPSHOT_CLASSES),
        _ => None,
    }
}

/// The keys under which a tenant is to have a shared object.
pub fn places_of(tenant: &Context, share: &Share) -> Vec<Key> {
    if !share.is_for_every_namespace() {
        return vec![share.to.clone()];
    }
    let namespaces = tenant.cluster.all(NAMESPACE).into_iter().filter(|namespace| !namespace.deleting);
    namespaces.map(|namespace| Key::new(namespace.key.name(), share.to.name())).collect()
}

pub fn report(tenant: &Context) -> GrantReport {
    let mut report = tenant.profile.grants.report.clone();
    for (grant, place, entry) in &tenant.profile.grants.entries {
        let Some(outcome) = report.grants.get_mut(grant) else { continue };
        match progress(tenant, entry) {
            Ok(true) => {}
            Ok(false) => outcome.pending.push(place.clone()),
            Err(problem) => drop(outcome.problems.insert(place.clone(), problem)),
        }
    }
    report
}

/// Whether the entry works yet.
fn progress(tenant: &Context, entry: &Entry) -> Result<bool, String> {
    let mut is_done = true;
    for crd in entry.crds() {
        of(tenant, DEFINITION, &Key::global(crd)).map_or(Ok(()), Err)?;
        is_done &= offers::named(&tenant.platform, crd).is_none_or(|offer| tenant.cluster.is_listed(offer.kind));
    }
    let Entry::Up(share) = entry else { return Ok(is_done) };
    let Some((_, kind)) = kinds_of(&tenant.platform, share.kind) else { return Ok(false) };
    for key in places_of(tenant, share) {
        of(tenant, kind, &key).map_or(Ok(()), Err)?;
        if !key.namespace().is_empty() && tenant.cluster.cached(NAMESPACE, &Key::global(key.namespace())).is_none() {
            return Err(format!("the tenant has no namespace {}", key.namespace()));
        }
        is_done &= tenant.cluster.cached(kind, &key).is_some_and(|image| image.origin.is_some());
    }
    Ok(is_done)
}
