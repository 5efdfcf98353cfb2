//! Snapshots: the keys and values of a tenant's etcd, and the private keys that its credentials depend on.
//!
//! They are read and written through etcd's API, so they fit any version of etcd and any number of members, and
//! resource versions never go back. The manager and the plugin both take them.

pub mod archive;
pub mod encryption;
pub mod etcd;
pub mod identity;
pub mod names;
mod save;
pub mod settings;
pub mod store;
pub mod volumes;

pub use save::{Source, save};

/// A file of a Secret.
fn file<'a>(secret: &'a k8s_openapi::api::core::v1::Secret, name: &str) -> anyhow::Result<&'a [u8]> {
    let content = secret.data.as_ref().and_then(|data| data.get(name));
    let secret = secret.metadata.name.as_deref().unwrap_or_default();
    Ok(&content.ok_or_else(|| anyhow::anyhow!("the Secret {secret} has no {name}"))?.0)
}
