//! Where a restored claim's data can come from.

use std::time::Instant;

use anyhow::ensure;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim};
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use vc_snapshot::volumes::{contents, snapshots};
use vc_tenancy::{keys, names};

use super::Heritage;
use super::recreation::{PATIENCE, POLL};
use crate::api::{Explain, applying};

pub enum Source {
    /// Its old volume is waiting for it.
    Volume,
    /// This VolumeSnapshot, beside its copy, is.
    Snapshot(String),
    /// With the reason.
    Nothing(String),
}

pub struct Sources<'a> {
    client: &'a Client,
    heritage: &'a Heritage<'a>,
}

impl<'a> Sources<'a> {
    pub fn new(client: &'a Client, heritage: &'a Heritage<'a>) -> Self {
        Self { client, heritage }
    }

    /// `home` is the super namespace of the claim's copy.
    pub async fn prepare(
        &self,
        home: &Namespace,
        claim: &PersistentVolumeClaim,
        volume: &str,
    ) -> anyhow::Result<Source> {
        let volumes = Api::<PersistentVolume>::all(self.client.clone());
        let found = if names::is_dns_subdomain(volume) {
            volumes.get_opt(volume).await.explain("can't read a volume")?
        } else {
            None
        };
        let place = (home.name_any(), claim.name_any());
        let no_volume = match found.map(|found| (check_volume(&found, &place, &self.heritage.owners), found)) {
            Some((Ok(()), found)) => return reserve(&volumes, &found, &place).await.map(|()| Source::Volume),
            Some((Err(why), _)) => format!("its volume {volume} {why}"),
            None => "its volume is gone".into(),
        };
        let no_snapshot = match self.content_for(claim).await? {
            None => "no VolumeSnapshot was taken with this snapshot".into(),
            Some(content) => match check_content(&content, &self.heritage.owners) {
                Ok(()) => return self.offer(home, claim, &content).await.map(Source::Snapshot),
                Err(why) => format!("its VolumeSnapshot {why}"),
            },
        };
        Ok(Source::Nothing(format!("{no_volume}, and {no_snapshot}")))
    }

    async fn content_for(&self, claim: &PersistentVolumeClaim) -> anyhow::Result<Option<DynamicObject>> {
        let backup = &self.heritage.header.backup;
        if !names::is_dns_label(&backup.to_lowercase()) {
            return Ok(None);
        }
        let taken = match contents(self.client)
            .list(&ListParams::default().labels(&format!("{}={backup}", keys::BACKUP)))
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
            listed => listed.explain("can't list VolumeSnapshotContents")?,
        };
        Ok(taken.into_iter().find(|content| content.annotations().get(keys::CLAIM_UID) == claim.metadata.uid.as_ref()))
    }

    /// A claim can come only from a VolumeSnapshot in its own namespace, and a content has only one. So the same data
    /// gets a second content, which never deletes it.
    async fn offer(
        &self,
        home: &Namespace,
        claim: &PersistentVolumeClaim,
        content: &DynamicObject,
    ) -> anyhow::Result<String> {
        let name = format!(
            "vc-restore-{}",
            names::short_hash(&json!([home.uid(), claim.name_any(), content.uid()]).to_string(), 16)
        );
        let (api_version, spec) = ("snapshot.storage.k8s.io/v1", &content.data["spec"]);
        let mut twin = json!({
            "apiVersion": api_version, "kind": "VolumeSnapshotContent",
            "metadata": {"name": name, "ownerReferences": [home.owner_ref(&())]},
            "spec": {
                "deletionPolicy": "Retain",
                "source": {"snapshotHandle": content.data["status"]["snapshotHandle"]},
                "volumeSnapshotRef": {"namespace": home.name_any(), "name": name},
            },
        });
        for field in
            ["driver", "sourceVolumeMode", "volumeSnapshotClassName"].into_iter().filter(|it| !spec[*it].is_null())
        {
            twin["spec"][field] = spec[field].clone();
        }
        let labels = json!({keys::RESTORED_FROM: self.heritage.header.backup});
        let snapshot = json!({
            "apiVersion": api_version, "kind": "VolumeSnapshot",
            "metadata": {"name": name, "labels": labels, "annotations": {keys::FOR_CLAIM: claim.name_any()}},
            "spec": {"source": {"volumeSnapshotContentName": name}},
        });
        for (api, object) in [(contents(self.client), twin), (snapshots(self.client, Some(&home.name_any())), snapshot)]
        {
            // Their controller adds to them, which applying them again would undo.
            if api.get_opt(&name).await.explain("can't read a VolumeSnapshot")?.is_none() {
                api.patch(&name, &applying(), &Patch::Apply(object)).await.explain("can't create a VolumeSnapshot")?;
            }
        }
        Ok(name)
    }
}

