//! One cached object: its JSON text, and the few facts that are needed without parsing it.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::to_raw_value;
use vc_tenancy::Owner;

use super::{Part, Side};
use crate::api::{ApiError, Fields, Key, is_segment};
use crate::json::Json;
use crate::kinds::Kind;
use crate::policy::ranges::Block;

pub struct Entry {
    pub key: Key,
    pub uid: Box<str>,
    pub version: u64,
    pub deleting: bool,
    /// The UID of the object that this one copies.
    pub origin: Option<Box<str>>,
    /// For a namespace of the super cluster: whose it is.
    pub owner: Option<Box<Owner>>,
    pub tags: Box<[Tag]>,
    /// The size of the object without its status, which is what counts against the quota.
    pub size: usize,
    json: Box<[u8]>,
    written: [AtomicU64; 2],
    checked_against: AtomicU64,
}

/// Something that objects have in common, and that a store counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Tag {
    UsesSecret(Key),
    /// A pod's cluster key, empty within a tenant, and its node.
    OnNode(Key),
    /// A running pod's cluster key, and one of its addresses.
    HasAddress(Key),
    /// One that a node or a running pod has, or that a hand-written endpoint names.
    Address(IpAddr),
    /// A node's range for pods, or a block of a policy that may hold the addresses of pods.
    Block(Box<Block>),
    /// The claim that a volume is bound to.
    BoundTo(Key),
}

impl Tag {
    pub fn address(text: &Value) -> Option<Self> {
        text.text().parse().ok().map(|address: IpAddr| Self::Address(address.to_canonical()))
    }
}

/// How much of an object is cached.
#[derive(Clone, Copy)]
pub enum Keep {
    Whole,
    /// Its metadata, and a `digest` of these fields in place of the rest.
    DigestOf(&'static [&'static str]),
    /// What this function leaves of it.
    Trimmed(fn(&mut Value)),
}

#[derive(Deserialize)]
struct Origin {
    #[serde(rename = "tenancy.x-k8s.io/uid")]
    uid: Option<Box<str>>,
}

impl Entry {
    pub fn from_json(kind: Kind, side: Side, json: &[u8]) -> Result<Self, ApiError> {
        Self::new(kind, side, serde_json::from_slice(json)?)
    }

    pub fn new(kind: Kind, side: Side, fields: Fields<'_>) -> Result<Self, ApiError> {
        let handler = kind.handler();
        let mut metadata: Fields = serde_json::from_str(fields.get("metadata").map_or("{}", |raw| raw.get()))?;
        metadata.remove("managedFields");
        let text = |name| field::<String>(&metadata, name).unwrap_or_default();
        let (namespace, name) = (text("namespace"), text("name"));
        if !is_segment(&name) || !(namespace.is_empty() || is_segment(&namespace)) {
            return Err(ApiError::Garbled(format!("a {} has no valid name", handler.resource.kind)));
        }

        let slim_metadata = to_raw_value(&metadata)?;
        let mut kept: Fields = fields;
        kept.insert("metadata", &slim_metadata);
        // List items lack these two, and equal objects have to look equal.
        kept.retain(|name, _| !matches!(*name, "apiVersion" | "kind"));
        let is_super_namespace = kind == Kind::Namespace && side == Side::Super;
        let annotations = is_super_namespace.then(|| field(&metadata, "annotations")).flatten();
        Ok(Self {
            key: Key::new(&namespace, &name),
            uid: text("uid").into(),
            version: text("resourceVersion").parse().unwrap_or_default(),
            deleting: metadata.contains_key("deletionTimestamp"),
            origin: field::<Origin>(&metadata, "annotations").and_then(|origin| origin.uid),
            owner: annotations.and_then(|annotations| Owner::from_annotations(&annotations)).map(Box::new),
            tags: (handler.tags)(side, &namespace, &kept).into(),
            size: kept.iter().filter(|(name, _)| **name != "status").map(|(_, raw)| raw.get().len()).sum(),
            json: compact(handler.keep, &kept)?,
            written: Default::default(),
            checked_against: AtomicU64::default(),
        })
    }

    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }

    /// Whether the JSON text has this in it, which is much quicker to ask than a field.
    pub fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(&self.json, text.as_bytes()).is_some()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.json)
    }

    /// The memory that this entry takes, roughly.
    pub fn footprint(&self) -> usize {
        self.json.len() + self.tags.len() * 100 + 300
    }

    pub fn is_copy_of(&self, original: &Entry) -> bool {
        self.origin.as_ref() == Some(&original.uid)
    }

    /// Whether this version came from writing what has this fingerprint. An apiserver that is older than the
    /// other, or has webhooks, stores something else than it is sent, and sending it again would not help.
    pub fn results_from(&self, part: Part, fingerprint: u64) -> bool {
        self.written[usize::from(part == Part::Status)].load(Relaxed) == fingerprint
    }

    pub fn note_written(&self, part: Part, fingerprint: u64) {
        self.written[usize::from(part == Part::Status)].store(fingerprint, Relaxed);
    }

    /// Whether this version and that of `copy` have been found to agree.
    pub fn is_checked_against(&self, copy: Option<&Entry>) -> bool {
        self.checked_against.load(Relaxed) == check_mark(copy)
    }

    pub fn note_checked_against(&self, copy: Option<&Entry>) {
        self.checked_against.store(check_mark(copy), Relaxed);
    }
}

