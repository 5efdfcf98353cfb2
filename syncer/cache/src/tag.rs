//! What objects can be looked up by, beside their names.

use std::net::IpAddr;

use ipnet::IpNet;
use syncer_translate::Key;

/// A sort of tag, which whoever defines a kind declares.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Index {
    pub name: &'static str,
    /// Whether its tags are kept of objects that are set aside.
    pub is_always_kept: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag {
    pub(crate) index: &'static Index,
    value: TagValue,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum TagValue {
    Key(Key),
    Range(IpNet),
}

impl Index {
    pub const fn new(name: &'static str) -> Self {
        Self { name, is_always_kept: false }
    }

    pub fn key(&'static self, key: Key) -> Tag {
        Tag { index: self, value: TagValue::Key(key) }
    }

    pub fn range(&'static self, range: IpNet) -> Tag {
        Tag { index: self, value: TagValue::Range(range) }
    }

    pub fn address(&'static self, address: IpAddr) -> Tag {
        self.range(address.to_canonical().into())
    }

    /// The keys among those of these tags that are of this index.
    pub fn keys<'a>(&'static self, tags: impl IntoIterator<Item = &'a Tag>) -> impl Iterator<Item = &'a Key> {
        self.values(tags).filter_map(|value| if let TagValue::Key(key) = value { Some(key) } else { None })
    }

    pub fn ranges<'a>(&'static self, tags: impl IntoIterator<Item = &'a Tag>) -> impl Iterator<Item = IpNet> {
        self.values(tags).filter_map(|value| if let TagValue::Range(range) = value { Some(*range) } else { None })
    }

    pub fn addresses<'a>(&'static self, tags: impl IntoIterator<Item = &'a Tag>) -> impl Iterator<Item = IpAddr> {
        self.ranges(tags).map(|range| range.addr())
    }

    fn values<'a>(&'static self, tags: impl IntoIterator<Item = &'a Tag>) -> impl Iterator<Item = &'a TagValue> {
        tags.into_iter().filter(move |tag| tag.index == self).map(|tag| &tag.value)
    }
}

impl Tag {
    pub(crate) fn starts_with(&self, prefix: &Self) -> bool {
        match (&self.value, &prefix.value) {
            (TagValue::Key(key), TagValue::Key(start)) => self.index == prefix.index && key.starts_with(start),
            _ => self == prefix,
        }
    }
}
