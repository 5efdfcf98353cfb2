//! The Services of a control plane, and the load balancer before its apiserver.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use vc_tenancy::control_plane::LOAD_BALANCER;
use vc_tenancy::{ApiServerAddress, ServiceType};

use crate::component::Component;
use crate::halt::{Cause, Halt};
use crate::root::{self, Root};
use crate::status::Findings;
use crate::template::{Addresses, Templates};
use crate::tenant::Tenant;

pub async fn ensure(
    root: &Root,
    tenant: &Tenant,
    templates: &Templates,
    findings: &mut Findings,
) -> Result<Addresses, Halt> {
    let (mut live, own_name) = (root.list::<Service>().await?, templates.service_name(Component::ApiServer));
    let template = templates.get(Component::ApiServer);
    let is_own_balanced = template.is_some_and(|it| it.service_is_load_balancer())
        // One that is there already keeps its address, which kubeconfigs name.
        || (live.get(own_name).is_some_and(is_load_balancer) && !tenant.has_chosen_port);
    let has_separate = tenant.service_type == Some(ServiceType::LoadBalancer) && !is_own_balanced;
    let keeps_entrance = tenant.gateway.as_ref().is_some_and(|gateway| gateway.keeps_entrance);
    let own_type = match &tenant.gateway {
        Some(_) => live.get(own_name).and_then(entrance).filter(|_| keeps_entrance).or(Some(ServiceType::ClusterIP)),
        None => tenant.service_type.filter(|_| !has_separate),
    };
    findings.has_own_entrance =
        own_type != Some(ServiceType::ClusterIP) || (keeps_entrance && live.contains_key(LOAD_BALANCER));

    let mut manifests: Vec<_> = templates.iter().filter_map(|template| template.service(tenant, own_type)).collect();
    manifests.extend(template.filter(|_| has_separate).and_then(|template| template.load_balancer(tenant)));
    let mut addresses = BTreeMap::new();
    for manifest in manifests {
        let service = root.ensure(&manifest, live.remove(&manifest.name)).await?;
        if manifest.component == Component::ApiServer && is_load_balancer(&service) && !has_address(&service) {
            let message = format!("the LoadBalancer Service {} has been given no address yet", service.name_any());
            findings.withheld = Some(Cause::new("LoadBalancerPending", message));
        }
        let address = service.spec.and_then(|spec| spec.cluster_ip?.parse::<IpAddr>().ok());
        addresses.extend(address.map(|address| (manifest.name, address)));
    }
    if let Some(unwanted) = live.get(LOAD_BALANCER).filter(|_| !keeps_entrance) {
        root::delete(&root.api(), unwanted).await?;
    }

    let api_server = addresses.remove(own_name);
    let api_server = api_server.ok_or_else(|| Component::ApiServer.refuse("the service has no ClusterIP"))?;
    let mut address = ApiServerAddress::default();
    address.service = own_name.into();
    address.cluster_ip = api_server.to_string();
    findings.api_server = Some(address);
    Ok(Addresses { api_server, etcd: addresses.remove(templates.service_name(Component::Etcd)) })
}

/// Its type, if that lets clients in from outside.
fn entrance(service: &Service) -> Option<ServiceType> {
    match service.spec.as_ref()?.type_.as_deref()? {
        "NodePort" => Some(ServiceType::NodePort),
        "LoadBalancer" => Some(ServiceType::LoadBalancer),
        _ => None,
    }
}

fn is_load_balancer(service: &Service) -> bool {
    entrance(service) == Some(ServiceType::LoadBalancer)
}

fn has_address(service: &Service) -> bool {
    service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref()?.first()).is_some()
}
