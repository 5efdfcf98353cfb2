//! Reads manifests, and puts them into the order in which they can be applied.

use std::fmt;

use anyhow::{Context, anyhow, ensure};
use kube::core::{GroupVersion, GroupVersionKind};
use serde_json::Value;
use vc_tenancy::names;

const MAX_DOCUMENTS: usize = 5000;

/// One key of a ConfigMap or a Secret.
pub struct File {
    pub origin: String,
    pub content: Vec<u8>,
    pub is_secret: bool,
}

#[derive(Debug, PartialEq)]
pub struct Document {
    /// The file, and the document's number in it.
    place: String,
    pub kind: GroupVersionKind,
    pub name: String,
    pub object: Value,
}

/// Namespaces and CRDs come first. All else stays in its order.
pub fn parse(files: &[File]) -> anyhow::Result<Vec<Document>> {
    let mut documents = Vec::new();
    for file in files {
        let mut content = file.content.as_slice();
        let objects = serde_saphyr::read::<_, Value>(&mut content).filter(|it| !it.as_ref().is_ok_and(Value::is_null));
        for (object, number) in objects.zip(1..) {
            let place = format!("{}, document {number}", file.origin);
            let object = object.map_err(|error| match error.location().filter(|_| file.is_secret) {
                // The parser's message quotes the text, and the status is open to more people than a Secret is.
                Some(location) => anyhow!("{place}: it is not valid YAML at line {}", location.line()),
                None if file.is_secret => anyhow!("{place}: it is not valid YAML"),
                None => anyhow!("{place}: {error}"),
            })?;
            for item in vc_tenancy::manifest::items(object) {
                ensure!(documents.len() < MAX_DOCUMENTS, "the manifests have more than {MAX_DOCUMENTS} documents");
                documents.push(Document::new(&place, item).context(place.clone())?);
            }
        }
    }
    documents.sort_by_key(|it| !(it.is_definition() || (it.kind.group.is_empty() && it.kind.kind == "Namespace")));
    Ok(documents)
}

impl Document {
    fn new(place: &str, mut object: Value) -> anyhow::Result<Self> {
        vc_tenancy::manifest::drop_what_servers_set(&mut object);
        let text = |pointer: &str| {
            let field = pointer[1..].replace('/', ".");
            object
                .pointer(pointer)
                .and_then(Value::as_str)
                .with_context(|| format!("{field} is missing, or is no string"))
        };
        let (api_version, kind, name) = (text("/apiVersion")?, text("/kind")?, text("/metadata/name")?);
        // These become a request's path.
        let group_version = api_version.parse::<GroupVersion>().ok();
        let group_version = group_version.filter(|it| {
            (it.group.is_empty() || names::is_dns_subdomain(&it.group)) && names::is_dns_label(&it.version)
        });
        let kind = group_version.with_context(|| format!("{api_version:?} is no apiVersion"))?.with_kind(kind);
        ensure!(!matches!(name, "" | "." | "..") && !name.contains(['/', '%', '?', '#']), "{name:?} is no name");
        let document = Self { place: place.into(), kind, name: name.into(), object };
        ensure!(names::is_dns_label(document.namespace()), "{:?} is no namespace", document.namespace());
        Ok(document)
    }

    pub fn namespace(&self) -> &str {
        self.object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default")
    }

    pub fn is_definition(&self) -> bool {
        self.kind.group == "apiextensions.k8s.io" && self.kind.kind == "CustomResourceDefinition"
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} {})", self.place, self.kind.kind, self.name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::seeded;

    const CLEAN: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  namespace: b\ndata:\n  c: |\n    d\n    e\n\
                         ---\napiVersion: v1\nkind: Namespace\nmetadata:\n  name: b\n";

    fn read(text: impl Into<Vec<u8>>, is_secret: bool) -> Result<Vec<Document>, String> {
        parse(&[File { origin: "file".into(), content: text.into(), is_secret }]).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn files_as_people_save_them_read_like_a_clean_one() {
        let clean = read(CLEAN, false).unwrap();
        assert_eq!(
            clean.iter().map(Document::to_string).collect::<Vec<_>>(),
            ["file, document 2 (Namespace b)", "file, document 1 (ConfigMap a)"]
        );
        let in_utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")), format!("---\n# nothing\n---\n{CLEAN}---\n")];
        for variant in texts.map(String::into_bytes).into_iter().chain([in_utf16]) {
            assert_eq!(read(variant, false).unwrap(), clean);
        }
        let mut exported = json!({"apiVersion": "v1", "kind": "List", "items": [clean[0].object]});
        exported["items"][0]["metadata"]["resourceVersion"] = "7".into();
        assert_eq!(read(exported.to_string(), false).unwrap()[0].object, clean[0].object);
    }

    #[test]
    fn a_fault_names_its_document_and_quotes_no_secret() {
        assert_eq!(
            read(format!("{CLEAN}---\nkind: Pod\n"), false).unwrap_err(),
            "file, document 3: apiVersion is missing, or is no string"
        );
        let error = read(format!("{CLEAN}---\npassword: [hunter2\n"), true).unwrap_err();
        assert!(error.starts_with("file, document 3: it is not valid YAML") && !error.contains("hunter2"), "{error}");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_accepted_stays_within_its_path(version in "[a./?]{0,4}", name in "[a./?%]{0,3}", namespace in "[a./?]{0,3}") {
            let object = json!({"apiVersion": version, "kind": "A", "metadata": {"name": name, "namespace": namespace}});
            for document in read(object.to_string(), false).unwrap_or_default() {
                for segment in [&document.kind.group, &document.kind.version, &document.name, document.namespace()] {
                    prop_assert!(!segment.contains(['/', '?', '%']) && segment != ".." && segment != ".", "{}", segment);
                }
            }
        }
    }
}
