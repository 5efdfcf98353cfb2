//! The cached objects of one kind. Watches and the answers to writes both feed it, in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use syncer_translate::Key;

use crate::entry::Entry;
use crate::tag::Tag;

#[derive(Default)]
pub struct Store {
    entries: BTreeMap<Key, Arc<Entry>>,
    /// The objects in namespaces that are set aside.
    stubs: BTreeMap<Key, Stub>,
    index: BTreeSet<(Tag, Key)>,
    /// Every change up to this version has been applied.
    pub watched: u64,
    bytes: usize,
}

/// What is kept of an object that is set aside: enough to merge a later list with the watch.
pub struct Stub {
    version: u64,
    tags: Box<[Tag]>,
}

/// An object on its way into a store.
pub enum Item {
    Whole(Arc<Entry>),
    Stub(Key, Stub),
}

/// An object before and after.
pub type Transition = (Option<Arc<Entry>>, Option<Arc<Entry>>);

impl Item {
    pub fn stub_of(entry: &Entry) -> Self {
        let tags = entry.tags.iter().filter(|tag| tag.index.is_always_kept).cloned().collect();
        Self::Stub(entry.key.clone(), Stub { version: entry.version, tags })
    }

    pub fn key(&self) -> &Key {
        match self {
            Self::Whole(entry) => &entry.key,
            Self::Stub(key, _) => key,
        }
    }

    fn version(&self) -> u64 {
        match self {
            Self::Whole(entry) => entry.version,
            Self::Stub(_, stub) => stub.version,
        }
    }
}

fn starting_with<'a, T>(objects: &'a BTreeMap<Key, T>, prefix: &'a Key) -> impl Iterator<Item = (&'a Key, &'a T)> {
    objects.range(prefix..).take_while(move |(key, _)| key.starts_with(prefix))
}

