//! Takes a snapshot of a tenant that is awake.

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use vc_tenancy::control_plane::SIGNING_KEYS;
use vc_tenancy::{READY, VirtualCluster, reasons};

use super::archive::{Header, KeyPair, Writer};
use super::etcd::Etcd;
use super::identity::{has_uid, is_kube_system};
use crate::api::{Explain, secret_file};
use crate::private_file::PrivateFile;
use crate::super_cluster::{SuperCluster, Target};
use crate::wait::State;

/// Returns the number of objects.
pub async fn save(
    cluster: &SuperCluster,
    target: &Target,
    vc: &VirtualCluster,
    file: &PrivateFile,
) -> anyhow::Result<usize> {
    let Some(root) = vc.cluster_key().filter(|_| vc.is_served() && !vc.spec.restoring) else {
        bail!("{target} is not running: {}", State::of(vc).message());
    };
    let mut header = Header {
        tenant: target.reference(),
        kubernetes_version: vc.status.as_ref().and_then(|status| status.kubernetes_version.clone()).unwrap_or_default(),
        taken_at: format!("{:.0}", Timestamp::now()),
        keys: Vec::new(),
    };
    for name in SIGNING_KEYS {
        let secret = Api::<Secret>::namespaced(cluster.client.clone(), root).get(name).await;
        let secret = secret.explain("can't read the tenant's keys")?;
        let (certificate, key) = (secret_file(&secret, "tls.crt")?.into(), secret_file(&secret, "tls.key")?.into());
        header.keys.push(KeyPair { secret: name.into(), certificate, key });
    }

    let unwritable = || format!("can't write {file}");
    let mut etcd = Etcd::connect(cluster, root).await?;
    let (mut writer, mut objects) = (Writer::new(file.draft()?, &header).with_context(unwritable)?, 0);
    let uid = vc.status.as_ref().and_then(|status| status.kube_system_uid.as_deref()).unwrap_or_default();
    // The status lags behind etcd, so it decides only what encryption hides.
    let seems_whole = vc.condition(READY).is_none_or(|ready| ready.reason != reasons::STATE_LOST);
    let mut is_whole = false;
    let add = |entry| {
        objects += 1;
        is_whole |= is_kube_system(&entry) && has_uid(&entry, uid).unwrap_or(seems_whole);
        writer.add(&entry).with_context(unwritable)
    };
    etcd.read_all(add).await?;
    ensure!(
        is_whole,
        "the etcd of {target} has lost its data, so nothing was written to {file}; restore an earlier snapshot"
    );
    file.publish(writer.finish().with_context(unwritable)?)?;
    Ok(objects)
}
