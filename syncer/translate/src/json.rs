//! Reading and editing JSON objects whose shape nobody vouches for.
//!
//! `value["key"]` reads safely, but assigning to it panics on a non-object. Edits go through [`Json`].

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Map, Value};

pub type Strings = BTreeMap<String, String>;

pub trait Json {
    /// The string, or "".
    fn text(&self) -> &str;
    /// The elements of an array, or none.
    fn items(&self) -> &[Value];
    /// The members of an object that are strings.
    fn strings(&self) -> Strings;
    /// The element of an array whose `field` has this value, or null.
    fn find(&self, field: &str, value: &str) -> &Value;
    /// A member to edit, which is created if it is missing.
    fn at(&mut self, key: &str) -> &mut Value;
    /// An array member to edit, which is created if it is missing.
    fn list(&mut self, key: &str) -> &mut Vec<Value>;
    /// The elements of an array member, if there is one.
    fn each(&mut self, key: &str) -> std::slice::IterMut<'_, Value>;
    /// Sets a member; null removes it.
    fn set(&mut self, key: &str, value: impl Into<Value>);
    /// Sets a member, or removes it for an empty array or object, which is how an apiserver stores those.
    fn set_or_omit(&mut self, key: &str, value: impl Into<Value>);
    /// Removes a member and returns it.
    fn unset(&mut self, key: &str) -> Value;
    /// Makes these members what they are in `from`.
    fn copy_from(&mut self, from: &Value, keys: &[&str]);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn strings(&self) -> Strings {
        let members = self.as_object().into_iter().flatten();
        members.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
    }

    fn find(&self, field: &str, value: &str) -> &Value {
        self.items().iter().find(|item| item[field] == value).unwrap_or(&Value::Null)
    }

    fn at(&mut self, key: &str) -> &mut Value {
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        &mut self[key]
    }

    fn list(&mut self, key: &str) -> &mut Vec<Value> {
        let member = self.at(key);
        if !member.is_array() {
            *member = Value::Array(Vec::new());
        }
        member.as_array_mut().expect("it was just made an array")
    }

    fn each(&mut self, key: &str) -> std::slice::IterMut<'_, Value> {
        self.get_mut(key).and_then(Value::as_array_mut).map(|items| items.iter_mut()).unwrap_or_default()
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => drop(self.unset(key)),
            value => *self.at(key) = value,
        }
    }

    fn set_or_omit(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        let empty = value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty);
        self.set(key, if empty { Value::Null } else { value });
    }

    fn unset(&mut self, key: &str) -> Value {
        self.as_object_mut().and_then(|members| members.remove(key)).unwrap_or_default()
    }

    fn copy_from(&mut self, from: &Value, keys: &[&str]) {
        for key in keys {
            self.set(key, from[key].clone());
        }
    }
}

/// Whether a label selector matches. Null, like a selector that makes no sense, matches nothing.
pub fn selects(selector: &Value, labels: &Strings) -> bool {
    let parsed = LabelSelector::deserialize(selector).ok().and_then(|parsed| Selector::try_from(parsed).ok());
    !selector.is_null() && parsed.is_some_and(|parsed| parsed.matches(labels))
}

/// Whether a setting is there and not false, zero or empty.
pub fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == false || *value == 0 || *value == "" || value.as_array().is_some_and(Vec::is_empty))
}

/// A hash that holds within this process only.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
