//! Objects, and their recent changes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::watch;

/// For each resource. A watch that falls further behind expires.
const MAX_CHANGES: usize = 50_000;

/// A namespace and a name.
pub type Name = (String, String);

pub struct Object {
    pub name: Name,
    pub version: u64,
    pub labels: BTreeMap<String, String>,
    pub json: Bytes,
}

#[derive(Clone)]
pub struct Change {
    pub old: Option<Arc<Object>>,
    /// For a deletion, the last state at the version of the deletion.
    pub new: Arc<Object>,
    pub is_deletion: bool,
}

#[derive(Default)]
pub struct Collection {
    pub objects: BTreeMap<Name, Arc<Object>>,
    pub changes: VecDeque<Change>,
    /// No watch can start before this.
    pub oldest: u64,
    pub changed: watch::Sender<()>,
}

#[derive(Default)]
pub struct Store {
    pub version: u64,
    /// By plural.
    pub collections: HashMap<String, Collection>,
    /// No watch of any resource can start before this.
    started_at: u64,
}

/// A copy of etcd's volume.
pub struct Backup(u64, Vec<(String, BTreeMap<Name, Arc<Object>>)>);

impl Object {
    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }
}

pub fn name_of(object: &Value) -> Name {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
    (text("namespace"), text("name"))
}

pub fn new_uid() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    format!("00000000-0000-4000-8000-{:012x}", NEXT.fetch_add(1, Relaxed))
}

impl Store {
    pub fn collection(&mut self, plural: &str) -> &mut Collection {
        self.collections
            .entry(plural.to_owned())
            .or_insert_with(|| Collection { oldest: self.started_at, ..Collection::default() })
    }

    pub fn get(&self, plural: &str, name: &Name) -> Option<Arc<Object>> {
        self.collections.get(plural)?.objects.get(name).cloned()
    }

    pub fn put(&mut self, plural: &str, object: Value) -> Arc<Object> {
        self.record(plural, object, false)
    }

    /// A namespace takes all that is in it along.
    pub fn remove(&mut self, plural: &str, object: &Object) {
        if plural == "namespaces" {
            let inside = self
                .collections
                .iter()
                .flat_map(|(plural, it)| it.within(&object.name.1).map(move |it| (plural.clone(), it.clone())));
            inside.collect::<Vec<_>>().into_iter().for_each(|(plural, object)| self.remove(&plural, &object));
        }
        self.record(plural, object.value(), true);
    }

    /// An apiserver starts with no memory of earlier changes.
    pub fn forget_changes(&mut self) {
        self.started_at = self.version;
        for collection in self.collections.values_mut() {
            (collection.changes, collection.oldest) = (VecDeque::new(), self.version);
        }
    }

    pub fn backup(&self) -> Backup {
        Backup(self.version, self.collections.iter().map(|(plural, it)| (plural.clone(), it.objects.clone())).collect())
    }

    pub fn restore(&mut self, Backup(version, collections): &Backup) {
        self.version = *version;
        self.collections.values_mut().for_each(|collection| collection.objects.clear());
        collections.iter().for_each(|(plural, objects)| self.collection(plural).objects.clone_from(objects));
        self.forget_changes();
    }

    fn record(&mut self, plural: &str, mut object: Value, is_deletion: bool) -> Arc<Object> {
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        let labels = serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default();
        let json = Bytes::copy_from_slice(object.to_string().as_bytes());
        let new = Arc::new(Object { name: name_of(&object), version: self.version, labels, json });
        let collection = self.collection(plural);
        let old = if is_deletion {
            collection.objects.remove(&new.name)
        } else {
            collection.objects.insert(new.name.clone(), new.clone())
        };
        collection.changes.push_back(Change { old, new: new.clone(), is_deletion });
        if collection.changes.len() > MAX_CHANGES {
            collection.oldest = collection.changes.pop_front().map_or(0, |change| change.new.version);
        }
        collection.changed.send_replace(());
        new
    }
}

impl Collection {
    /// All for "".
    pub fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Arc<Object>> {
        self.from((namespace.to_owned(), String::new()), namespace)
    }

    pub fn from<'a>(&'a self, first: Name, namespace: &'a str) -> impl Iterator<Item = &'a Arc<Object>> {
        self.objects
            .range(first..)
            .map(|(_, it)| it)
            .take_while(move |it| namespace.is_empty() || it.name.0 == namespace)
    }

    /// `None` if they are no longer known.
    pub fn changes_after(&self, version: u64) -> Option<impl Iterator<Item = &Change>> {
        let first = self.changes.partition_point(|change| change.new.version <= version);
        (version >= self.oldest).then(|| self.changes.range(first..))
    }
}
