//! A kind, as far as a cache has to know it.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Mutex;

use serde_json::Value;
use syncer_translate::reserved::Reserved;

use crate::api::{Fields, Resource};
use crate::lock::lock;
use crate::tag::Tag;

/// How many kinds, and names for them, can be made at run time. They stay for the life of the process.
const MAX_MADE: usize = 4096;
const MAX_NAMES: usize = 4 * MAX_MADE;

/// The same text for the life of the process. `None` once there have been too many.
pub fn intern(text: &str) -> Option<&'static str> {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = lock(&NAMES);
    if names.len() < MAX_NAMES && !names.contains(text) {
        names.insert(text.to_owned().leak());
    }
    names.get(text).copied()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Tenant,
    Super,
}

/// How much of an object is cached.
#[derive(Clone, Copy)]
pub enum Keep {
    Whole,
    /// Its metadata, and a `digest` of these fields in place of the rest.
    DigestOf(&'static [&'static str]),
    /// Its metadata and status, and a `digest` of all else.
    Outline,
    /// What this function leaves of it.
    Trimmed(fn(Side, &mut Value)),
    /// Changes are passed on as they come, and nothing is listed.
    Nothing,
}

#[derive(Clone, Copy)]
pub struct Definition {
    pub resource: Resource,
    /// Tells apart the kinds that are different objects of one resource. Empty for the main one.
    pub part: &'static str,
    pub keep: Keep,
    pub reserved: Reserved,
    /// For a kind whose names have less room in the super cluster: the copy's name in the given namespace.
    pub fit_name: Option<fn(&str, &str) -> String>,
    /// The tags of an object in the given namespace.
    pub tags: fn(Side, &str, &Fields<'_>) -> Vec<Tag>,
    /// An apiserver takes such an object only with its `apiVersion` and `kind`.
    pub is_custom: bool,
}

impl Definition {
    pub const fn of(resource: Resource) -> Self {
        Self {
            resource,
            part: "",
            keep: Keep::Whole,
            reserved: Reserved::NONE,
            fit_name: None,
            tags: |_, _, _| Vec::new(),
            is_custom: false,
        }
    }
}

/// Two are the same if their group, resource and part are.
#[derive(Clone, Copy)]
pub struct Kind(pub &'static Definition);

impl Kind {
    /// A custom resource that the program was not built with. `define` has to give one answer for each resource.
    /// `None` once there have been too many.
    pub fn named(api_version: &str, kind: &str, plural: &str, define: fn(Resource) -> Definition) -> Option<Self> {
        static MADE: Mutex<Vec<Kind>> = Mutex::new(Vec::new());
        let resource = Resource::new(intern(api_version)?, intern(kind)?, intern(plural)?);
        let mut made = lock(&MADE);
        if made.len() < MAX_MADE && made.iter().all(|it| it.resource != resource) {
            made.push(Self(Box::leak(Box::new(Definition { is_custom: true, ..define(resource) }))));
        }
        made.iter().find(|it| it.resource == resource).copied()
    }

    pub fn resource(self) -> &'static Resource {
        &self.0.resource
    }

    fn id(self) -> (&'static str, &'static str, &'static str) {
        (self.resource.plural, self.part, self.resource.group())
    }
}

impl Deref for Kind {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        self.0
    }
}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        if std::ptr::eq(self.0, other.0) { Ordering::Equal } else { self.id().cmp(&other.id()) }
    }
}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Kind {}

impl Hash for Kind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.resource.plural.hash(state);
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.part.is_empty() { self.resource.kind } else { self.part })
    }
}

/// Which objects of a kind are cached.
#[derive(Clone, Debug)]
pub struct Watch {
    pub kind: Kind,
    /// Empty for all.
    pub namespace: String,
    /// A query string.
    pub filter: &'static str,
}

/// A kind is watched anew when its version changes.
impl PartialEq for Watch {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.kind.resource(), &self.namespace, self.filter)
            == (other.kind, other.kind.resource(), &other.namespace, other.filter)
    }
}
