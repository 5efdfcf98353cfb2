//! The downward API. What differs between a pod and its copy is read from annotations that hold the tenant's values.

use std::collections::BTreeSet;
use std::fmt::Write;

use serde_json::Value;
use vc_tenancy::keys;
use vc_tenancy::names::short_hash;

use crate::containers::containers;
use crate::json::Json;

/// The annotation of the copy that stands in for this field, if one has to.
fn annotation(field_path: &str) -> Option<String> {
    match field_path {
        "metadata.namespace" => Some(keys::NAMESPACE.to_owned()),
        "metadata.uid" => Some(keys::UID.to_owned()),
        path if path.starts_with("metadata.labels") || path.starts_with("metadata.annotations") => {
            Some(format!("downward.{}/{}", keys::DOMAIN, short_hash(path, 12)))
        }
        _ => None,
    }
}

/// Points the `fieldRef` of a variable's `valueFrom`, or of a volume's item, at the tenant's value.
pub fn redirect(holder: &mut Value) {
    if let Some(annotation) = annotation(holder["fieldRef"]["fieldPath"].text()) {
        holder.at("fieldRef").set("fieldPath", format!("metadata.annotations['{annotation}']"));
    }
}

/// The same for each reference to the pod's name, in a copy whose own is shortened.
pub fn redirect_name(part: &mut Value) {
    match part {
        Value::Array(items) => items.iter_mut().for_each(redirect_name),
        _ if part["fieldRef"]["fieldPath"] == "metadata.name" => {
            part.at("fieldRef").set("fieldPath", format!("metadata.annotations['{}']", keys::NAME));
        }
        Value::Object(members) => members.values_mut().for_each(redirect_name),
        _ => {}
    }
}

/// The annotations with the labels and annotations that the pod reads.
pub fn annotations(pod: &Value) -> impl Iterator<Item = (String, String)> {
    let (spec, metadata) = (&pod["spec"], &pod["metadata"]);
    let variables =
        containers(spec).flat_map(|container| container["env"].items()).map(|variable| &variable["valueFrom"]);
    let sources =
        spec["volumes"].items().iter().flat_map(|volume| volume["projected"]["sources"].items().iter().chain([volume]));
    let holders = variables.chain(sources.flat_map(|source| source["downwardAPI"]["items"].items()));
    // Once each: thousands of items can name the same large listing.
    let paths: BTreeSet<&str> = holders.map(|holder| holder["fieldRef"]["fieldPath"].text()).collect();
    let mut annotations = if paths.iter().any(|path| path.starts_with("metadata.annotations")) {
        metadata["annotations"].clone()
    } else {
        Value::Null
    };
    // As a kubelet adds them to its own view of a pod.
    if let Some(created) = metadata["creationTimestamp"].as_str() {
        annotations.set("kubernetes.io/config.seen", created.replace('Z', ".000000000Z"));
        annotations.set("kubernetes.io/config.source", "api");
    }
    paths.into_iter().filter_map(move |path| {
        let section = |name: &str| if name == "annotations" { &annotations } else { &metadata[name] };
        let field =
            path.strip_prefix("metadata.").filter(|it| it.starts_with("labels") || it.starts_with("annotations"))?;
        let value = match field.strip_suffix("']").and_then(|field| field.split_once("['")) {
            Some((name, key)) => section(name)[key].text().to_owned(),
            None => listing(section(field)),
        };
        Some((annotation(path)?, value))
    })
}

/// As a kubelet writes it: sorted lines of `key="value"`, quoted the way Go does.
fn listing(section: &Value) -> String {
    let lines = section.strings().into_iter().map(|(key, value)| format!("{key}=\"{}\"", escaped(&value)));
    lines.collect::<Vec<_>>().join("\n")
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        let _ = match "\"\\\x07\x08\x0c\n\r\t\x0b".find(c) {
            Some(index) => write!(escaped, "\\{}", &"\"\\abfnrtv"[index..=index]),
            None if c.is_ascii_control() => write!(escaped, "\\x{:02x}", u32::from(c)),
            None if c.is_control() || (c.is_whitespace() && c != ' ') => write!(escaped, "\\u{:04x}", u32::from(c)),
            None => write!(escaped, "{c}"),
        };
    }
    escaped
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_redirected_field_finds_the_tenants_value() {
        let metadata = json!({"labels": {"b": "2", "k8s.io/a": "1"}, "annotations": {"n": "é\"\n\u{1}"}});
        for (path, expected) in [
            ("metadata.labels", "b=\"2\"\nk8s.io/a=\"1\""),
            ("metadata.labels['k8s.io/a']", "1"),
            ("metadata.annotations['tenancy.x-k8s.io/cluster']", ""),
            ("metadata.annotations", r#"n="é\"\n\x01""#),
        ] {
            let mut item = json!({"fieldRef": {"fieldPath": path}});
            let pod = json!({"metadata": metadata, "spec": {"volumes": [{"downwardAPI": {"items": [item]}}]}});
            let values: BTreeMap<_, _> =
                annotations(&pod).map(|(key, it)| (format!("metadata.annotations['{key}']"), it)).collect();
            redirect(&mut item);
            assert_eq!(values[item["fieldRef"]["fieldPath"].text()], expected);
        }
    }

    #[test]
    fn a_field_is_worked_out_once_however_often_it_is_named() {
        let items = vec![json!({"fieldRef": {"fieldPath": "metadata.annotations"}}); 9000];
        assert_eq!(annotations(&json!({"spec": {"volumes": [{"downwardAPI": {"items": items}}]}})).count(), 1);
    }
}
