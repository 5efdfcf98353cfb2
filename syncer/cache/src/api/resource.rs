//! How objects are named, and where they are in the API.

use std::fmt;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// A namespace, empty for cluster-wide objects, and a name. Keys of one namespace sort together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Arc<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    pub fn global(name: &str) -> Self {
        Self::new("", name)
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    pub fn starts_with(&self, prefix: &Key) -> bool {
        self.0.starts_with(&*prefix.0)
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or(("", &self.0))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.trim_start_matches('/'))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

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

    /// The path of a namespace's objects, or of all of them for "".
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        if namespace.is_empty() {
            format!("/{root}/{}/{}", self.api_version, self.plural)
        } else {
            format!("/{root}/{}/namespaces/{}/{}", self.api_version, segment(namespace), self.plural)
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
    use crate::testing::seeded;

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
