//! Which Secrets, ConfigMaps and Services a tenant's custom resources name. Their copies say so, and so it outlasts us.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use serde::Deserialize;
use syncer_cache::api::{Fields, field};
use syncer_cache::{Entry, Index, Kind, Side, Tag, lock};
use syncer_engine::Context;
use syncer_translate::Key;
use syncer_translate::custom::references::Named;
use syncer_translate::json::Strings;
use vc_tenancy::{ReferenceFlow, ReferenceKind};

use crate::catalog::{CONFIG_MAP, SECRET, SERVICE};
use crate::offers;

/// On the copy of a custom resource: what it names, as JSON.
pub const ANNOTATION: &str = "tenancy.x-k8s.io/references";

/// The super namespace, and `KIND/NAME` by the tenant's name, of what a copy needs and of what it has a controller make.
static NEEDS: Index = Index::new("needs");
static ISSUES: Index = Index::new("issues");

/// What the objects need that are on their way down, since that has to be there before them.
#[derive(Default)]
struct Expected(Mutex<HashMap<(Kind, Key), BTreeSet<Named>>>);

pub fn kind_of(kind: ReferenceKind) -> Kind {
    match kind {
        ReferenceKind::Secret => SECRET,
        ReferenceKind::ConfigMap => CONFIG_MAP,
        ReferenceKind::Service => SERVICE,
    }
}

fn index(flow: ReferenceFlow) -> &'static Index {
    if flow == ReferenceFlow::Up { &ISSUES } else { &NEEDS }
}

fn tag(flow: ReferenceFlow, kind: Kind, super_namespace: &str, name: &str) -> Tag {
    index(flow).key(Key::new(super_namespace, &format!("{}/{name}", kind.resource().kind)))
}

pub fn tags(side: Side, namespace: &str, copy: &Fields<'_>) -> Vec<Tag> {
    #[derive(Deserialize)]
    struct Metadata {
        annotations: Strings,
    }
    let has_any = side == Side::Super && copy.get("metadata").is_some_and(|it| it.get().contains(ANNOTATION));
    let named = has_any.then(|| field::<Metadata>(copy, "metadata")?.annotations.remove(ANNOTATION)).flatten();
    let named: Vec<Named> = named.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    named.iter().map(|Named(flow, kind, name)| tag(*flow, kind_of(*kind), namespace, name)).collect()
}

/// The names of the objects of one kind that these tags of a copy stand for.
pub fn names_in<'a>(tags: impl IntoIterator<Item = &'a Tag>, flow: ReferenceFlow, kind: Kind) -> Vec<&'a str> {
    let names = index(flow).keys(tags).filter_map(|key| key.name().split_once('/'));
    names.filter(|(named, _)| *named == kind.resource().kind).map(|(_, name)| name).collect()
}

pub fn is_named_by(copy: &Entry, Named(flow, kind, name): &Named) -> bool {
    copy.tags.contains(&tag(*flow, kind_of(*kind), copy.key.namespace(), name))
}

/// The CRDs whose copies name this object of the tenant's, granted or not.
pub fn crds_naming(tenant: &Context, flow: ReferenceFlow, kind: Kind, key: &Key) -> Vec<String> {
    let offers = offers::all(&tenant.platform);
    let mut offers = offers.iter().filter(|(_, offer)| offer.role.holds_data()).peekable();
    if offers.peek().is_none() {
        return Vec::new();
    }
    let tag = tag(flow, kind, &tenant.profile.super_namespace(key.namespace()), key.name());
    offers.filter(|(_, offer)| tenant.super_cluster.has(offer.kind, &tag)).map(|(crd, _)| crd.clone()).collect()
}

/// Whether a controller of the super cluster is to make the object of this name.
pub fn is_issued(tenant: &Context, kind: Kind, key: &Key) -> bool {
    !crds_naming(tenant, ReferenceFlow::Up, kind, key).is_empty()
}

/// The CRDs for whose sake a Secret is in the super cluster, given those that it was there for. While a kind's copies
/// are unknown, as after a revocation, its controller may still need the Secret.
pub fn users_of_secret(tenant: &Context, key: &Key, earlier: &str) -> BTreeSet<String> {
    let mut users = BTreeSet::from_iter(crds_naming(tenant, ReferenceFlow::Down, SECRET, key));
    let is_known = |crd| offers::named(&tenant.platform, crd).is_some_and(|it| tenant.super_cluster.is_listed(it.kind));
    users.extend(earlier.split(',').filter(|crd| !crd.is_empty() && !is_known(crd)).map(String::from));
    let named = Named(ReferenceFlow::Down, ReferenceKind::Secret, key.name().to_owned());
    for ((kind, user), needed) in lock(&tenant.state::<Expected>().0).iter() {
        users.extend(
            (user.namespace() == key.namespace() && needed.contains(&named)).then(|| offers::crd_of(kind.resource())),
        );
    }
    users
}

/// Says what an object is about to need. An empty set is for when its copy says so, or it won't have one.
pub fn expect(tenant: &Context, kind: Kind, key: &Key, named: BTreeSet<Named>) {
    let expected = tenant.state::<Expected>();
    let mut all = lock(&expected.0);
    let earlier = all.remove(&(kind, key.clone())).unwrap_or_default();
    let dropped: Vec<Named> = earlier.difference(&named).cloned().collect();
    all.extend((!named.is_empty()).then(|| ((kind, key.clone()), named)));
    drop(all);
    for Named(_, _, name) in dropped.iter().filter(|it| it.1 == ReferenceKind::Secret) {
        tenant.enqueue(SECRET, Key::new(key.namespace(), name));
    }
}
