//! What a tenant's apiserver reveals of faults of its etcd that leave every pod ready.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::timeout;
use vc_tenancy::reasons::{ETCD_FULL, STATE_LOST};

use crate::halt::Cause;

/// The tenant's own admission webhooks see the request, and may hang.
const WRITE_PATIENCE: Duration = Duration::from_secs(3);

/// Compares the UIDs of `kube-system`. An apiserver that starts on an empty etcd makes a new one. One that was running
/// still has the old one in its cache, so it makes none, while a plain get goes to etcd and finds none.
pub fn check_identity(expected: Option<&str>, found: Option<&str>) -> Result<(), Cause> {
    let sign = match (expected, found) {
        (Some(_), None) => "is gone",
        (Some(expected), Some(found)) if expected != found => "has a new UID",
        _ => return Ok(()),
    };
    let message = format!(
        "kube-system {sign}, so etcd has lost its data; syncing has halted, to keep the tenant's pods and volumes \
         until you restore a snapshot"
    );
    Err(Cause::new(STATE_LOST, message))
}

/// Creates `kube-system`, which must exist, so that nothing is written. etcd looks at its quota before it finds the
/// name taken. A dry run would not get that far.
pub async fn check_space(client: Client) -> Result<(), Cause> {
    let metadata = ObjectMeta { name: Some("kube-system".into()), ..ObjectMeta::default() };
    let (namespaces, existing) = (Api::all(client), Namespace { metadata, ..Namespace::default() });
    match timeout(WRITE_PATIENCE, namespaces.create(&PostParams::default(), &existing)).await {
        Ok(Err(kube::Error::Api(status))) if status.message.contains("database space exceeded") => Err(Cause::new(
            ETCD_FULL,
            "etcd is full and takes no writes; its history is dropped within a minute, and if that is not enough, delete \
             objects, as \"A full etcd\" in docs/troubleshooting.md says",
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_cluster_can_be_lost() {
        let lost = |expected| [Some("a"), Some("b"), None].map(|found| check_identity(expected, found).is_err());
        assert_eq!(lost(Some("a")), [false, true, true]);
        assert_eq!(lost(None), [false; 3]);
    }
}
