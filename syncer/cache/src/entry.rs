//! One cached object: its JSON text, compressed, and the few facts that are needed without parsing it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::to_raw_value;
use syncer_translate::Key;
use syncer_translate::json::Json;

use crate::api::{ApiError, Fields, field, is_segment};
use crate::kind::{Keep, Kind, Side};
use crate::tag::Tag;

/// What an update addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Main,
    Status,
    Resize,
    EphemeralContainers,
}

pub struct Entry {
    pub key: Key,
    pub uid: Box<str>,
    pub version: u64,
    pub deleting: bool,
    /// The UID of the object that this one copies.
    pub origin: Option<Box<str>>,
    /// That object's name, if this one's is shortened.
    pub origin_name: Option<Box<str>>,
    pub tags: Box<[Tag]>,
    /// The size of the object without its status, which is what counts against the quota.
    pub size: usize,
    compressed: Box<[u8]>,
    json_length: usize,
    written: [AtomicU64; 2],
    checked_against: AtomicU64,
}

#[derive(Default, Deserialize)]
struct Origin {
    #[serde(rename = "tenancy.x-k8s.io/uid")]
    uid: Option<Box<str>>,
    #[serde(rename = "tenancy.x-k8s.io/name")]
    name: Option<Box<str>>,
}

impl Entry {
    pub fn from_json(kind: Kind, side: Side, json: &[u8]) -> Result<Self, ApiError> {
        Self::new(kind, side, serde_json::from_slice(json)?)
    }

    pub fn new(kind: Kind, side: Side, fields: Fields<'_>) -> Result<Self, ApiError> {
        let mut metadata: Fields = serde_json::from_str(fields.get("metadata").map_or("{}", |raw| raw.get()))?;
        metadata.remove("managedFields");
        let text = |name| field::<String>(&metadata, name).unwrap_or_default();
        let (namespace, name) = (text("namespace"), text("name"));
        if !is_segment(&name) || !(namespace.is_empty() || is_segment(&namespace)) {
            return Err(ApiError::Garbled(format!("a {} has no valid name", kind.resource.kind)));
        }

        let version = metadata.get("resourceVersion").map_or(Some(0), |_| text("resourceVersion").parse().ok());
        let slim_metadata = to_raw_value(&metadata)?;
        let mut kept: Fields = fields;
        kept.insert("metadata", &slim_metadata);
        // List items lack these two, and equal objects have to look equal.
        kept.retain(|name, _| !matches!(*name, "apiVersion" | "kind"));
        let json = compact(kind.keep, side, &kept)?;
        let origin: Origin = field(&metadata, "annotations").unwrap_or_default();
        Ok(Self {
            key: Key::new(&namespace, &name),
            uid: text("uid").into(),
            version: version.ok_or_else(|| ApiError::Garbled("a resourceVersion is not a number".into()))?,
            deleting: metadata.contains_key("deletionTimestamp"),
            origin: origin.uid,
            origin_name: origin.name,
            tags: (kind.tags)(side, &namespace, &kept).into(),
            size: kept.iter().filter(|(name, _)| **name != "status").map(|(_, raw)| raw.get().len()).sum(),
            compressed: lz4_flex::block::compress(&json).as_slice().into(),
            json_length: json.len(),
            written: Default::default(),
            checked_against: AtomicU64::default(),
        })
    }

    /// One that stands for an object of which nothing else is known.
    pub(crate) fn of_tags(key: &Key, version: u64, tags: &[Tag]) -> Self {
        Self {
            key: key.clone(),
            uid: Box::default(),
            version,
            deleting: false,
            origin: None,
            origin_name: None,
            tags: tags.into(),
            size: 0,
            compressed: Box::default(),
            json_length: 0,
            written: Default::default(),
            checked_against: AtomicU64::default(),
        }
    }

    fn json(&self) -> Vec<u8> {
        lz4_flex::block::decompress(&self.compressed, self.json_length).unwrap_or_default()
    }

    /// The tenant's name for this object of the super cluster; `None` for one with a reserved name.
    pub fn original_name(&self, kind: Kind) -> Option<&str> {
        self.origin_name.as_deref().or_else(|| kind.reserved.original_name(self.key.name()))
    }

    pub fn value(&self) -> Value {
        self.parse().unwrap_or_default()
    }

