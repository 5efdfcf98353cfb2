//! An apiserver together with the caches of it. Writes go through here, so that the caches show them at once.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use http::Method;
use serde_json::{Value, json};
use syncer_translate::Key;
use syncer_translate::json::{Json, fingerprint};

use crate::api::{Api, ApiError, Deletion, apply_path, found};
use crate::change::Change;
use crate::entry::{Entry, Part};
use crate::kind::{Kind, Side, Watch};
use crate::lock::lock;
use crate::store::{Item, Store, Transition};
use crate::tag::Tag;

pub struct Cluster {
    pub api: Api,
    pub side: Side,
    /// The most that the stores, and the lists on their way into them, may hold.
    pub(crate) byte_limit: AtomicUsize,
    pub(crate) listed_bytes: AtomicUsize,
    pub(crate) state: Mutex<State>,
    pub(crate) on_change: Box<dyn Fn(Change) + Send + Sync>,
}

#[derive(Default)]
pub(crate) struct State {
    /// Of the kinds that have been listed.
    pub caches: HashMap<Kind, Cache>,
    /// The namespaces of which only stubs are kept.
    pub aside: HashSet<String>,
    /// The latest version that the apiserver has called its present one.
    pub present: u64,
    /// The latest deletion that a watch has shown.
    pub last_deleted: Option<(Kind, Arc<Entry>)>,
}

pub(crate) struct Cache {
    pub watch: Watch,
    pub store: Store,
    /// Whether a watch can go on from the store's version.
    pub can_resume: bool,
}

impl State {
    pub fn item(&self, entry: Arc<Entry>) -> Item {
        if self.aside.contains(entry.key.namespace()) { Item::stub_of(&entry) } else { Item::Whole(entry) }
    }

    pub fn store(&mut self, kind: Kind) -> Option<&mut Store> {
        self.caches.get_mut(&kind).map(|cache| &mut cache.store)
    }
}

impl Cluster {
    pub fn new(api: Api, side: Side, on_change: impl Fn(Change) + Send + Sync + 'static) -> Self {
        let (byte_limit, listed_bytes) = (usize::MAX.into(), 0.into());
        Self { api, side, byte_limit, listed_bytes, state: Mutex::default(), on_change: Box::new(on_change) }
    }

    pub fn set_byte_limit(&self, limit: usize) {
        self.byte_limit.store(limit, Relaxed);
    }

    /// Until it has been, an object's absence from the cache means nothing.
    pub fn is_listed(&self, kind: Kind) -> bool {
        lock(&self.state).caches.contains_key(&kind)
    }

    /// Forgets every other kind.
    pub fn retain(&self, watches: &[Watch]) {
        lock(&self.state).caches.retain(|_, cache| watches.contains(&cache.watch));
    }

    pub fn cached(&self, kind: Kind, key: &Key) -> Option<Arc<Entry>> {
        self.read(kind, |store| store.get(key))
    }

    pub fn all(&self, kind: Kind) -> Vec<Arc<Entry>> {
        self.read(kind, Store::all)
    }

    pub fn in_namespace(&self, kind: Kind, namespace: &str) -> Vec<Arc<Entry>> {
        self.starting_with(kind, &Key::new(namespace, ""))
    }

    pub fn starting_with(&self, kind: Kind, prefix: &Key) -> Vec<Arc<Entry>> {
        self.read(kind, |store| store.starting_with(prefix))
    }

    pub fn has(&self, kind: Kind, tag: &Tag) -> bool {
        self.read(kind, |store| store.tagged_from(tag).next().is_some_and(|(found, _)| found == tag))
    }

    /// The objects that have this tag.
    pub fn tagged(&self, kind: Kind, tag: &Tag) -> Vec<Key> {
        self.read(kind, |store| {
            store.tagged_from(tag).take_while(|(found, _)| found == tag).map(|(_, key)| key.clone()).collect()
        })
    }

    /// The tags whose key starts with that of this one, each with an object that has it.
    pub fn tags_starting_with(&self, kind: Kind, prefix: &Tag) -> Vec<(Tag, Key)> {
        self.read(kind, |store| {
            store.tagged_from(prefix).take_while(|(it, _)| it.starts_with(prefix)).cloned().collect()
        })
    }

    /// Asks the apiserver, and leaves the cache alone.
    pub async fn live(&self, kind: Kind, key: &Key) -> Result<Option<Arc<Entry>>, ApiError> {
        let body = found(self.api.read(kind.resource(), &kind.resource().path(key)).await)?;
        body.map(|body| Entry::from_json(kind, self.side, &body).map(Arc::new)).transpose()
    }

    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Arc<Entry>, ApiError> {
        let key = Key::of(object);
        self.write(kind, &key, Method::POST, &kind.resource().collection(key.namespace()), &typed(kind, object)).await
    }

