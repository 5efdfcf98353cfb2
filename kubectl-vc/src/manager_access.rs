//! Lets the manager read Secrets beside a VirtualCluster, which by itself it can't.

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{DeleteParams, DynamicObject, Patch};
use kube::core::ApiResource;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use vc_tenancy::VirtualCluster;

use crate::api::{Explain, applying};
use crate::super_cluster::{Installation, SuperCluster};

/// Objects of one name, which go with their VirtualCluster.
pub struct Companions<'a> {
    pub cluster: &'a SuperCluster,
    pub vc: &'a VirtualCluster,
    pub name: &'a str,
}

impl Companions<'_> {
    pub async fn let_manager_read(&self, secrets: &[&str], installation: &Installation) -> anyhow::Result<()> {
        let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": secrets, "verbs": ["get"]});
        self.apply::<Role>(json!({"rules": [rule]})).await?;
        let manager =
            json!({"kind": "ServiceAccount", "name": "vc-manager", "namespace": installation.system_namespace});
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": self.name});
        self.apply::<RoleBinding>(json!({"roleRef": role, "subjects": [manager]})).await
    }

    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<DynamicObject> {
        let namespace = self.vc.namespace().unwrap_or_default();
        Api::namespaced_with(self.cluster.client.clone(), &namespace, &ApiResource::erase::<K>(&()))
    }

    pub async fn apply<K>(&self, mut object: Value) -> anyhow::Result<()>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        (object["apiVersion"], object["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
        object["metadata"] = json!({"name": self.name, "ownerReferences": [self.vc.owner_ref(&())]});
        let applied = self.api::<K>().patch(self.name, &applying(), &Patch::Apply(object)).await;
        applied.map(drop).explain(format_args!("can't create the {} {}", K::kind(&()), self.name))
    }

    pub async fn remove<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> anyhow::Result<()> {
        let (api, what) = (self.api::<K>(), "can't remove the previous credentials");
        let found = api.get_opt(self.name).await.explain(what)?;
        if found.is_some_and(|it| {
            it.owner_references().iter().any(|owner| Some(&owner.uid) == self.vc.metadata.uid.as_ref())
        }) {
            api.delete_opt(self.name, &DeleteParams::default()).await.explain(what)?;
        }
        Ok(())
    }
}