    pub(crate) fn has_content_of(&self, other: &Self) -> bool {
        (&self.uid, &self.compressed, &self.tags) == (&other.uid, &other.compressed, &other.tags)
    }

    /// Whether the JSON text has this in it, which is much quicker to ask than a field.
    pub fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(&self.json(), text.as_bytes()).is_some()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.json())
    }

    /// The most memory that this entry takes, roughly. It does not depend on how well the text compresses.
    pub fn footprint(&self) -> usize {
        self.json_length + self.tags.len() * 100 + 300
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

pub fn content_digest(object: &Value, fields: &[&str]) -> String {
    let content: Value = fields.iter().map(|name| object[name].clone()).collect();
    hex::encode(digest(&SHA256, content.to_string().as_bytes()))
}

fn compact(keep: Keep, side: Side, fields: &Fields<'_>) -> serde_json::Result<Vec<u8>> {
    if matches!(keep, Keep::Outline) {
        return outline(fields);
    }
    let mut whole =
        Vec::with_capacity(fields.iter().map(|(name, raw)| name.len() + raw.get().len() + 4).sum::<usize>() + 1);
    serde_json::to_writer(&mut whole, fields)?;
    let reduced = match keep {
        Keep::Whole | Keep::Outline | Keep::Nothing => return Ok(whole),
        Keep::Trimmed(trim) => {
            let mut object = serde_json::from_slice(&whole)?;
            trim(side, &mut object);
            object
        }
        Keep::DigestOf(content) => {
            let mut object: Value = serde_json::from_slice(&whole)?;
            let digest = content_digest(&object, content);
            serde_json::json!({"metadata": without_content(object.unset("metadata")), "digest": digest})
        }
    };
    serde_json::to_vec(&reduced)
}

/// An apiserver sorts the fields of a custom resource, so equal content is equal text, and need not be parsed.
fn outline(fields: &Fields<'_>) -> serde_json::Result<Vec<u8>> {
    let mut content = ring::digest::Context::new(&SHA256);
    for (name, raw) in fields.iter().filter(|(name, _)| !matches!(**name, "metadata" | "status")) {
        [*name, raw.get()].iter().for_each(|text| content.update(text.as_bytes()));
    }
    let metadata = without_content(field(fields, "metadata").unwrap_or_default());
    let mut outline =
        serde_json::json!({"metadata": metadata, "digest": hex::encode(&content.finish().as_ref()[..16])});
    outline.set("status", field::<Value>(fields, "status"));
    serde_json::to_vec(&outline)
}

fn without_content(mut metadata: Value) -> Value {
    if let Some(annotations) = metadata.get_mut("annotations") {
        annotations.unset("kubectl.kubernetes.io/last-applied-configuration");
    }
    metadata
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Resource;
    use crate::kind::Definition;

    static POD: Kind = Kind(&Definition::of(Resource::new("v1", "Pod", "pods")));
    static SECRET: Kind = Kind(&Definition {
        keep: Keep::DigestOf(&["data"]),
        ..Definition::of(Resource::new("v1", "Secret", "secrets"))
    });

    fn entry(kind: Kind, object: &Value) -> Entry {
        Entry::from_json(kind, Side::Tenant, object.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn unknown_fields_stay_and_managed_fields_go() {
        let pod = json!({"metadata": {"name": "a", "managedFields": [{}], "new": 1}, "spec": {"future": [1.5]}});
        assert_eq!(entry(POD, &pod).value(), json!({"metadata": {"name": "a", "new": 1}, "spec": {"future": [1.5]}}));
    }

    #[test]
    fn a_secret_is_cached_without_its_content() {
        let secret = |data: &str| entry(SECRET, &json!({"metadata": {"name": "a"}, "data": {"key": data}}));
        let large = secret(&"x".repeat(100_000));
        assert!(large.footprint() < 1000 && large.size > 100_000);
        assert_ne!(large.value()["digest"], secret("y").value()["digest"]);
    }

    #[test]
    fn names_that_are_no_path_segment_are_refused() {
        for metadata in [json!({"name": ".."}), json!({"name": "a", "namespace": "b/c"}), json!({})] {
            let json = json!({"metadata": metadata}).to_string();
            assert!(Entry::from_json(POD, Side::Tenant, json.as_bytes()).is_err(), "{json}");
        }
    }
}
