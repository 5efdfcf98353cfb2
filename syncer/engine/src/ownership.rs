//! Whose a super namespace is. Everything in it is judged by that.

use serde::Deserialize;
use syncer_cache::api::{Fields, Resource, field};
use syncer_cache::{Cluster, Definition, Entry, Index, Kind, Side, Tag};
use syncer_translate::Key;
use syncer_translate::json::Strings;
use vc_tenancy::Owner;

pub static NAMESPACE: Kind =
    Kind(&Definition { tags, ..Definition::of(Resource::new("v1", "Namespace", "namespaces")) });

/// The VirtualCluster's UID, and the tenant's name for the namespace, which is empty for its root namespace.
static OWNER: Index = Index::new("owner");

fn tags(side: Side, _: &str, fields: &Fields<'_>) -> Vec<Tag> {
    #[derive(Deserialize)]
    struct Metadata {
        annotations: Strings,
    }
    let metadata = field::<Metadata>(fields, "metadata").filter(|_| side == Side::Super);
    let owner = metadata.and_then(|it| Owner::from_annotations(&it.annotations)).filter(|it| !it.vc_uid.contains('/'));
    owner.map(|it| OWNER.key(Key::new(&it.vc_uid, it.tenant_namespace().unwrap_or_default()))).into_iter().collect()
}

fn owner(namespace: &Entry) -> Option<(&str, &str)> {
    OWNER.keys(&namespace.tags).next().map(|key| (key.namespace(), key.name()))
}

/// The UID of the VirtualCluster whose copies it holds, and that tenant's name for it.
pub fn tenant_of(namespace: &Entry) -> Option<(&str, &str)> {
    owner(namespace).filter(|(_, name)| !name.is_empty())
}

/// The UID of the VirtualCluster whose control plane it holds.
pub fn root_of(namespace: &Entry) -> Option<&str> {
    owner(namespace).filter(|(_, name)| name.is_empty()).map(|(uid, _)| uid)
}

pub fn root_namespace_of(cluster: &Cluster, vc_uid: &str) -> Option<Key> {
    cluster.tagged(NAMESPACE, &OWNER.key(Key::new(vc_uid, ""))).pop()
}

/// The tenant's name for each of its namespaces, and the super cluster's.
pub fn namespaces_of(cluster: &Cluster, vc_uid: &str) -> Vec<(String, String)> {
    let found = cluster.tags_starting_with(NAMESPACE, &OWNER.key(Key::new(vc_uid, "")));
    let names = found
        .iter()
        .filter_map(|(tag, key)| Some((OWNER.keys([tag]).next()?.name().to_owned(), key.name().to_owned())));
    names.filter(|(name, _)| !name.is_empty()).collect()
}
