//! The cached objects of one kind. Watches and the answers to writes both feed it, in any order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Entry, Tag};
use crate::api::Key;

#[derive(Default)]
pub struct Store {
    entries: BTreeMap<Key, Arc<Entry>>,
    tags: HashMap<Tag, usize>,
    /// Every change up to this version has been applied.
    watched: u64,
    bytes: usize,
}

/// An object before and after.
pub type Transition = (Option<Arc<Entry>>, Option<Arc<Entry>>);

impl Store {
    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.entries.get(key).cloned()
    }

    pub fn starting_with(&self, prefix: &Key) -> Vec<Arc<Entry>> {
        let matching = self.entries.range(prefix..).take_while(|(key, _)| key.starts_with(prefix));
        matching.map(|(_, entry)| entry.clone()).collect()
    }

    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.entries.values().cloned().collect()
    }

    pub fn has(&self, tag: &Tag) -> bool {
        self.tags.contains_key(tag)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes in the answer to a request, unless the watch is already past it and may have seen the object go.
    pub fn answered(&mut self, entry: Arc<Entry>) -> Option<Transition> {
        if entry.version > self.watched { self.put(entry) } else { None }
    }

    pub fn changed(&mut self, entry: Arc<Entry>) -> Option<Transition> {
        self.watched = entry.version;
        self.put(entry)
    }

    /// The transition starts from the object's last state, which only the deletion itself may carry.
    pub fn deleted(&mut self, last: Arc<Entry>) -> Option<Transition> {
        self.watched = last.version;
        if self.entries.get(&last.key)?.version > last.version {
            return None;
        }
        self.remove(&last.key);
        Some((Some(last), None))
    }

    /// Takes in a complete list, made at `version`.
    pub fn listed(&mut self, entries: Vec<Arc<Entry>>, version: u64) -> Vec<Transition> {
        self.watched = version;
        let listed: BTreeMap<Key, Arc<Entry>> = entries.into_iter().map(|entry| (entry.key.clone(), entry)).collect();
        let gone = self.entries.values().filter(|entry| entry.version <= version && !listed.contains_key(&entry.key));
        let gone: Vec<Key> = gone.map(|entry| entry.key.clone()).collect();
        let mut transitions: Vec<Transition> = gone.iter().map(|key| (self.remove(key), None)).collect();
        transitions.extend(listed.into_values().filter_map(|entry| self.put(entry)));
        transitions
    }

    fn put(&mut self, entry: Arc<Entry>) -> Option<Transition> {
        if self.entries.get(&entry.key).is_some_and(|cached| cached.version >= entry.version) {
            return None;
        }
        let old = self.remove(&entry.key);
        for tag in &entry.tags {
            *self.tags.entry(tag.clone()).or_default() += 1;
        }
        self.bytes += entry.footprint();
        self.entries.insert(entry.key.clone(), entry.clone());
        Some((old, Some(entry)))
    }

    fn remove(&mut self, key: &Key) -> Option<Arc<Entry>> {
        let entry = self.entries.remove(key)?;
        for tag in &entry.tags {
            match self.tags.get_mut(tag) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.tags.remove(tag)),
            }
        }
        self.bytes -= entry.footprint();
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::kinds::Kind;
    use crate::testing::{entry, seeded};

    fn pod(name: u8, version: usize) -> Arc<Entry> {
        let metadata = json!({"namespace": "a", "name": format!("p{name}"), "resourceVersion": version.to_string()});
        Arc::new(entry(Kind::Pod, &json!({"metadata": metadata, "spec": {"nodeName": format!("n{}", version % 2)}})))
    }

    fn versions(store: &Store) -> Vec<u64> {
        store.all().iter().map(|entry| entry.version).collect()
    }

    #[test]
    fn a_list_drops_what_is_gone_but_not_what_was_written_since() {
        let mut store = Store::default();
        store.listed(vec![pod(1, 1), pod(2, 2)], 2);
        store.answered(pod(3, 9));
        let transitions = store.listed(vec![pod(2, 2)], 5);
        assert_eq!((versions(&store), transitions.len()), (vec![2, 9], 1));
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Each step writes or deletes a pod, and its answer overtakes or trails the watch by some steps.
        #[test]
        fn answers_never_change_where_the_watch_ends(steps in prop::collection::vec((0..3u8, any::<bool>(), -4..4isize), 1..25)) {
            let (mut plain, mut mixed) = (Store::default(), Store::default());
            for now in -4..steps.len() as isize + 4 {
                for (index, &(name, delete, lag)) in steps.iter().enumerate() {
                    if !delete && index as isize + lag == now {
                        mixed.answered(pod(name, index + 1));
                    }
                    if index as isize == now {
                        for store in [&mut plain, &mut mixed] {
                            if delete { store.deleted(pod(name, index + 1)) } else { store.changed(pod(name, index + 1)) };
                        }
                    }
                }
            }
            prop_assert_eq!(versions(&mixed), versions(&plain));
            prop_assert_eq!((mixed.bytes, &mixed.tags), (plain.bytes, &plain.tags));
        }
    }
}
