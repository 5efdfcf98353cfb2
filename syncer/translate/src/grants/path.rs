//! Paths to fields, such as `.spec.volumes[*].secret.name`.

use std::fmt;
use std::str::FromStr;

use serde_json::{Map, Value};

/// Stands for every member of an object.
const EVERY: &str = "*";

/// Names of fields. A list on the way stands for each of its items, whether or not the path says `[*]`: a reference
/// that was overlooked would go down unchecked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldPath(Vec<String>);

impl FromStr for FieldPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.replace("[*]", "").replace("[]", "");
        let fields: Vec<String> = plain.strip_prefix('.').unwrap_or(&plain).split('.').map(String::from).collect();
        let is_name = |field: &str| field.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if fields.iter().any(|field| field.is_empty() || !(field == EVERY || is_name(field))) {
            return Err(format!("{text:?} is not a path such as .spec.secretName or .spec.volumes[*].secret.name"));
        }
        if fields[0] == "status" {
            return Err(format!("{text:?} is in the status, which is not the tenant's to write"));
        }
        if fields[0] == EVERY || (fields[0] == "metadata" && fields[1..] != ["name"]) {
            return Err(format!("{text:?} reaches into the metadata, of which only .metadata.name can be a reference"));
        }
        Ok(Self(fields))
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".{}", self.0.join("."))
    }
}

impl FieldPath {
    /// Calls `visit` with each object that has the last field, and that field's name.
    pub fn visit<E>(
        &self,
        root: &mut Value,
        visit: &mut impl FnMut(&mut Map<String, Value>, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        walk(&self.0, root, visit)
    }
}

fn walk<E>(
    path: &[String],
    value: &mut Value,
    visit: &mut impl FnMut(&mut Map<String, Value>, &str) -> Result<(), E>,
) -> Result<(), E> {
    let Some((field, rest)) = path.split_first() else { return Ok(()) };
    match value {
        Value::Array(items) if field == EVERY => items.iter_mut().try_for_each(|item| walk(rest, item, visit)),
        Value::Array(items) => items.iter_mut().try_for_each(|item| walk(path, item, visit)),
        Value::Object(members) => {
            let names: Vec<String> = members.keys().filter(|name| field == EVERY || *name == field).cloned().collect();
            names.iter().try_for_each(|name| match members.get_mut(name) {
                Some(member) if !rest.is_empty() => walk(rest, member, visit),
                _ => visit(members, name),
            })
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn found(path: &str, mut object: Value) -> Vec<Value> {
        let mut found = Vec::new();
        let mut take = |holder: &mut Map<String, Value>, field: &str| {
            found.push(holder[field].clone());
            Ok::<_, ()>(())
        };
        path.parse::<FieldPath>().unwrap().visit(&mut object, &mut take).unwrap();
        found
    }

    #[test]
    fn every_spelling_of_a_list_finds_its_items() {
        let object = json!({"spec": {"items": [{"name": "a"}, {"other": "x"}, {"name": "b"}]}});
        for path in [".spec.items[*].name", ".spec.items[].name", "spec.items.name", ".spec.items.*.name"] {
            assert_eq!(found(path, object.clone()), ["a", "b"], "{path}");
        }
        assert_eq!(found(".spec.*.name", json!({"spec": {"one": {"name": "a"}, "two": {"name": "b"}}})), ["a", "b"]);
    }

    #[test]
    fn of_the_metadata_only_the_name_is_a_reference() {
        let paths = [".metadata.name", ".metadata.annotations.secret", ".metadata.*", ".*.name"];
        assert_eq!(paths.map(|path| path.parse::<FieldPath>().is_ok()), [true, false, false, false]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_path_finds_what_lies_under_any_nesting_of_lists(fields in prop::collection::vec(("[a-r]{1,3}", 0..3_usize), 1..5)) {
            let nest = |inner: Value, (field, lists): &(String, usize)| (0..*lists).fold(json!({field: inner}), |it, _| json!([it]));
            let path: String = fields.iter().map(|(field, _)| format!(".{field}")).collect();
            prop_assert_eq!(found(&path, fields.iter().rev().fold(json!("name"), nest)), ["name"]);
        }

        #[test]
        fn what_is_read_is_written_so_that_it_reads_the_same(text in r"[a.*\[\]0 ]{0,10}") {
            if let Ok(path) = text.parse::<FieldPath>() {
                prop_assert_eq!(path.to_string().parse::<FieldPath>(), Ok(path));
            }
        }
    }
}
