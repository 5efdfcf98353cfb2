//! Which templates a tenant runs.
//!
//! A tenant follows its ClusterVersion until it first runs. From then on it keeps to a copy, so that an edit restarts
//! no one. An upgrade tries the new apiserver first, and replaces the copy only once that has taken over. Until then
//! there is nothing to undo but the wish.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use vc_tenancy::control_plane::VERSION_COPY;
use vc_tenancy::reasons::UPGRADE_REFUSED;
use vc_tenancy::{ClusterVersion, ClusterVersionSpec, VirtualCluster, keys, names};

use super::upgrade;
use crate::component::Component;
use crate::diagnosis;
use crate::halt::{Cause, During, Halt};
use crate::manager::Manager;
use crate::root::{self, Root};
use crate::secrets::Secrets;
use crate::template::{Addresses, Templates};
use crate::tenant::{Mode, Tenant};

struct Version {
    name: String,
    spec: ClusterVersionSpec,
    templates: Templates,
}

pub struct Versions {
    current: Version,
    /// The upgrade that is asked for, or why it is refused.
    candidate: Result<Option<Version>, Cause>,
}

impl Versions {
    pub async fn read(manager: &Manager, vc: &VirtualCluster, tenant: &Tenant, root: &Root) -> Result<Self, Halt> {
        let wanted = &vc.spec.cluster_version_name;
        let current = match Version::copy(root).await? {
            Some(copy) if vc.has_run() => copy,
            None if vc.has_run() && root.list::<StatefulSet>().await?.contains_key(Component::Etcd.name()) => {
                Version::recover(manager, vc, root).await?
            }
            copy => {
                let version = Version::new(wanted, published(manager, wanted).await?)?;
                if copy.as_ref().is_some_and(|copy| copy.spec != version.spec) {
                    clear_failed_start(root).await?;
                }
                if copy.is_none_or(|copy| (&copy.name, &copy.spec) != (wanted, &version.spec)) {
                    version.save(root).await?;
                }
                return Ok(Self { current: version, candidate: Ok(None) });
            }
        };
        if tenant.mode != Mode::Running || (current.name == *wanted && !vc.asks_for_upgrade()) {
            return Ok(Self { current, candidate: Ok(None) });
        }
        let candidate = match current.successor(manager, wanted, tenant, root).await {
            Ok(candidate) => Ok(Some(candidate)),
            Err(Halt::Refused(Cause { message, .. })) => {
                Err(Cause::new(UPGRADE_REFUSED, format!("can't upgrade to ClusterVersion {wanted}: {message}")))
            }
            Err(halt) => return Err(halt),
        };
        Ok(Self { current, candidate })
    }

    pub fn current_name(&self) -> &str {
        &self.current.name
    }

    pub fn candidate_name(&self) -> Option<&str> {
        self.candidate().map(|candidate| candidate.name.as_str())
    }

    pub fn refusal(&self) -> Option<&Cause> {
        self.candidate.as_ref().err()
    }

    fn candidate(&self) -> Option<&Version> {
        self.candidate.as_ref().ok()?.as_ref()
    }

    pub fn in_effect(&self) -> Templates {
        let current = self.current.templates.clone();
        match self.candidate() {
            Some(candidate) => current.with_api_server_of(&candidate.templates),
            None => current,
        }
    }

    /// Makes the candidate, if there is one, the tenant's version.
    pub async fn commit(&self, manager: &Manager, vc: &VirtualCluster, root: &Root) -> Result<(), Halt> {
        let Some(candidate) = self.candidate() else { return Ok(()) };
        candidate.save(root).await?;
        if vc.asks_for_upgrade() {
            let api = Api::<VirtualCluster>::namespaced(manager.client.clone(), &vc.namespace().unwrap_or_default());
            let patch = Patch::Merge(json!({"metadata": {"labels": {keys::READY_FOR_UPGRADE: null}}}));
            api.patch(&vc.name_any(), &PatchParams::default(), &patch).await.during("remove the upgrade label")?;
        }
        Ok(())
    }
}

