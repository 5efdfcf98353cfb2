//! Claims a tenant's root namespace, and in the end removes all of its namespaces.

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::{RoleBinding, RoleRef, Subject};
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use vc_tenancy::{Owner, VirtualCluster, keys};

use crate::halt::{Cause, During, Halt};
use crate::manager::{Manager, NAME};
use crate::root::{self, Root};
use crate::tenant::Tenant;

/// The chart's ClusterRole for what the manager does within a root namespace.
const CONTROL_PLANE_ROLE: &str = "vc-manager-control-plane";
const PAGE_SIZE: u32 = 500;

pub async fn claim(manager: &Manager, tenant: &Tenant) -> Result<Root, Halt> {
    let namespaces = Api::<Namespace>::all(manager.client.clone());
    let namespace = match namespaces.get_opt(&tenant.key).await.during("read the root namespace")? {
        Some(namespace) => check(&namespace, tenant).map(|()| namespace)?,
        None => {
            let metadata = ObjectMeta {
                name: Some(tenant.key.clone()),
                annotations: Some(tenant.owner.annotations()),
                ..ObjectMeta::default()
            };
            let namespace = Namespace { metadata, ..Namespace::default() };
            namespaces.create(&PostParams::default(), &namespace).await.during("create the root namespace")?
        }
    };

    let root = Root::new(manager.client.clone(), &namespace);
    let bindings = root.api::<RoleBinding>();
    if bindings.get_opt(NAME).await.during("read the manager's RoleBinding")?.is_none() {
        let binding = binding(&manager.namespace);
        bindings.create(&PostParams::default(), &binding).await.during("create the manager's RoleBinding")?;
        // The super apiserver takes a moment to honour it.
        return Err(Halt::waiting("Starting", "preparing the root namespace"));
    }
    Ok(root)
}

/// The root namespace, if it is this tenant's and not yet being deleted.
pub async fn find_root(manager: &Manager, vc: &VirtualCluster) -> Result<Option<Root>, Halt> {
    let Some(key) = vc.cluster_key() else { return Ok(None) };
    let namespace = Api::<Namespace>::all(manager.client.clone()).get_opt(key).await;
    let usable = namespace.during("read the root namespace")?.filter(|namespace| {
        namespace.metadata.deletion_timestamp.is_none()
            && namespace.annotations().get(keys::VC_UID) == vc.metadata.uid.as_ref()
    });
    Ok(usable.map(|namespace| Root::new(manager.client.clone(), &namespace)))
}

fn check(namespace: &Namespace, tenant: &Tenant) -> Result<(), Halt> {
    let key = &tenant.key;
    if Owner::from_annotations(namespace.annotations()).as_ref() != Some(&tenant.owner) {
        let message = format!("the root namespace {key} exists already, and is not this VirtualCluster's");
        return Err(Halt::refused("NamespaceTaken", message));
    }
    if namespace.metadata.deletion_timestamp.is_some() {
        return Err(Halt::waiting("NamespaceTerminating", format!("the root namespace {key} is being deleted")));
    }
    Ok(())
}

fn binding(manager_namespace: &str) -> RoleBinding {
    RoleBinding {
        metadata: ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() },
        role_ref: RoleRef {
            api_group: "rbac.authorization.k8s.io".into(),
            kind: "ClusterRole".into(),
            name: CONTROL_PLANE_ROLE.into(),
        },
        subjects: Some(vec![Subject {
            kind: "ServiceAccount".into(),
            name: NAME.into(),
            namespace: Some(manager_namespace.into()),
            api_group: None,
        }]),
    }
}

/// Deletes every namespace of the VirtualCluster with this UID, and tells what is still there.
/// The tenant's control plane has no part in it.
pub async fn remove_all(client: &Client, vc_uid: &str) -> Result<Option<Cause>, Halt> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let mut left = Vec::new();
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page = namespaces.list(&params).await.during("list namespaces")?;
        let ours = |namespace: &Namespace| namespace.annotations().get(keys::VC_UID).is_some_and(|uid| uid == vc_uid);
        left.extend(page.items.into_iter().filter(ours));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            break;
        }
    }
    for namespace in &left {
        root::delete(&namespaces, namespace).await?;
    }
    Ok(remainder(&left))
}

fn remainder(left: &[Namespace]) -> Option<Cause> {
    let first = left.first()?;
    let mut message = format!("waiting for namespace {}", first.name_any());
    if left.len() > 1 {
        message += &format!(" and {} more", left.len() - 1);
    }
    let conditions = first.status.iter().flat_map(|status| status.conditions.iter().flatten());
    for obstacle in conditions.filter(|condition| condition.status == "True").filter_map(|it| it.message.as_ref()) {
        message += &format!(". {obstacle}");
    }
    Some(Cause::new("Deleting", message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use vc_tenancy::Purpose;

    use super::*;
    use crate::fixtures::{object, refusal, tenant};

    fn owned_by(owner: &Owner) -> Namespace {
        object(json!({"metadata": {"annotations": owner.annotations()}}))
    }

    #[test]
    fn only_this_tenants_root_namespace_is_used() {
        let tenant = tenant();
        assert_eq!(check(&owned_by(&tenant.owner), &tenant), Ok(()));

        let namesake = Owner { vc_uid: "another".into(), ..tenant.owner.clone() };
        let purpose = Purpose::Tenant { cluster_key: "k".into(), namespace: "n".into(), uid: "u".into() };
        let synced = Owner { purpose, ..tenant.owner.clone() };
        for namespace in [Namespace::default(), owned_by(&namesake), owned_by(&synced)] {
            assert_eq!(refusal(check(&namespace, &tenant)).reason, "NamespaceTaken");
        }
    }

    #[test]
    fn a_stuck_deletion_says_what_holds_it() {
        let stuck = object(json!({"metadata": {"name": "a"}, "status": {"conditions": [
            {"type": "NamespaceDeletionContentFailure", "status": "False", "message": "All is well"},
            {"type": "NamespaceFinalizersRemaining", "status": "True", "message": "Finalizers remain"},
        ]}}));
        let cause = remainder(&[stuck, Namespace::default()]).unwrap();
        assert_eq!(cause.message, "waiting for namespace a and 1 more. Finalizers remain");
        assert_eq!(remainder(&[]), None);
    }
}
