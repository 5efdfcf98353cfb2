//! One pass that moves a tenant's control plane towards what its VirtualCluster asks for.
//!
//! A pass reads all it needs afresh and keeps nothing, so the manager can be killed between any two calls.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service};
use kube::Api;
use kube::api::{Patch, PostParams};
use serde_json::json;
use time::OffsetDateTime;
use vc_tenancy::{ApiServerAddress, ClusterVersion, ClusterVersionSpec, VirtualCluster};

use crate::attachment::{Expected, TenantView};
use crate::diagnosis::{self, Evidence};
use crate::halt::{Cause, During, Halt};
use crate::pki::{self, Secrets};
use crate::root::{self, Root};
use crate::status::Findings;
use crate::syncer_report::SyncerReport;
use crate::template::{Addresses, Component, Templates};
use crate::tenant::Tenant;
use crate::{Manager, namespaces};

/// The ConfigMap, and the key in it, with the tenant's own copy of its ClusterVersion's spec.
const VERSION_COPY: &str = "cluster-version";

pub async fn provision(manager: &Manager, vc: &VirtualCluster, findings: &mut Findings) -> Result<(), Halt> {
    let tenant = Tenant::new(vc, &manager.service_range)?;
    let root = namespaces::claim(manager, &tenant).await?;
    findings.root_namespace = Some(tenant.key.clone());
    let templates = adopt_templates(manager, vc, &root).await?;

    let addresses = ensure_services(&root, &tenant, &templates).await?;
    let mut address = ApiServerAddress::default();
    address.service = templates.service_name(Component::ApiServer).into();
    address.cluster_ip = addresses.api_server.to_string();
    findings.api_server = Some(address);

    let secrets = ensure_secrets(manager, &root, &tenant, &templates, addresses).await?;
    findings.pin = pki::kubelet_client_pin(&templates.mounted_secrets(), &secrets);

    let sets = ensure_statefulsets(&root, &tenant, &templates, addresses, &secrets).await?;
    findings.api_server_is_current = sets.get(&Component::ApiServer).is_some_and(diagnosis::is_rolled_out);
    findings.components = examine(&root, &templates, &sets).await?;

    let report = SyncerReport::read(manager, &tenant.owner.vc_uid).await?;
    findings.usage = report.usage;
    findings.attachment = Some(if findings.components.get(&Component::ApiServer) == Some(&Ok(())) {
        let view = TenantView::read(&secrets).await;
        findings.kube_system_uid = view.as_ref().ok().map(|view| view.kube_system_uid.clone());
        let expected = Expected {
            api_server: addresses.api_server,
            kube_system_uid: vc.status.as_ref().and_then(|status| status.kube_system_uid.as_deref()),
            has_controllers: templates.has(Component::ControllerManager),
        };
        view.and_then(|view| view.attachment(&expected, report.error.as_deref()))
    } else {
        Err(Cause::new("Waiting", "waiting for apiserver"))
    });
    Ok(())
}

