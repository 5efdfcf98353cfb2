//! The entries of one TenantGrant, read and checked.

use vc_tenancy::names::{is_dns_label, is_dns_subdomain};
use vc_tenancy::{GrantedResource, ReferenceFlow, ReferenceKind, SharedKind, SharedObject, TenantGrant};

use super::path::FieldPath;
use crate::Key;

pub const GATEWAYS: &str = "gateways.gateway.networking.k8s.io";
pub const ROUTES: [&str; 3] = [
    "httproutes.gateway.networking.k8s.io",
    "grpcroutes.gateway.networking.k8s.io",
    "tlsroutes.gateway.networking.k8s.io",
];
pub const SNAPSHOTS: &str = "volumesnapshots.snapshot.storage.k8s.io";
pub const SNAPSHOT_CLASSES: &str = "volumesnapshotclasses.snapshot.storage.k8s.io";
const EVERY_NAMESPACE: &str = "*";

#[derive(Clone, Debug)]
pub enum Entry {
    Down { crd: String, references: Vec<Reference> },
    Up(Share),
}

#[derive(Clone, Debug, Hash)]
pub struct Reference {
    pub path: FieldPath,
    pub kind: ReferenceKind,
    pub flow: ReferenceFlow,
}

#[derive(Clone, Debug)]
pub struct Share {
    pub kind: SharedKind,
    pub from: Key,
    pub to: Key,
}

impl Entry {
    /// The CRDs that a tenant gets through it. The first has to exist.
    pub fn crds(&self) -> Vec<&str> {
        match self {
            Self::Down { crd, .. } => vec![crd],
            Self::Up(Share { kind: SharedKind::Gateway, .. }) => [GATEWAYS].into_iter().chain(ROUTES).collect(),
            Self::Up(Share { kind: SharedKind::VolumeSnapshotClass, .. }) => vec![SNAPSHOT_CLASSES, SNAPSHOTS],
            Self::Up(_) => Vec::new(),
        }
    }
}

impl Share {
    pub fn is_for_every_namespace(&self) -> bool {
        self.to.namespace() == EVERY_NAMESPACE
    }

    pub fn leads_to(&self, key: &Key) -> bool {
        self.to == *key || (self.is_for_every_namespace() && self.to.name() == key.name())
    }
}

/// Each with its place, such as `down[0]`.
pub fn entries(grant: &TenantGrant) -> impl Iterator<Item = (String, Result<Entry, String>)> {
    let down = grant.spec.down.iter().enumerate().map(|(index, it)| (format!("down[{index}]"), down(it)));
    down.chain(grant.spec.up.iter().enumerate().map(|(index, it)| (format!("up[{index}]"), up(it).map(Entry::Up))))
}

/// One bad reference voids the entry, since the field would go down unchecked.
fn down(resource: &GrantedResource) -> Result<Entry, String> {
    let crd = resource.crd.clone();
    if resource.resource().is_none() {
        return Err(format!(
            "{crd:?} is not the name of a CRD that can be granted, such as certificates.cert-manager.io"
        ));
    }
    if crd == GATEWAYS || crd == SNAPSHOT_CLASSES {
        return Err(format!("{crd} do not go down: share one of them under `up`"));
    }
    let read = |it: &vc_tenancy::Reference| Ok(Reference { path: it.path.parse()?, kind: it.kind, flow: it.flow });
    Ok(Entry::Down { crd, references: resource.references.iter().map(read).collect::<Result<_, String>>()? })
}

fn up(object: &SharedObject) -> Result<Share, String> {
    let (kind, from, to) = (object.kind, &object.from, object.to.as_ref().unwrap_or(&object.from));
    if matches!(kind, SharedKind::VolumeSnapshotClass | SharedKind::DeviceClass) {
        if !is_dns_subdomain(from) || to != from {
            return Err(format!("a {kind:?} is shared by its name alone, in `from`"));
        }
        return Ok(Share { kind, from: Key::global(from), to: Key::global(from) });
    }
    if kind == SharedKind::Service && to.starts_with(EVERY_NAMESPACE) {
        return Err("a Service goes into one namespace, since only one can have its address".into());
    }
    let is_name = if kind == SharedKind::Service { is_dns_label } else { is_dns_subdomain };
    let read = |field: &str, text: &str| {
        let is_namespace = |namespace| is_dns_label(namespace) || (field, namespace) == ("to", EVERY_NAMESPACE);
        let parts = text.split_once('/').filter(|(namespace, name)| is_namespace(*namespace) && is_name(name));
        let key = parts.map(|(namespace, name)| Key::new(namespace, name));
        key.ok_or_else(|| format!("`{field}` is {text:?}, which is not the NAMESPACE/NAME of a {kind:?}"))
    };
    Ok(Share { kind, from: read("from", from)?, to: read("to", to)? })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::grant;

    #[test]
    fn an_entry_that_cannot_work_says_why() {
        for (spec, words) in [
            (json!({"down": [{"crd": "*.*.*"}]}), "not the name of a CRD"),
            (json!({"down": [{"crd": "deployments.apps"}]}), "not the name of a CRD"),
            (json!({"down": [{"crd": "virtualclusters.tenancy.x-k8s.io"}]}), "that can be granted"),
            (json!({"down": [{"crd": GATEWAYS}]}), "under `up`"),
            (json!({"down": [{"crd": "a.b.c", "references": [{"path": "spec..x", "kind": "Secret"}]}]}), "spec..x"),
            (json!({"up": [{"kind": "Secret", "from": "login"}]}), "`from` is"),
            (json!({"up": [{"kind": "Secret", "from": "*/login"}]}), "`from` is"),
            (json!({"up": [{"kind": "Service", "from": "a/b", "to": "a/b.c"}]}), "`to` is"),
            (json!({"up": [{"kind": "Service", "from": "a/b", "to": "*/b"}]}), "one namespace"),
            (json!({"up": [{"kind": "DeviceClass", "from": "gpu", "to": "other"}]}), "its name alone"),
        ] {
            let (_, entry) = entries(&grant("grant", spec.clone())).next().unwrap();
            assert!(entry.unwrap_err().contains(words), "{spec}");
        }
    }
}
