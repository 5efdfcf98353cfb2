//! An apiserver together with the caches of it. Writes go through here, so that the caches show them at once.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard};

use http::Method;
use serde_json::Value;

use super::store::{Store, Transition};
use super::{Entry, Tag};
use crate::api::{Api, ApiError, Deletion, Key, found};
use crate::json::{Json, fingerprint};
use crate::kinds::Kind;
use crate::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Tenant,
    Super,
}

/// What an update addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Main,
    Status,
    Resize,
    EphemeralContainers,
}

pub struct Change {
    pub side: Side,
    pub kind: Kind,
    pub old: Option<Arc<Entry>>,
    pub new: Option<Arc<Entry>>,
}

impl Change {
    /// The object before and after, where it existed.
    pub fn states(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.new.iter().chain(&self.old)
    }

    /// Whether the object came, went or was replaced.
    pub fn is_arrival_or_departure(&self) -> bool {
        self.old.as_ref().map(|old| &old.uid) != self.new.as_ref().map(|new| &new.uid)
    }

    /// The tags that the object gained or lost.
    pub fn changed_tags(&self) -> impl Iterator<Item = &Tag> {
        let has = |entry: &Option<Arc<Entry>>, tag| entry.as_ref().is_some_and(|entry| entry.tags.contains(tag));
        self.states().flat_map(|entry| &entry.tags).filter(move |tag| has(&self.old, tag) != has(&self.new, tag))
    }
}

pub struct Cluster {
    pub api: Api,
    pub side: Side,
    /// The most that the stores, and the lists on their way into them, may hold.
    pub(super) byte_limit: usize,
    pub(super) listed_bytes: AtomicUsize,
    stores: [Mutex<Store>; Kind::ALL.len()],
    on_change: Box<dyn Fn(Change) + Send + Sync>,
}

impl Cluster {
    pub fn new(api: Api, side: Side, byte_limit: usize, on_change: impl Fn(Change) + Send + Sync + 'static) -> Self {
        Self {
            api,
            side,
            byte_limit,
            listed_bytes: AtomicUsize::new(0),
            stores: std::array::from_fn(|_| Mutex::default()),
            on_change: Box::new(on_change),
        }
    }

    pub fn cached(&self, kind: Kind, key: &Key) -> Option<Arc<Entry>> {
        self.store(kind).get(key)
    }

    pub fn all(&self, kind: Kind) -> Vec<Arc<Entry>> {
        self.store(kind).all()
    }

    pub fn in_namespace(&self, kind: Kind, namespace: &str) -> Vec<Arc<Entry>> {
        self.starting_with(kind, &Key::new(namespace, ""))
    }

    pub fn starting_with(&self, kind: Kind, prefix: &Key) -> Vec<Arc<Entry>> {
        self.store(kind).starting_with(prefix)
    }

    pub fn has(&self, kind: Kind, tag: &Tag) -> bool {
        self.store(kind).has(tag)
    }

    /// Fails if the stores, with this many bytes more, would be over the limit.
    pub(super) fn has_room_for(&self, more: usize) -> Result<(), ApiError> {
        let held = || self.stores.iter().map(|store| lock(store).bytes()).sum::<usize>();
        if self.byte_limit == usize::MAX || held() + more <= self.byte_limit { Ok(()) } else { Err(ApiError::TooLarge) }
    }

    /// Asks the apiserver, and leaves the cache alone.
    pub async fn live(&self, kind: Kind, key: &Key) -> Result<Option<Arc<Entry>>, ApiError> {
        let body = found(self.api.get_bytes(&kind.resource().path(key)).await)?;
        body.map(|body| Entry::from_json(kind, self.side, &body).map(Arc::new)).transpose()
    }

    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Arc<Entry>, ApiError> {
        self.write(kind, Method::POST, &kind.resource().collection(Key::of(object).namespace()), object).await
    }

    /// Replaces an object. The version and UID in it make that fail if it has changed since it was read.
    pub async fn update(&self, kind: Kind, part: Part, object: &Value) -> Result<Arc<Entry>, ApiError> {
        let subresource = match part {
            Part::Main => "",
            Part::Status => "/status",
            Part::Resize => "/resize",
            Part::EphemeralContainers => "/ephemeralcontainers",
        };
        let path = format!("{}{subresource}?fieldValidation=Ignore", kind.resource().path(&Key::of(object)));
        self.write(kind, Method::PUT, &path, object).await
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

    async fn write(&self, kind: Kind, method: Method, path: &str, object: &Value) -> Result<Arc<Entry>, ApiError> {
        let answer = self.api.write(kind.resource(), method, path, object).await?;
        let entry = Arc::new(Entry::from_json(kind, self.side, &answer)?);
        if entry.key != Key::of(object) {
            return Err(ApiError::Garbled(format!("it is about another {}", kind.resource().kind)));
        }
        self.has_room_for(entry.footprint())?;
        self.change(kind, |store| store.answered(entry.clone()));
        // The watch may have been first, and notes have to go onto the entry that stays.
        Ok(self.cached(kind, &entry.key).filter(|cached| cached.version == entry.version).unwrap_or(entry))
    }

    pub(super) fn change<T: IntoIterator<Item = Transition>>(&self, kind: Kind, edit: impl FnOnce(&mut Store) -> T) {
        let transitions = edit(&mut self.store(kind));
        for (old, new) in transitions {
            (self.on_change)(Change { side: self.side, kind, old, new });
        }
    }

    fn store(&self, kind: Kind) -> MutexGuard<'_, Store> {
        lock(&self.stores[kind as usize])
    }
}
