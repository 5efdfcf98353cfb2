//! Removes from an imported control plane what the syncer put there, and nothing else.

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, PersistentVolume, Secret, Service, ServiceAccount};
use k8s_openapi::api::networking::v1::{IngressClass, ServiceCIDR};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::core::GroupVersionKind;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use vc_tenancy::{COPY_FINALIZER, VirtualCluster};

use crate::halt::{Cause, Halt};
use crate::root::Root;
use crate::{pki, tenant_api};

/// First those that break the control plane once the syncer no longer answers.
fn kinds() -> [ApiResource; 17] {
    [
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        ApiResource::erase::<APIService>(&()),
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<ServiceAccount>(&()),
        ApiResource::erase::<ClusterRoleBinding>(&()),
        ApiResource::erase::<ClusterRole>(&()),
        ApiResource::erase::<Node>(&()),
        ApiResource::erase::<Lease>(&()),
        ApiResource::erase::<PersistentVolume>(&()),
        ApiResource::erase::<StorageClass>(&()),
        ApiResource::erase::<PriorityClass>(&()),
        ApiResource::erase::<RuntimeClass>(&()),
        ApiResource::erase::<IngressClass>(&()),
    ]
}

/// Tells why it did not finish, if so.
pub async fn detach(vc: &VirtualCluster, root: &Root) -> Result<Option<Cause>, Halt> {
    let secrets = root.list().await?;
    let Some(kubeconfig) = pki::admin_kubeconfig(&secrets) else { return Ok(None) };
    let uid = vc.status.as_ref().and_then(|status| status.kube_system_uid.clone());
    let clean = |client: Client| async move {
        if Api::<Namespace>::all(client.clone()).get("kube-system").await?.uid() == uid {
            for kind in kinds() {
                remove(&client, &kind).await?;
            }
            match remove(&client, &ApiResource::erase::<ServiceCIDR>(&())).await {
                // Kubernetes has them from 1.33.
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                outcome => outcome?,
            }
            release_custom_resources(&client).await?;
        }
        Ok(())
    };
    Ok(tenant_api::ask(kubeconfig, clean).await.err())
}

/// Granted CRDs and their objects are the tenant's to keep, but no deletion may wait for the syncer any more.
async fn release_custom_resources(client: &Client) -> kube::Result<()> {
    let granted = ListParams::default().labels(vc_tenancy::keys::MIRROR);
    for crd in Api::<CustomResourceDefinition>::all(client.clone()).list(&granted).await? {
        let Some(version) = crd.spec.versions.iter().find(|version| version.served && version.storage) else {
            continue;
        };
        let kind = GroupVersionKind::gvk(&crd.spec.group, &version.name, &crd.spec.names.kind);
        let kind = ApiResource::from_gvk_with_plural(&kind, &crd.spec.names.plural);
        for mut object in
            Api::<DynamicObject>::all_with(client.clone(), &kind).list_metadata(&ListParams::default()).await?
        {
            if object.finalizers_mut().extract_if(.., |finalizer| finalizer == COPY_FINALIZER).count() > 0 {
                let release = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": object.finalizers()}});
                let api = Api::<DynamicObject>::namespaced_with(
                    client.clone(),
                    &object.namespace().unwrap_or_default(),
                    &kind,
                );
                api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(release)).await?;
            }
        }
    }
    Ok(())
}

async fn remove(client: &Client, kind: &ApiResource) -> kube::Result<()> {
    let ours = ListParams::default().labels(&format!("{}={}", vc_tenancy::keys::MANAGED_BY, vc_tenancy::SYNCER));
    for object in Api::<DynamicObject>::all_with(client.clone(), kind).list_metadata(&ours).await? {
        let api: Api<DynamicObject> = match object.namespace() {
            Some(namespace) => Api::namespaced_with(client.clone(), &namespace, kind),
            None => Api::all_with(client.clone(), kind),
        };
        let remains =
            api.delete_opt(&object.name_any(), &DeleteParams::background()).await?.is_some_and(|it| it.is_left());
        // A bound volume would wait for its claim, which is the tenant's to keep.
        if remains && !object.finalizers().is_empty() {
            let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
            api.patch(&object.name_any(), &PatchParams::default(), &release).await?;
        }
    }
    Ok(())
}
