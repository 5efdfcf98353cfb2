//! One apiserver: its state, its faults, and what a test can do to it directly.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::store::{Backup, Object, Store, new_uid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Up,
    /// Its connections are cut, and no new one is made.
    Down,
    /// Watches work, and no other request is answered.
    Hanging,
    /// Every write gets an internal error.
    FailingWrites,
}

#[derive(Default)]
pub struct ApiServer {
    store: Mutex<Store>,
    pub(crate) mode: watch::Sender<Mode>,
    pub(crate) unserved: Mutex<HashSet<String>>,
    /// By verb and plural.
    requests: Mutex<BTreeMap<(&'static str, String), usize>>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It keeps step with the runtime's clock, which may be paused.
pub fn now() -> Timestamp {
    Timestamp::now() + tokio::time::Instant::now().into_std().saturating_duration_since(std::time::Instant::now())
}

impl ApiServer {
    pub fn set_mode(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    /// Comes up again, with no memory of earlier changes, and perhaps on an older copy of its data.
    pub fn restart(&self, on: Option<&Backup>) {
        on.into_iter().for_each(|backup| self.store().restore(backup));
        self.store().forget_changes();
        self.set_mode(Mode::Up);
    }

    pub fn backup(&self) -> Backup {
        self.store().backup()
    }

    pub fn set_served(&self, plural: &str, is_served: bool) {
        lock(&self.unserved).retain(|it| it != plural);
        lock(&self.unserved).extend((!is_served).then(|| plural.to_owned()));
    }

    /// How many requests there have been with one of these verbs, for each plural. `list-all` is a list of more than
    /// one object, and `items` counts what came in those.
    pub fn requests(&self, verbs: &[&str]) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for ((_, plural), count) in lock(&self.requests).iter().filter(|((verb, _), _)| verbs.contains(verb)) {
            *counts.entry(plural.clone()).or_default() += count;
        }
        counts
    }

    pub fn writes(&self) -> BTreeMap<String, usize> {
        self.requests(&["POST", "PUT", "PATCH", "DELETE"])
    }

    pub fn create(&self, plural: &str, object: Value) -> Value {
        self.insert(plural, object).value()
    }

    pub fn get(&self, plural: &str, namespace: &str, name: &str) -> Option<Value> {
        self.store().get(plural, &(namespace.into(), name.into())).map(|object| object.value())
    }

    pub fn count(&self, plural: &str, namespace: &str) -> usize {
        self.store().collection(plural).within(namespace).count()
    }

    /// Returns whether the object was there.
    pub fn edit(&self, plural: &str, namespace: &str, name: &str, edit: impl FnOnce(&mut Value)) -> bool {
        let mut store = self.store();
        let Some(mut object) = store.get(plural, &(namespace.into(), name.into())).map(|it| it.value()) else {
            return false;
        };
        edit(&mut object);
        store.put(plural, object);
        true
    }

    pub fn remove(&self, plural: &str, namespace: &str, name: &str) {
        let mut store = self.store();
        store.get(plural, &(namespace.into(), name.into())).iter().for_each(|object| store.remove(plural, object));
    }

    pub(crate) fn insert(&self, plural: &str, object: Value) -> Arc<Object> {
        self.store().put(plural, born(plural, object))
    }

    pub(crate) fn store(&self) -> MutexGuard<'_, Store> {
        lock(&self.store)
    }

    pub(crate) fn note(&self, verb: &'static str, plural: &str, count: usize) {
        *lock(&self.requests).entry((verb, plural.to_owned())).or_default() += count;
    }
}

pub fn born(plural: &str, mut object: Value) -> Value {
    object["metadata"]["uid"] = json!(new_uid());
    object["metadata"]["creationTimestamp"] = json!(format!("{:.0}", now()));
    if plural == "pods" {
        object["status"] = json!({"phase": "Pending", "qosClass": "Burstable"});
    }
    if plural == "customresourcedefinitions" {
        object["status"] = json!({"conditions": [{"type": "Established", "status": "True"}]});
    }
    if let Some(Value::Object(texts)) = object.as_object_mut().and_then(|it| it.remove("stringData")) {
        for (key, text) in texts {
            object["data"][key] = json!(BASE64_STANDARD.encode(text.as_str().unwrap_or_default()));
        }
    }
    object
}