impl Store {
    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.entries.get(key).cloned()
    }

    pub fn starting_with(&self, prefix: &Key) -> Vec<Arc<Entry>> {
        starting_with(&self.entries, prefix).map(|(_, entry)| entry.clone()).collect()
    }

    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.entries.values().cloned().collect()
    }

    pub fn newest(&self) -> Option<Arc<Entry>> {
        self.entries.values().max_by_key(|entry| entry.version).cloned()
    }

    /// The tags from this one on, in order, each with its object.
    pub fn tagged_from(&self, tag: &Tag) -> impl Iterator<Item = &(Tag, Key)> {
        self.index.range((tag.clone(), Key::first())..)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes in the answer to a request, unless the watch is already past it and may have seen the object go.
    pub fn answered(&mut self, item: Item) -> Option<Transition> {
        if item.version() > self.watched { self.put_if_newer(item) } else { None }
    }

    pub fn changed(&mut self, item: Item) -> Option<Transition> {
        self.watched = item.version();
        self.put_if_newer(item)
    }

    /// The transition starts from the object's last state, which only the deletion itself may carry.
    pub fn deleted(&mut self, last: Arc<Entry>) -> Option<Transition> {
        self.watched = last.version;
        if self.version_of(&last.key)? > last.version {
            return None;
        }
        self.remove(&last.key).map(|_| (Some(last), None))
    }

    /// Takes in a complete list, made at `version`. It overrules whatever is not from after it.
    pub fn listed(&mut self, items: Vec<Item>, version: u64) -> Vec<Transition> {
        // If the apiserver has gone back, nothing that is known is from after it.
        let version = if std::mem::replace(&mut self.watched, version) > version { u64::MAX } else { version };
        let listed: BTreeSet<&Key> = items.iter().map(Item::key).collect();
        let known = self.entries.keys().chain(self.stubs.keys());
        let gone = known.filter(|key| !listed.contains(key) && self.version_of(key) <= Some(version));
        let gone: Vec<Key> = gone.cloned().collect();
        let mut transitions: Vec<Transition> =
            gone.iter().filter_map(|key| Some((Some(self.remove(key)?), None))).collect();
        for item in items {
            let is_stub = self.stubs.contains_key(item.key());
            if self.version_of(item.key()).is_none_or(|known| (is_stub || known != item.version()) && known <= version)
            {
                transitions.extend(self.put(item));
            }
        }
        transitions
    }

    pub fn set_aside(&mut self, namespace: &str) {
        for entry in self.starting_with(&Key::new(namespace, "")) {
            self.put(Item::stub_of(&entry));
        }
    }

    pub fn has_stubs_in(&self, namespace: &str) -> bool {
        starting_with(&self.stubs, &Key::new(namespace, "")).next().is_some()
    }

    /// Replaces a namespace's stubs from a list of it. What has no stub, the watch has dealt with or will.
    pub fn fill(&mut self, namespace: &str, entries: Vec<Arc<Entry>>) {
        for entry in entries {
            if self.stubs.get(&entry.key).is_some_and(|stub| stub.version <= entry.version) {
                self.put(Item::Whole(entry));
            }
        }
        let gone: Vec<Key> = starting_with(&self.stubs, &Key::new(namespace, "")).map(|(key, _)| key.clone()).collect();
        gone.iter().for_each(|key| drop(self.remove(key)));
    }

    fn version_of(&self, key: &Key) -> Option<u64> {
        self.entries.get(key).map(|entry| entry.version).or_else(|| Some(self.stubs.get(key)?.version))
    }

    fn put_if_newer(&mut self, item: Item) -> Option<Transition> {
        if self.version_of(item.key()) < Some(item.version()) { self.put(item) } else { None }
    }

    fn put(&mut self, item: Item) -> Option<Transition> {
        // All that changed was trimmed away.
        if matches!(&item, Item::Whole(new) if self.entries.get(&new.key).is_some_and(|old| old.has_content_of(new))) {
            return None;
        }
        let old = self.remove(item.key());
        match item {
            Item::Whole(entry) => {
                self.index.extend(entry.tags.iter().map(|tag| (tag.clone(), entry.key.clone())));
                self.bytes += entry.footprint();
                self.entries.insert(entry.key.clone(), entry.clone());
                Some((old, Some(entry)))
            }
            Item::Stub(key, stub) => {
                self.index.extend(stub.tags.iter().map(|tag| (tag.clone(), key.clone())));
                // Its tags may concern objects that are not set aside.
                let shown = (!stub.tags.is_empty()).then(|| Entry::of_tags(&key, stub.version, &stub.tags));
                self.stubs.insert(key, stub);
                shown.map(|entry| (None, Some(Arc::new(entry))))
            }
        }
    }

    fn remove(&mut self, key: &Key) -> Option<Arc<Entry>> {
        let (entry, stub) = (self.entries.remove(key), self.stubs.remove(key));
        for tag in entry.iter().flat_map(|entry| &entry.tags).chain(stub.iter().flat_map(|stub| &stub.tags)) {
            self.index.remove(&(tag.clone(), key.clone()));
        }
        self.bytes -= entry.as_ref().map_or(0, |entry| entry.footprint());
        entry
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use syncer_translate::testing::seeded;

    use super::*;
    use crate::api::{Resource, field};
    use crate::kind::{Definition, Kind, Side};
    use crate::tag::Index;

    static COLOUR: Index = Index { name: "colour", is_always_kept: true };
    static THING: Kind = Kind(&Definition {
        tags: |_, _, fields| vec![COLOUR.key(Key::global(field(fields, "colour").unwrap()))],
        ..Definition::of(Resource::new("v1", "Thing", "things"))
    });

    fn thing(name: u8, version: usize) -> Arc<Entry> {
        let metadata = json!({"namespace": "a", "name": format!("p{name}"), "resourceVersion": version.to_string()});
        let object = json!({"metadata": metadata, "colour": format!("c{}", version % 2)});
        Arc::new(Entry::from_json(THING, Side::Super, object.to_string().as_bytes()).unwrap())
    }

    fn whole(name: u8, version: usize) -> Item {
        Item::Whole(thing(name, version))
    }

    fn versions(store: &Store) -> Vec<u64> {
        store.all().iter().map(|entry| entry.version).collect()
    }

    #[test]
    fn a_list_drops_what_is_gone_but_not_what_was_written_since() {
        let mut store = Store::default();
        store.listed(vec![whole(1, 1), whole(2, 2)], 2);
        store.answered(whole(3, 9));
        let transitions = store.listed(vec![whole(2, 2)], 5);
        assert_eq!((versions(&store), transitions.len()), (vec![2, 9], 1));
    }

    #[test]
    fn a_list_overrules_a_version_that_the_apiserver_has_lost() {
        let mut store = Store::default();
        store.listed(vec![whole(1, 7)], 7);
        store.listed(vec![whole(1, 3)], 8);
        assert_eq!(versions(&store), [3]);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Each step writes or deletes an object, and its answer overtakes or trails the watch by some steps.
        #[test]
        fn answers_never_change_where_the_watch_ends(steps in prop::collection::vec((0..3u8, any::<bool>(), -4..4isize), 1..25)) {
            let (mut plain, mut mixed) = (Store::default(), Store::default());
            for now in -4..steps.len() as isize + 4 {
                for (index, &(name, delete, lag)) in steps.iter().enumerate() {
                    if !delete && index as isize + lag == now {
                        mixed.answered(whole(name, index + 1));
                    }
                    if index as isize == now {
                        for store in [&mut plain, &mut mixed] {
                            if delete { store.deleted(thing(name, index + 1)) } else { store.changed(whole(name, index + 1)) };
                        }
                    }
                }
            }
            prop_assert_eq!(versions(&mixed), versions(&plain));
            prop_assert_eq!((mixed.bytes, &mixed.index), (plain.bytes, &plain.index));
        }

        /// The namespace is taken back at one step, listed at a later one, and filled when the watch is anywhere after the first.
        #[test]
        fn nor_does_setting_a_namespace_aside(
            steps in prop::collection::vec((0..3u8, any::<bool>()), 20),
            (taken, listed, filled) in (0..20usize).prop_flat_map(|taken| (Just(taken), taken..20, taken..20)),
        ) {
            let apply = |store: &mut Store, index: usize, is_aside| {
                let entry = thing(steps[index].0, index + 1);
                let item = if is_aside { Item::stub_of(&entry) } else { Item::Whole(entry.clone()) };
                if steps[index].1 { store.deleted(entry) } else { store.changed(item) };
            };
            let (mut plain, mut aside, mut at_list) = (Store::default(), Store::default(), Store::default());
            (0..=listed).for_each(|index| apply(&mut at_list, index, false));
            for index in 0..steps.len() {
                apply(&mut plain, index, false);
                apply(&mut aside, index, index <= taken);
                if index == filled {
                    aside.fill("a", at_list.all());
                }
            }
            prop_assert_eq!((versions(&aside), &aside.index), (versions(&plain), &plain.index));
            prop_assert!(aside.stubs.is_empty());
        }
    }
}
