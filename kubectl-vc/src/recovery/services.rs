//! Services whose address or node port another has: above all their own originals, beside a tenant that still lives.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Endpoints, Service};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use vc_tenancy::{VirtualCluster, keys, names};

use super::recreation::{Recreation, described};
use crate::api::Explain;
use crate::output::print;
use crate::super_cluster::SuperCluster;

#[derive(PartialEq, Eq, Hash)]
enum Allocated {
    Address(String),
    Port(i32),
}

pub async fn recover(cluster: &SuperCluster, vc: &VirtualCluster, recreation: &mut Recreation) -> anyhow::Result<()> {
    let own = Api::<Service>::all(recreation.tenant.clone()).list(&ListParams::default()).await;
    let own = own.explain("can't list the tenant's Services")?;
    let all = Api::<Service>::all(cluster.client.clone())
        .list(&ListParams::default())
        .await
        .explain("can't list Services")?;
    let holders: HashMap<Allocated, &Service> =
        all.iter().flat_map(|it| allocations(it).into_iter().map(move |what| (what, it))).collect();

    for mut service in own.into_iter().filter(|service| !has_anothers_address(service)) {
        let (namespace, name) = (service.namespace().unwrap_or_default(), service.name_any());
        let home = names::super_namespace(vc.cluster_key().unwrap_or_default(), &namespace);
        let is_taken = |what: &Allocated| {
            holders.get(what).is_some_and(|it| it.namespace().as_ref() != Some(&home) || it.name_any() != name)
        };
        if !give_up(&mut service, is_taken) {
            continue;
        }
        if let Some(why) = recreation.refusal(&service).await? {
            print(&format!(
                "{} does not work: its address or node port is taken, and it can't be made anew: {why}",
                described(&service)
            ))?;
            continue;
        }
        // The apiserver deletes them with their Service, and hand-written ones would not come back.
        let endpoints = Api::<Endpoints>::namespaced(recreation.tenant.clone(), &namespace).get_opt(&name).await;
        let endpoints = endpoints.explain("can't read the tenant's Endpoints")?;
        recreation.replace(&service).await?;
        if let Some(endpoints) = endpoints.filter(|_| service.spec.as_ref().is_some_and(|spec| spec.selector.is_none()))
        {
            recreation.replace(&endpoints).await?;
        }
        print(&format!("{} has a new address or node port, since its own was taken", described(&service)))?;
    }
    Ok(())
}

/// The apiserver's, and those that a grant shares. The syncer puts them right.
fn has_anothers_address(service: &Service) -> bool {
    service.labels().contains_key(keys::MIRROR)
        || (service.namespace().as_deref() == Some("default") && service.name_any() == "kubernetes")
}

fn allocations(service: &Service) -> Vec<Allocated> {
    let Some(spec) = &service.spec else { return Vec::new() };
    let addresses = spec.cluster_ips.iter().flatten().filter(|it| *it != "None").cloned().map(Allocated::Address);
    let ports = spec.ports.iter().flatten().filter_map(|port| port.node_port).chain(spec.health_check_node_port);
    addresses.chain(ports.map(Allocated::Port)).collect()
}

/// Leaves out what is taken, and says whether anything was.
fn give_up(service: &mut Service, is_taken: impl Fn(&Allocated) -> bool) -> bool {
    let lost: Vec<Allocated> = allocations(service).into_iter().filter(is_taken).collect();
    let spec = service.spec.get_or_insert_default();
    if lost.iter().any(|it| matches!(it, Allocated::Address(_))) {
        (spec.cluster_ip, spec.cluster_ips) = (None, None);
    }
    for port in
        spec.ports.iter_mut().flatten().map(|port| &mut port.node_port).chain([&mut spec.health_check_node_port])
    {
        port.take_if(|port| lost.contains(&Allocated::Port(*port)));
    }
    !lost.is_empty()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_taken_is_given_up() {
        let after = |taken: Allocated| {
            let ports = json!([{"port": 1, "nodePort": 30001}, {"port": 2, "nodePort": 30002}]);
            let service = json!({"spec": {"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"], "ports": ports}});
            let mut service: Service = serde_json::from_value(service).unwrap();
            (
                give_up(&mut service, |it| *it == taken),
                allocations(&service).len(),
                service.spec.unwrap().cluster_ip.is_some(),
            )
        };
        assert_eq!(after(Allocated::Port(30009)), (false, 3, true));
        assert_eq!(after(Allocated::Port(30002)), (true, 2, true));
        assert_eq!(after(Allocated::Address("10.0.0.1".into())), (true, 2, false));
    }
}
