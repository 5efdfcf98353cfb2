//! What a cache tells of an object that came, changed or went.

use std::sync::Arc;

use crate::entry::Entry;
use crate::kind::{Kind, Side};
use crate::tag::Tag;

pub struct Change {
    pub side: Side,
    pub kind: Kind,
    pub old: Option<Arc<Entry>>,
    pub new: Option<Arc<Entry>>,
    /// Whether a list showed it. That says what is there, but not how it came about.
    pub is_from_list: bool,
}

impl Change {
    /// The object before and after, where it existed.
    pub fn states(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.new.iter().chain(&self.old)
    }

    /// The object that went or was replaced.
    pub fn departed(&self) -> Option<&Arc<Entry>> {
        self.old.as_ref().filter(|old| self.new.as_ref().is_none_or(|new| new.uid != old.uid))
    }

    /// The tags that the object gained or lost.
    pub fn changed_tags(&self) -> impl Iterator<Item = &Tag> {
        let has = |entry: &Option<Arc<Entry>>, tag| entry.as_ref().is_some_and(|entry| entry.tags.contains(tag));
        self.states().flat_map(|entry| &entry.tags).filter(move |tag| has(&self.old, tag) != has(&self.new, tag))
    }
}
