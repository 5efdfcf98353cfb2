//! Tells from etcd's entries whether they are a certain cluster's, by the UID of its `kube-system`.

use crate::archive::Entry;

/// How a value starts that the apiserver has encrypted.
const ENCRYPTED: &[u8] = b"k8s:enc:";

/// The apiserver's prefix for keys is the ClusterVersion's to choose.
pub fn is_kube_system(entry: &Entry) -> bool {
    entry.key.ends_with(b"/namespaces/kube-system")
}

/// Whether this entry is the `kube-system` of that UID, which protobuf and JSON both hold as plain text.
/// `None` if it is encrypted.
pub fn has_uid(kube_system: &Entry, uid: &str) -> Option<bool> {
    let value = &kube_system.value;
    (!value.starts_with(ENCRYPTED)).then(|| String::from_utf8_lossy(value).contains(uid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_is_found_among_binary_fields_but_not_in_ciphertext() {
        let judge = |value: &[u8]| has_uid(&Entry { value: value.into(), ..Entry::default() }, "0a-1b");
        assert_eq!(judge(b"k8s\0\n\x8f\xe2*$0a-1b2\0"), Some(true));
        assert_eq!(judge(b"k8s\0\n\x8f\xe2*$2c-3d2\0"), Some(false));
        assert_eq!(judge(b"k8s:enc:aescbc:v1:key:\xff"), None);
    }
}
