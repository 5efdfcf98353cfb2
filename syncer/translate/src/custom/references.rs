//! The Secrets, ConfigMaps and Services that a custom resource names.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use vc_tenancy::names::{is_dns_label, is_dns_subdomain};
use vc_tenancy::{ReferenceFlow, ReferenceKind};

use crate::grants::Reference;
use crate::reserved::Reserved;
use crate::{Refusal, refuse};

/// For one object. Each can take several requests.
const MAX_NAMED: usize = 100;

/// An object beside a custom resource, by the tenant's name for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Named(pub ReferenceFlow, pub ReferenceKind, pub String);

/// Rewrites the references of `object`, which is in `namespace`, for `super_namespace`, and returns what they name.
pub fn translate(
    references: &[Reference],
    object: &mut Value,
    (namespace, super_namespace): (&str, &str),
) -> Result<BTreeSet<Named>, Refusal> {
    let (metadata, mut named) = (object["metadata"].clone(), BTreeSet::new());
    for reference in references {
        let mut rewriter = Rewriter { reference, namespace, super_namespace, named: &mut named };
        reference.path.visit(object, &mut |holder, field| rewriter.field(holder, field))?;
    }
    if object["metadata"]["name"] != metadata["name"] {
        refuse!("the name {} is reserved in the shared cluster", metadata["name"]);
    }
    Ok(named)
}

struct Rewriter<'a> {
    reference: &'a Reference,
    namespace: &'a str,
    super_namespace: &'a str,
    named: &'a mut BTreeSet<Named>,
}

impl Rewriter<'_> {
    fn field(&mut self, holder: &mut Map<String, Value>, field: &str) -> Result<(), Refusal> {
        // Such as `secretNamespace` beside `secretName`, or beside `secret`.
        for sibling in ["namespace".to_owned(), format!("{}Namespace", field.trim_end_matches("Name"))] {
            match holder.get_mut(&sibling) {
                Some(Value::String(it)) if it == self.namespace => self.super_namespace.clone_into(it),
                Some(Value::String(it)) if !it.is_empty() && it != self.super_namespace => {
                    refuse!("{} can't name an object in another namespace, such as {it:?}", self.reference.path)
                }
                _ => {}
            }
        }
        holder.get_mut(field).map_or(Ok(()), |value| self.value(value))
    }

    fn value(&mut self, value: &mut Value) -> Result<(), Refusal> {
        let Reference { path, kind, flow } = self.reference;
        let (is_name, reserved): (fn(&str) -> bool, _) = match kind {
            ReferenceKind::Secret => (is_dns_subdomain, Reserved::SECRETS),
            ReferenceKind::ConfigMap => (is_dns_subdomain, Reserved::CONFIG_MAPS),
            ReferenceKind::Service => (is_dns_label, Reserved::NONE),
        };
        match value {
            Value::Null => {}
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.value(item))?,
            Value::Object(members) => self.field(members, "name")?,
            Value::String(name) if name.is_empty() => {}
            Value::String(name) if is_name(name) => {
                self.named.insert(Named(*flow, *kind, name.clone()));
                *name = reserved.copy_name(name).into_owned();
            }
            other => refuse!("{path} is {other}, which is not the name of a {kind:?} in this namespace"),
        }
        if self.named.len() > MAX_NAMED {
            refuse!("an object can name at most {MAX_NAMED} others");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::json::Json;
    use crate::reserved::TOKENS_PREFIX;
    use crate::testing::seeded;

    fn down(path: &str, mut object: Value) -> Result<(Value, Vec<String>), String> {
        let reference = Reference { path: path.parse().unwrap(), kind: ReferenceKind::Secret, flow: ReferenceFlow::Up };
        let named = translate(&[reference], &mut object, ("shop", "key-shop")).map_err(|refusal| refusal.0)?;
        Ok((object, named.into_iter().map(|Named(_, _, name)| name).collect()))
    }

    #[test]
    fn names_stay_but_for_ours_and_a_namespace_becomes_the_real_one() {
        let refs = json!([{"name": "a", "namespace": "shop"}, {"name": "vc-tokens-1"}, {"name": ""}]);
        for path in [".refs[*].name", ".refs"] {
            let (object, names) = down(path, json!({"refs": refs})).unwrap();
            let expected =
                json!([{"name": "a", "namespace": "key-shop"}, {"name": "tenant-vc-tokens-1"}, {"name": ""}]);
            assert_eq!((&object["refs"], names), (&expected, vec!["a".to_owned(), "vc-tokens-1".to_owned()]));
        }
    }

    #[test]
    fn what_reaches_elsewhere_is_refused() {
        for (path, object, words) in [
            (".ref.name", json!({"ref": {"name": "a", "namespace": "kube-system"}}), "another namespace"),
            (".secretName", json!({"secretName": "a", "secretNamespace": "key-other"}), "another namespace"),
            (".secretName", json!({"secretName": "kube-system/a"}), "not the name of a Secret"),
            (".secretName", json!({"secretName": 7}), "not the name of a Secret"),
            (".metadata.name", json!({"metadata": {"name": "vc-tokens-1"}}), "reserved"),
            (".names", json!({"names": (0..=MAX_NAMED).map(|it| it.to_string()).collect::<Value>()}), "at most"),
        ] {
            assert!(down(path, object).unwrap_err().contains(words), "{path}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_goes_down_is_a_name_beside_the_object_and_none_of_ours(
            name in "(tenant-|vc-tokens-|[a/.A]){0,4}",
            namespace in "|shop|key-shop|other|key-other",
        ) {
            if let Ok((object, _)) = down(".ref.name", json!({"ref": {"name": name, "namespace": namespace}})) {
                let name = object["ref"]["name"].text();
                prop_assert!(!name.contains('/') && !name.starts_with(TOKENS_PREFIX));
                prop_assert!(matches!(object["ref"]["namespace"].text(), "" | "key-shop"));
            }
        }
    }
}
