//! The label and field selectors that the syncer uses.

use crate::store::Object;

#[derive(Clone, Default)]
pub struct Selector {
    /// Empty for all.
    pub namespace: String,
    pub labels: String,
    pub fields: String,
}

impl Selector {
    pub fn matches(&self, object: &Object) -> bool {
        let label = |key: &str| object.labels.get(key).map(String::as_str);
        let has_label = |term: &str| match (term.split_once("!="), term.split_once('='), term.strip_prefix('!')) {
            (Some((key, value)), ..) => label(key) != Some(value),
            (_, Some((key, value)), _) => label(key) == Some(value),
            (.., Some(key)) => label(key).is_none(),
            _ => label(term).is_some(),
        };
        let has_field = |term: &str| match term.split_once('=') {
            Some(("metadata.name", name)) => object.name.1 == name,
            Some((path, value)) => {
                let pointer = format!("/{}", path.trim_end_matches('!').replace('.', "/"));
                object.value().pointer(&pointer).is_some_and(|it| it == value) != path.ends_with('!')
            }
            None => false,
        };
        (self.namespace.is_empty() || object.name.0 == self.namespace)
            && self.labels.split_terminator(',').all(has_label)
            && self.fields.split_terminator(',').all(has_field)
    }
}