    /// Sets the fields that `object` has, and removes those that only an earlier call set. Others' fields stay.
    pub async fn apply(&self, kind: Kind, object: &Value) -> Result<Arc<Entry>, ApiError> {
        let path = apply_path(kind.resource(), object);
        self.write(kind, &Key::of(object), Method::PATCH, &path, &typed(kind, object)).await
    }

    /// Sets one field, such as `/status`, unless the object has changed since `current`.
    pub async fn patch(
        &self,
        kind: Kind,
        part: Part,
        current: &Entry,
        (pointer, value): (&str, Value),
    ) -> Result<Arc<Entry>, ApiError> {
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": current.version.to_string()},
            {"op": "add", "path": pointer, "value": value},
        ]);
        self.write(kind, &current.key, Method::PATCH, &path_of(kind, &current.key, part), &patch).await
    }

    /// Replaces an object. The version and UID in it make that fail if it has changed since it was read.
    pub async fn update(&self, kind: Kind, part: Part, object: &Value) -> Result<Arc<Entry>, ApiError> {
        let key = Key::of(object);
        self.write(kind, &key, Method::PUT, &path_of(kind, &key, part), &typed(kind, object)).await
    }

    /// Gives `current`, whose value is `object`, this status unless it has it. Returns its latest state.
    pub async fn set_status(
        &self,
        kind: Kind,
        current: &Arc<Entry>,
        object: &Value,
        status: Value,
    ) -> Result<Arc<Entry>, ApiError> {
        self.set_stamped_status(kind, current, object, status, |_| {}).await
    }

    /// `stamp` adds to a write what is no reason for one, such as its time.
    pub async fn set_stamped_status(
        &self,
        kind: Kind,
        current: &Arc<Entry>,
        object: &Value,
        status: Value,
        stamp: fn(&mut Value),
    ) -> Result<Arc<Entry>, ApiError> {
        if object["status"] == status {
            return Ok(current.clone());
        }
        let fingerprint = fingerprint(&status);
        if current.results_from(Part::Status, fingerprint) {
            return Ok(current.clone());
        }
        let mut object = object.clone();
        object.set("status", status);
        stamp(&mut object);
        let written = self.update(kind, Part::Status, &object).await?;
        written.note_written(Part::Status, fingerprint);
        Ok(written)
    }

    pub async fn delete(&self, kind: Kind, entry: &Entry, how: Deletion) -> Result<(), ApiError> {
        self.api.delete(kind.resource(), &entry.key, &entry.uid, how).await
    }

    async fn write(
        &self,
        kind: Kind,
        key: &Key,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Arc<Entry>, ApiError> {
        let answer = self.api.write(kind.resource(), method, path, body).await?;
        let entry = Arc::new(Entry::from_json(kind, self.side, &answer)?);
        if entry.key != *key {
            return Err(ApiError::Garbled(format!("it is about another {}", kind.resource().kind)));
        }
        self.has_room_for(entry.footprint())?;
        self.change(kind, false, |state| {
            let item = state.item(entry.clone());
            state.store(kind)?.answered(item)
        });
        // The watch may have been first, and marks have to go onto the entry that stays.
        Ok(self.cached(kind, &entry.key).filter(|cached| cached.version == entry.version).unwrap_or(entry))
    }

    /// Fails if the stores, with this many bytes more, would be over the limit.
    pub(crate) fn has_room_for(&self, more: usize) -> Result<(), ApiError> {
        let held = || lock(&self.state).caches.values().map(|cache| cache.store.bytes()).sum::<usize>();
        let limit = self.byte_limit.load(Relaxed);
        if limit == usize::MAX || held() + more <= limit { Ok(()) } else { Err(ApiError::TooLarge) }
    }

    pub(crate) fn change<T>(&self, kind: Kind, is_from_list: bool, edit: impl FnOnce(&mut State) -> T)
    where
        T: IntoIterator<Item = Transition>,
    {
        let transitions = edit(&mut lock(&self.state));
        for (old, new) in transitions {
            (self.on_change)(Change { side: self.side, kind, old, new, is_from_list });
        }
    }

    pub(crate) fn read<T: Default>(&self, kind: Kind, read: impl FnOnce(&Store) -> T) -> T {
        lock(&self.state).store(kind).map(|store| read(store)).unwrap_or_default()
    }
}

fn path_of(kind: Kind, key: &Key, part: Part) -> String {
    let subresource = match part {
        Part::Main => "",
        Part::Status => "/status",
        Part::Resize => "/resize",
        Part::EphemeralContainers => "/ephemeralcontainers",
    };
    format!("{}{subresource}?fieldValidation=Ignore", kind.resource().path(key))
}

fn typed(kind: Kind, object: &Value) -> Cow<'_, Value> {
    let mut object = Cow::Borrowed(object);
    if kind.is_custom && object["kind"].is_null() {
        object.to_mut().set("apiVersion", kind.resource().api_version);
        object.to_mut().set("kind", kind.resource().kind);
    }
    object
}