async fn published(manager: &Manager, name: &str) -> Result<ClusterVersionSpec, Halt> {
    let missing = || Halt::refused("ClusterVersionNotFound", format!("ClusterVersion {name:?} not found"));
    if !names::is_dns_subdomain(name) {
        return Err(missing());
    }
    let version = Api::<ClusterVersion>::all(manager.client.clone()).get_opt(name).await;
    Ok(version.during("read the ClusterVersion")?.ok_or_else(missing)?.spec)
}

impl Version {
    fn new(name: &str, spec: ClusterVersionSpec) -> Result<Self, Halt> {
        Ok(Self { name: name.into(), templates: Templates::parse(&spec)?, spec })
    }

    async fn copy(root: &Root) -> Result<Option<Self>, Halt> {
        let map = root.api::<ConfigMap>().get_opt(VERSION_COPY).await.during("read the copy of the ClusterVersion")?;
        let data = map.and_then(|map| map.data).unwrap_or_default();
        let spec = data.get("spec").and_then(|spec| serde_json::from_str(spec).ok());
        data.get("name").zip(spec).map(|(name, spec)| Self::new(name, spec)).transpose()
    }

    /// For a running tenant whose copy was deleted. Its ClusterVersion may have been edited since.
    async fn recover(manager: &Manager, vc: &VirtualCluster, root: &Root) -> Result<Self, Halt> {
        if !vc.asks_for_upgrade() {
            let message = format!(
                "the ConfigMap {VERSION_COPY} is missing from the root namespace; the label {}=true takes the ClusterVersion \
                 as it is now, unchecked",
                keys::READY_FOR_UPGRADE
            );
            return Err(Halt::refused("TemplatesMissing", message));
        }
        let name = &vc.spec.cluster_version_name;
        let version = Self::new(name, published(manager, name).await?)?;
        version.save(root).await.map(|()| version)
    }

    async fn save(&self, root: &Root) -> Result<(), Halt> {
        let data = json!({"name": self.name, "spec": json!(self.spec).to_string()});
        let map = Patch::Apply(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": VERSION_COPY}, "data": data}),
        );
        root.api::<ConfigMap>()
            .patch(VERSION_COPY, &root::applying(), &map)
            .await
            .map(drop)
            .during("copy the ClusterVersion")
    }

    async fn successor(&self, manager: &Manager, name: &str, tenant: &Tenant, root: &Root) -> Result<Self, Halt> {
        let next = Self::new(name, published(manager, name).await?.keeping_etcds_data_of(&self.spec))?;
        upgrade::check(&self.templates, &next.templates).map_err(|why| Halt::refused(UPGRADE_REFUSED, why))?;
        // Addresses and Secrets only fill in flags and annotations, which the super apiserver does not judge.
        let addresses = Addresses { api_server: [0, 0, 0, 0].into(), etcd: None };
        for template in next.templates.iter() {
            let manifest = template.statefulset(tenant, addresses, &Secrets::new(), |_| template.replicas());
            root.rehearse::<StatefulSet>(&manifest).await?;
            if let Some(manifest) = template.service(tenant, None) {
                root.rehearse::<Service>(&manifest).await?;
            }
        }
        Ok(next)
    }
}

/// Makes room for mended templates, which may differ in fields that can't be updated. A bound volume stays.
async fn clear_failed_start(root: &Root) -> Result<(), Halt> {
    let sets = root.list::<StatefulSet>().await?;
    for set in sets.values() {
        root::delete(&root.api(), set).await?;
    }
    if !sets.is_empty() || root.list::<Pod>().await?.values().any(diagnosis::belongs_to_a_statefulset) {
        return Err(Halt::waiting("Starting", "removing the pods of the previous templates"));
    }
    for claim in root.list::<PersistentVolumeClaim>().await?.values().filter(|claim| diagnosis::is_unbound(claim)) {
        root::delete(&root.api(), claim).await?;
    }
    for service in root.list::<Service>().await?.values() {
        root::delete(&root.api(), service).await?;
    }
    Ok(())
}
