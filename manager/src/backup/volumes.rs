//! The VolumeSnapshots that go with a tenant's backups.
//!
//! Their contents are retained, so that they outlast the tenant's namespaces, and marked with whose they are, since a
//! snapshot of etcd can't prove that.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use vc_snapshot::volumes::{contents, snapshots};
use vc_tenancy::{VirtualCluster, keys};

use crate::diagnosis::is_unbound;
use crate::halt::During;

/// Until each has been cut, which is sooner than it is ready for use.
const PATIENCE: Duration = Duration::from_mins(5);
const POLL: Duration = Duration::from_secs(1);

pub struct Volumes<'a> {
    client: &'a Client,
    vc: &'a VirtualCluster,
    /// The VolumeSnapshotClass for each StorageClass.
    classes: &'a BTreeMap<String, String>,
    own: ListParams,
}

impl<'a> Volumes<'a> {
    pub fn new(client: &'a Client, vc: &'a VirtualCluster, classes: &'a BTreeMap<String, String>) -> Self {
        let own = ListParams::default().labels(&format!("{}={}", keys::TENANT, vc.uid().unwrap_or_default()));
        Self { client, vc, classes, own }
    }

    pub async fn snapshot(&self, backup: &str) -> anyhow::Result<()> {
        if self.classes.is_empty() {
            return Ok(());
        }
        let (labels, mut begun) = (json!({keys::TENANT: self.vc.uid(), keys::BACKUP: backup}), Vec::new());
        let namespaces = Api::<Namespace>::all(self.client.clone()).list_metadata(&self.own).await;
        for namespace in namespaces.during("list the tenant's namespaces")? {
            let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &namespace.name_any());
            for claim in claims.list(&ListParams::default().labels(keys::VC_NAME)).await.during("list claims")? {
                let Some(class) = self.class_for(&claim).filter(|_| namespace.metadata.deletion_timestamp.is_none())
                else {
                    continue;
                };
                let spec = json!({"volumeSnapshotClassName": class, "source": {"persistentVolumeClaimName": claim.name_any()}});
                let snapshot = json!({
                    "apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshot",
                    "metadata": {"generateName": "vc-backup-", "labels": labels}, "spec": spec,
                });
                let api = snapshots(self.client, Some(&namespace.name_any()));
                let created = api.create(&PostParams::default(), &serde_json::from_value(snapshot)?).await;
                begun.push((api, created.during("create a VolumeSnapshot")?.name_any(), claim));
            }
        }
        let deadline = Instant::now() + PATIENCE;
        for (api, name, claim) in begun {
            let annotation = |key| claim.annotations().get(key).map_or("", String::as_str);
            let content = await_content(&api, &name, deadline).await;
            let content = content.with_context(|| {
                format!("no snapshot of claim {}/{}", annotation(keys::NAMESPACE), claim.name_any())
            })?;
            let annotations = json!({keys::OWNER: self.vc.reference(), keys::CLAIM_UID: annotation(keys::UID)});
            let metadata = json!({"labels": labels, "annotations": annotations});
            self.patch_content(&content, json!({"metadata": metadata, "spec": {"deletionPolicy": "Retain"}})).await?;
        }
        Ok(())
    }

    fn class_for(&self, claim: &PersistentVolumeClaim) -> Option<&String> {
        let is_bound = claim.status.as_ref()?.phase.as_deref() == Some("Bound");
        let class = self.classes.get(claim.spec.as_ref()?.storage_class_name.as_ref()?);
        class.filter(|_| is_bound && claim.metadata.deletion_timestamp.is_none())
    }

    /// Whether a restore has promised one of this backup's to a claim that has no volume yet.
    pub async fn is_awaited(&self, backup: &str) -> anyhow::Result<bool> {
        if self.classes.is_empty() {
            return Ok(false);
        }
        let promised = ListParams::default().labels(&format!("{}={backup}", keys::RESTORED_FROM));
        for snapshot in snapshots(self.client, None).list(&promised).await.during("list VolumeSnapshots")? {
            let Some(name) = snapshot.annotations().get(keys::FOR_CLAIM) else { continue };
            let claims = Api::namespaced(self.client.clone(), &snapshot.namespace().unwrap_or_default());
            if claims.get_opt(name).await.during("read a claim")?.as_ref().is_some_and(is_unbound) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Deletes those of some backups, with their data.
    pub async fn delete(&self, is_to_go: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        if self.classes.is_empty() {
            return Ok(());
        }
        let is_surplus = |it: &DynamicObject| it.labels().get(keys::BACKUP).is_some_and(|backup| is_to_go(backup));
        let listed = contents(self.client).list(&self.own).await.during("list VolumeSnapshotContents")?;
        for name in listed.into_iter().filter(is_surplus).map(|content| content.name_any()) {
            self.patch_content(&name, json!({"spec": {"deletionPolicy": "Delete"}})).await?;
            contents(self.client)
                .delete_opt(&name, &DeleteParams::default())
                .await
                .during("delete a VolumeSnapshotContent")?;
        }
        let listed = snapshots(self.client, None).list(&self.own).await.during("list VolumeSnapshots")?;
        for snapshot in listed.into_iter().filter(is_surplus) {
            let api = snapshots(self.client, snapshot.namespace().as_deref());
            api.delete_opt(&snapshot.name_any(), &DeleteParams::default()).await.during("delete a VolumeSnapshot")?;
        }
        Ok(())
    }

    async fn patch_content(&self, name: &str, changes: Value) -> anyhow::Result<()> {
        let patched = contents(self.client).patch(name, &PatchParams::default(), &Patch::Merge(changes)).await;
        Ok(patched.map(drop).during("change a VolumeSnapshotContent")?)
    }
}

async fn await_content(api: &Api<DynamicObject>, name: &str, deadline: Instant) -> anyhow::Result<String> {
    loop {
        let snapshot = api.get(name).await.during("read its VolumeSnapshot")?;
        let status = &snapshot.data["status"];
        match status["boundVolumeSnapshotContentName"].as_str() {
            Some(content) if status["creationTime"].is_string() || status["readyToUse"] == true => {
                return Ok(content.into());
            }
            // The controller tries again after an error.
            _ if Instant::now() > deadline => {
                bail!("{}", status["error"]["message"].as_str().unwrap_or("no driver has taken it"))
            }
            _ => sleep(POLL).await,
        }
    }
}