fn check_mark(copy: Option<&Entry>) -> u64 {
    copy.map_or(u64::MAX, |copy| copy.version)
}

/// One top-level field, if it is there and has this type.
pub fn field<'a, T: Deserialize<'a>>(fields: &Fields<'a>, name: &str) -> Option<T> {
    serde_json::from_str(fields.get(name)?.get()).ok()
}

pub fn content_digest(object: &Value, fields: &[&str]) -> String {
    let content: Value = fields.iter().map(|name| object[name].clone()).collect();
    hex::encode(digest(&SHA256, content.to_string().as_bytes()))
}

fn compact(keep: Keep, fields: &Fields<'_>) -> serde_json::Result<Box<[u8]>> {
    let mut whole =
        Vec::with_capacity(fields.iter().map(|(name, raw)| name.len() + raw.get().len() + 4).sum::<usize>() + 1);
    serde_json::to_writer(&mut whole, fields)?;
    let reduced = match keep {
        Keep::Whole => return Ok(whole.into()),
        Keep::Trimmed(trim) => {
            let mut object = serde_json::from_slice(&whole)?;
            trim(&mut object);
            object
        }
        Keep::DigestOf(content) => {
            let mut object: Value = serde_json::from_slice(&whole)?;
            let digest = content_digest(&object, content);
            let mut metadata = object.unset("metadata");
            if let Some(annotations) = metadata.get_mut("annotations") {
                // It repeats the content.
                annotations.unset("kubectl.kubernetes.io/last-applied-configuration");
            }
            serde_json::json!({"metadata": metadata, "digest": digest})
        }
    };
    Ok(serde_json::to_vec(&reduced)?.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::entry;

    #[test]
    fn unknown_fields_stay_and_managed_fields_go() {
        let pod = json!({"metadata": {"name": "a", "managedFields": [{}], "new": 1}, "spec": {"future": [1.5]}});
        assert_eq!(
            entry(Kind::Pod, &pod).value(),
            json!({"metadata": {"name": "a", "new": 1}, "spec": {"future": [1.5]}})
        );
    }

    #[test]
    fn a_secret_is_cached_without_its_content() {
        let secret = |data: &str| entry(Kind::Secret, &json!({"metadata": {"name": "a"}, "data": {"key": data}}));
        let large = secret(&"x".repeat(100_000));
        assert!(large.footprint() < 1000 && large.size > 100_000);
        assert_ne!(large.value()["digest"], secret("y").value()["digest"]);
    }

    #[test]
    fn names_that_are_no_path_segment_are_refused() {
        for metadata in [json!({"name": ".."}), json!({"name": "a", "namespace": "b/c"}), json!({})] {
            let json = json!({"metadata": metadata}).to_string();
            assert!(Entry::from_json(Kind::Pod, Side::Tenant, json.as_bytes()).is_err(), "{json}");
        }
    }
}
