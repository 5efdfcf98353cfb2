//! Follows the TenantGrants and the super cluster's CRDs, and keeps the registry of kinds in step with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use syncer_cache::api::Resource;
use syncer_cache::{Change, Definition, Keep, Kind, lock};
use syncer_engine::{Handler, Interest, Platform};
use syncer_translate::Key;
use syncer_translate::custom::definition::synced_version;
use syncer_translate::grants::{Entry, entries};
use syncer_translate::json::Json;
use vc_tenancy::{ReferenceFlow, ReferenceKind, SharedKind, TenantGrant};

use super::status::TENANT_GRANT;
use super::{custom, definitions, granted_classes, routes, shared_objects, shared_services};
use crate::offers::{self, DEFINITION, Offer, Role};
use crate::references;

#[derive(Default)]
struct Known {
    /// In the order of their names.
    grants: Mutex<Arc<[TenantGrant]>>,
    crds: Mutex<BTreeSet<String>>,
}

pub fn all(platform: &Platform) -> Arc<[TenantGrant]> {
    lock(&platform.state::<Known>().grants).clone()
}

pub fn grants() -> Handler {
    Handler { interests: vec![Interest::InSuperCluster(TENANT_GRANT, on_grant)], ..Handler::watched(TENANT_GRANT, "") }
}

pub fn definitions() -> Handler {
    let mut handler = definitions::handler();
    handler.interests.push(Interest::InSuperCluster(DEFINITION, on_definition));
    handler
}

fn on_grant(platform: &Platform, _: &Change) {
    let all = platform.super_cluster.all(TENANT_GRANT).into_iter();
    let grants: Arc<[TenantGrant]> = all.filter_map(|grant| grant.parse().ok()).collect();
    let (mut crds, mut coming_up) = (BTreeSet::new(), BTreeSet::new());
    for entry in grants.iter().flat_map(entries).filter_map(|(_, entry)| entry.ok()) {
        crds.extend(entry.crds().into_iter().map(String::from));
        match entry {
            Entry::Up(share) => drop(coming_up.insert(share.kind)),
            Entry::Down { references, .. } => coming_up
                .extend(references.iter().filter(|it| it.flow == ReferenceFlow::Up).map(|it| shared_kind(it.kind))),
        }
    }
    let known = platform.state::<Known>();
    (*lock(&known.grants), *lock(&known.crds)) = (grants, crds);
    for (kind, watcher) in shared_objects::watchers().into_iter().chain(shared_services::watchers()) {
        match (coming_up.contains(&kind), platform.registry.get(watcher.kind)) {
            (true, None) => platform.registry.add(watcher),
            (false, Some(_)) => platform.registry.remove(watcher.kind),
            _ => {}
        }
    }
    renew_offers(platform);
}

fn shared_kind(kind: ReferenceKind) -> SharedKind {
    match kind {
        ReferenceKind::Secret => SharedKind::Secret,
        ReferenceKind::ConfigMap => SharedKind::ConfigMap,
        ReferenceKind::Service => SharedKind::Service,
    }
}

fn on_definition(platform: &Platform, change: &Change) {
    if change.states().any(|crd| is_wanted(platform, crd.key.name())) {
        renew_offers(platform);
    }
}

/// Routes always are, since their copies have to go when no grant is left.
fn is_wanted(platform: &Platform, crd: &str) -> bool {
    Role::of(crd) == Role::Route || lock(&platform.state::<Known>().crds).contains(crd)
}

fn renew_offers(platform: &Platform) {
    let mut crds = platform.super_cluster.all(DEFINITION);
    crds.retain(|crd| is_wanted(platform, crd.key.name()));
    let new: BTreeMap<String, Offer> =
        crds.iter().filter_map(|crd| Some((crd.key.name().to_owned(), offer(&crd.key, &crd.value())?))).collect();
    let old = offers::all(platform);
    offers::replace(platform, new.clone());
    old.iter().filter(|(crd, _)| !new.contains_key(*crd)).for_each(|(_, it)| platform.registry.remove(it.kind));
    for (crd, offer) in &new {
        if old.get(crd).is_none_or(|old| old.kind.resource() != offer.kind.resource()) {
            handler(offer).into_iter().for_each(|handler| platform.registry.add(handler));
        }
    }
}

fn offer(key: &Key, crd: &serde_json::Value) -> Option<Offer> {
    let (spec, role, version) = (&crd["spec"], Role::of(key.name()), synced_version(crd)?);
    if spec["scope"] != "Namespaced" && role != Role::SnapshotClass {
        return None;
    }
    let api_version = format!("{}/{}", spec["group"].text(), version["name"].text());
    let kind = Kind::named(&api_version, spec["names"]["kind"].text(), spec["names"]["plural"].text(), define)?;
    Some(Offer { kind, role, has_status_subresource: !version["subresources"]["status"].is_null() })
}

fn define(resource: Resource) -> Definition {
    let plain = Definition::of(resource);
    match Role::of(&offers::crd_of(&resource)) {
        Role::Custom | Role::Snapshot => Definition { keep: Keep::Outline, tags: references::tags, ..plain },
        Role::Gateway => Definition { keep: Keep::Trimmed(shared_objects::trim_gateway), ..plain },
        Role::Route | Role::SnapshotClass => plain,
    }
}

fn handler(&Offer { kind, role, .. }: &Offer) -> Option<Handler> {
    let handler = match role {
        Role::Custom | Role::Snapshot => custom::handler(kind)?,
        Role::SnapshotClass => granted_classes::handler(kind),
        Role::Route => routes::handler(kind),
        Role::Gateway => shared_objects::gateways(kind),
    };
    Some(Handler { is_granted: Some(offers::is_installed), ..handler })
}
