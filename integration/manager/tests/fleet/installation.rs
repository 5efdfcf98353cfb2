//! The chart with those values, and the servers that they name.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use manager_integration::tool;
use serde_json::json;
use sharing_integration::{definition, host, put, version};
use tempfile::TempDir;
use vc_harness::lab::{self, Reconfigured};
use vc_harness::{Namespace, Run, SYSTEM_NAMESPACE};

use crate::provider::Provider;
use crate::storage::{self, Storage};

pub const ISSUERS: &str = "https://issuers.example/tenants";
/// The StorageClass whose volumes are snapshotted.
pub const SNAPSHOTTED: &str = "snapshotted";
const CRDS: [(&str, &str, &str); 2] = [
    ("VolumeSnapshot", "volumesnapshots.snapshot.storage.k8s.io", "Namespaced"),
    ("VolumeSnapshotContent", "volumesnapshotcontents.snapshot.storage.k8s.io", "Cluster"),
];

static SHARED: Mutex<Option<Arc<Installation>>> = Mutex::new(None);

pub struct Installation {
    _values: Reconfigured,
    pub provider: Provider,
    pub storage: Storage,
    pub argo_cd: Namespace,
    folder: TempDir,
}

/// The last one that is dropped puts the lab back.
pub struct Use(Option<Arc<Installation>>);

pub fn installation() -> Use {
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    Use(Some(shared.get_or_insert_with(|| Arc::new(Installation::new())).clone()))
}

impl std::ops::Deref for Use {
    type Target = Installation;

    fn deref(&self) -> &Installation {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        self.0 = None;
        shared.take_if(|installation| Arc::strong_count(installation) == 1);
    }
}

impl Installation {
    fn new() -> Self {
        let (folder, provider, storage) = (TempDir::new().unwrap(), Provider::start(), Storage::start());
        Command::new(tool("age-keygen")).arg("-o").arg(folder.path().join("identity")).succeeds();
        let recipient = Command::new(tool("age-keygen")).arg("-y").arg(folder.path().join("identity")).succeeds();
        let credentials = json!({"AWS_ACCESS_KEY_ID": storage::KEY, "AWS_SECRET_ACCESS_KEY": storage::KEY});
        let metadata = json!({"name": "s3", "namespace": SYSTEM_NAMESPACE});
        host().apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": credentials}));
        for (kind, name, scope) in CRDS {
            put(&host(), definition(kind, name, json!({"scope": scope, "versions": [version("v1", true)]})));
        }
        let (argo_cd, file) = (host().fresh_namespace("argocd"), folder.path().join("values"));
        let values = json!({
            "oidc": [provider.entry()],
            "serviceAccountIssuer": {"url": ISSUERS},
            "manager": {"argoCDNamespace": argo_cd.name()},
            "backup": {
                "url": format!("s3://{}/lab", storage::BUCKET), "endpoint": storage.tls_endpoint(), "credentialsSecret": "s3",
                "certificateAuthority": storage.certificate(),
                "recipients": [recipient], "volumeSnapshotClasses": {SNAPSHOTTED: "folders"},
            },
        });
        fs::write(&file, values.to_string()).unwrap();
        Self { _values: lab::reconfigure(&["--values", file.to_str().unwrap()]), provider, storage, argo_cd, folder }
    }

    /// The operator's private key.
    pub fn identity(&self) -> PathBuf {
        self.folder.path().join("identity")
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        // The lab may be broken by now.
        let _ = host().try_kubectl(&["delete", "crd", CRDS[0].1, CRDS[1].1, "--timeout=180s"]);
    }
}
