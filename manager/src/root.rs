//! Reads and writes within one tenant's root namespace.

use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::halt::{During, Halt};
use crate::manager::NAME;
use crate::template::{Manifest, RENDERED_HASH};

pub trait Kind: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned {}
impl<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned> Kind for K {}

/// A root namespace whose ownership has been checked.
pub struct Root {
    client: Client,
    name: String,
    /// For what is to go with it from other namespaces.
    pub owner_reference: Option<OwnerReference>,
}

impl Root {
    pub fn new(client: Client, namespace: &Namespace) -> Self {
        Self { client, name: namespace.name_any(), owner_reference: namespace.owner_ref(&()) }
    }

    pub fn api<K: Kind>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    /// Every object of a kind, by name.
    pub async fn list<K: Kind>(&self) -> Result<BTreeMap<String, K>, Halt> {
        let list = self.api::<K>().list(&ListParams::default()).await.during(&format!("list {}", K::plural(&())))?;
        Ok(list.into_iter().map(|object| (object.name_any(), object)).collect())
    }

    /// The object as it is once `manifest` has been applied. `live` is how it is now.
    pub async fn ensure<K: Kind>(&self, manifest: &Manifest, live: Option<K>) -> Result<K, Halt> {
        match live {
            Some(live) if live.annotations().get(RENDERED_HASH) == Some(&manifest.hash) => Ok(live),
            _ => self.apply(manifest, applying()).await,
        }
    }

    /// Creates or replaces a Secret. Neither overwrites what this pass has not read.
    pub async fn store(&self, secret: &Secret) -> Result<(), Halt> {
        let (api, name, params) = (self.api::<Secret>(), secret.name_any(), PostParams::default());
        let written = match secret.metadata.resource_version {
            Some(_) => api.replace(&name, &params, secret).await,
            None => api.create(&params, secret).await,
        };
        written.during(&format!("write Secret {name}"))?;
        tracing::info!(secret = name, "issued");
        Ok(())
    }

    /// Asks whether the super cluster would take `manifest`.
    pub async fn rehearse<K: Kind>(&self, manifest: &Manifest) -> Result<(), Halt> {
        self.apply::<K>(manifest, applying().dry_run()).await.map(drop)
    }

    async fn apply<K: Kind>(&self, manifest: &Manifest, params: PatchParams) -> Result<K, Halt> {
        match self.api().patch(&manifest.name, &params, &Patch::Apply(&manifest.object)).await {
            // Server-side apply answers an unknown field or a wrong type with a 500.
            Err(kube::Error::Api(status))
                if matches!(status.code, 400 | 422) || status.message.contains("failed to create typed patch") =>
            {
                Err(manifest.component.refuse(status.message))
            }
            outcome => outcome.during(&format!("apply {} {}", K::kind(&()), manifest.name)),
        }
    }
}

pub fn applying() -> PatchParams {
    PatchParams::apply(NAME).force().validation_strict()
}

/// Deletes this very object, and no successor of the same name.
pub async fn delete<K>(api: &Api<K>, object: &K) -> Result<(), Halt>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    if object.meta().deletion_timestamp.is_some() {
        return Ok(());
    }
    let name = object.name_any();
    let params = DeleteParams::background().preconditions(Preconditions { uid: object.uid(), resource_version: None });
    api.delete_opt(&name, &params).await.map(drop).during(&format!("delete {} {name}", K::kind(&())))
}