/// A tenant follows its ClusterVersion until it first runs. From then on it keeps to its copy, so that an edit
/// restarts no one.
async fn adopt_templates(manager: &Manager, vc: &VirtualCluster, root: &Root) -> Result<Templates, Halt> {
    let maps = root.api::<ConfigMap>();
    let copy = maps.get_opt(VERSION_COPY).await.during("read the copy of the ClusterVersion")?;
    let copy: Option<ClusterVersionSpec> = copy.and_then(|map| serde_json::from_str(map.data?.get(VERSION_COPY)?).ok());
    if let Some(copy) = copy.as_ref().filter(|_| vc.is_served()) {
        return Templates::parse(copy);
    }

    let name = &vc.spec.cluster_version_name;
    let version = Api::<ClusterVersion>::all(manager.client.clone()).get_opt(name).await;
    let spec = version
        .during("read the ClusterVersion")?
        .ok_or_else(|| Halt::refused("ClusterVersionNotFound", format!("ClusterVersion {name:?} not found")))?
        .spec;
    let templates = Templates::parse(&spec)?;
    if copy.as_ref() != Some(&spec) {
        if copy.is_some() {
            clear_failed_start(root).await?;
        }
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": VERSION_COPY}, "data": {VERSION_COPY: json!(spec).to_string()}});
        maps.patch(VERSION_COPY, &root::applying(), &Patch::Apply(map)).await.during("copy the ClusterVersion")?;
    }
    Ok(templates)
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

async fn ensure_services(root: &Root, tenant: &Tenant, templates: &Templates) -> Result<Addresses, Halt> {
    let mut live = root.list::<Service>().await?;
    let mut addresses = BTreeMap::new();
    for manifest in templates.iter().filter_map(|template| template.service(tenant)) {
        let service = root.ensure(&manifest, live.remove(&manifest.name)).await?;
        let address = service.spec.and_then(|spec| spec.cluster_ip?.parse::<IpAddr>().ok());
        addresses.extend(address.map(|address| (manifest.component, address)));
    }
    let api_server = addresses.remove(&Component::ApiServer);
    Ok(Addresses {
        api_server: api_server.ok_or_else(|| Component::ApiServer.refuse("the service has no ClusterIP"))?,
        etcd: addresses.remove(&Component::Etcd),
    })
}

async fn ensure_secrets(
    manager: &Manager,
    root: &Root,
    tenant: &Tenant,
    templates: &Templates,
    addresses: Addresses,
) -> Result<Secrets, Halt> {
    let recipes = pki::recipes(tenant, templates, addresses, &manager.vn_agent_authority.certificate);
    let mut secrets = root.list::<Secret>().await?;
    secrets.retain(|name, _| recipes.iter().any(|(known, _)| known == name));
    let (api, params) = (root.api::<Secret>(), PostParams::default());
    for name in pki::refresh(&recipes, &mut secrets, OffsetDateTime::now_utc())? {
        let Some(secret) = secrets.get(name) else { continue };
        // Neither call overwrites what this pass has not read.
        let written = match secret.metadata.resource_version {
            Some(_) => api.replace(name, &params, secret).await,
            None => api.create(&params, secret).await,
        };
        written.during(&format!("write Secret {name}"))?;
        tracing::info!(secret = name, "issued");
    }
    Ok(secrets)
}

/// Starts each component once those before it are ready, since one that starts early crashes and then sits out a
/// back-off. Returns the StatefulSets that exist.
async fn ensure_statefulsets(
    root: &Root,
    tenant: &Tenant,
    templates: &Templates,
    addresses: Addresses,
    secrets: &Secrets,
) -> Result<BTreeMap<Component, StatefulSet>, Halt> {
    let mut live = root.list::<StatefulSet>().await?;
    let manifests: Vec<_> = templates.iter().map(|template| template.statefulset(tenant, addresses, secrets)).collect();
    if live.is_empty() {
        for manifest in &manifests {
            root.rehearse::<StatefulSet>(manifest).await?;
        }
    }
    let mut sets = BTreeMap::new();
    for manifest in manifests {
        let live = live.remove(&manifest.name);
        if live.is_some() || sets.values().all(diagnosis::is_ready) {
            sets.insert(manifest.component, root.ensure(&manifest, live).await?);
        }
    }
    Ok(sets)
}

async fn examine(
    root: &Root,
    templates: &Templates,
    sets: &BTreeMap<Component, StatefulSet>,
) -> Result<BTreeMap<Component, Result<(), Cause>>, Halt> {
    let mut evidence = Evidence::default();
    if !sets.values().all(diagnosis::is_ready) {
        (evidence.pods, evidence.claims, evidence.events) = tokio::try_join!(root.list(), root.list(), root.list())?;
    }
    let health = |component| (component, evidence.health(component, sets.get(&component)));
    Ok(templates.iter().map(|template| health(template.component)).collect())
}
