//! Where objects are in the API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use syncer_translate::Key;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// Whether `name` can be an object's name, which is to say one path segment.
pub fn is_segment(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '%'])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural }
    }

    pub fn group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The path of its group and version.
    pub fn root(&self) -> String {
        format!("/{}/{}", if self.group().is_empty() { "api" } else { "apis" }, self.api_version)
    }

    /// The path of a namespace's objects, or of all of them for "".
    pub fn collection(&self, namespace: &str) -> String {
        if namespace.is_empty() {
            format!("{}/{}", self.root(), self.plural)
        } else {
            format!("{}/namespaces/{}/{}", self.root(), segment(namespace), self.plural)
        }
    }

    pub fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection(key.namespace()), segment(key.name()))
    }
}

/// A tenant chooses these names, and whatever it chooses has to stay one segment.
fn segment(name: &str) -> String {
    if is_segment(name) { utf8_percent_encode(name, SEGMENT).to_string() } else { "%25".to_owned() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use syncer_translate::testing::seeded;

    const PODS: Resource = Resource::new("v1", "Pod", "pods");

    #[test]
    fn paths_follow_the_api() {
        assert_eq!(PODS.path(&Key::new("shop", "web-0.a")), "/api/v1/namespaces/shop/pods/web-0.a");
        let classes = Resource::new("storage.k8s.io/v1", "StorageClass", "storageclasses");
        assert_eq!(classes.path(&Key::global("fast")), "/apis/storage.k8s.io/v1/storageclasses/fast");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_name_never_leaves_its_segment(name in r"[a./%?#& \n]{0,6}") {
            let path = PODS.path(&Key::new("shop", &name));
            let last = path.strip_prefix("/api/v1/namespaces/shop/pods/").unwrap();
            prop_assert!(!last.contains(['/', '?', '#', ' ', '\n']) && !matches!(last, "" | "." | ".."));
        }
    }
}