fn check_owner(object: &impl ResourceExt, owners: &[String]) -> Result<(), String> {
    match object.annotations().get(keys::OWNER) {
        Some(owner) if owners.contains(owner) => Ok(()),
        Some(owner) => Err(format!("belongs to {owner}, which --volumes-of does not name")),
        None => Err("is not marked as any tenant's".into()),
    }
}

/// `place` is the namespace and name of the copy that is to have it.
fn check_volume(volume: &PersistentVolume, place: &(String, String), owners: &[String]) -> Result<(), String> {
    check_owner(volume, owners)?;
    let spec = volume.spec.clone().unwrap_or_default();
    let (holder, phase) =
        (spec.claim_ref.unwrap_or_default(), volume.status.as_ref().and_then(|status| status.phase.as_deref()));
    // By a restore that was cut short.
    let is_reserved = holder.uid.is_none() && holder.namespace.zip(holder.name).as_ref() == Some(place);
    let is_released = phase == Some("Released")
        && holder.uid.is_some()
        && holder.uid.as_ref() == volume.annotations().get(keys::CLAIM_UID);
    match spec.persistent_volume_reclaim_policy.as_deref() {
        _ if !is_reserved && !is_released => Err("is held by another claim, or has been since".into()),
        Some("Retain") if volume.metadata.deletion_timestamp.is_none() => Ok(()),
        _ => Err("is being deleted".into()),
    }
}

fn check_content(content: &DynamicObject, owners: &[String]) -> Result<(), String> {
    check_owner(content, owners)?;
    let status = &content.data["status"];
    let is_ready = status["readyToUse"] == true
        && status["snapshotHandle"].is_string()
        && content.metadata.deletion_timestamp.is_none();
    is_ready.then_some(()).ok_or_else(|| "is not ready for use".into())
}

/// Kubernetes binds such a volume to that claim before it would provision one.
async fn reserve(
    volumes: &Api<PersistentVolume>,
    volume: &PersistentVolume,
    (namespace, claim): &(String, String),
) -> anyhow::Result<()> {
    let (name, start) = (volume.name_any(), Instant::now());
    let holder = json!({"namespace": namespace, "name": claim, "uid": null, "resourceVersion": null});
    let patch =
        Patch::Merge(json!({"metadata": {"resourceVersion": volume.resource_version()}, "spec": {"claimRef": holder}}));
    let mut volume = volumes.patch(&name, &PatchParams::default(), &patch).await.explain("can't reserve a volume")?;
    while volume.status.and_then(|status| status.phase).as_deref() != Some("Available") {
        ensure!(start.elapsed() < PATIENCE, "the volume {name} does not become available");
        tokio::time::sleep(POLL).await;
        volume = volumes.get(&name).await.explain("can't read a volume")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_volume_is_handed_over_only_if_it_is_marked_as_the_tenants_retained_and_free() {
        let judge = |changes: Value| {
            let mut volume = json!({
                "metadata": {"annotations": {keys::OWNER: "a/red", keys::CLAIM_UID: "old"}},
                "spec": {"persistentVolumeReclaimPolicy": "Retain", "claimRef": {"namespace": "gone", "name": "data", "uid": "old"}},
                "status": {"phase": "Released"},
            });
            json_patch::merge(&mut volume, &changes);
            check_volume(&serde_json::from_value(volume).unwrap(), &("home".into(), "data".into()), &["a/red".into()])
        };
        let reserved_for = |namespace| json!({"spec": {"claimRef": {"namespace": namespace, "uid": null}}, "status": {"phase": "Available"}});
        assert_eq!([json!({}), reserved_for("home")].map(judge), [Ok(()), Ok(())]);
        for (changes, words) in [
            (json!({"metadata": {"annotations": {keys::OWNER: "a/blue"}}}), "belongs to a/blue"),
            (json!({"metadata": {"annotations": null}}), "not marked"),
            (json!({"status": {"phase": "Bound"}}), "is held"),
            (json!({"spec": {"claimRef": {"uid": "a later user's"}}}), "is held"),
            (reserved_for("another"), "is held"),
            (json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}), "being deleted"),
        ] {
            assert!(judge(changes.clone()).unwrap_err().contains(words), "{changes}");
        }
    }
}
