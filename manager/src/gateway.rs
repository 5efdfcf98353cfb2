//! Gives a tenant its names at the gateway. A name leads to one tenant.

use std::net::IpAddr;

use kube::api::ListParams;
use kube::{Api, ResourceExt};
use vc_tenancy::{GatewayStatus, VirtualCluster};

use crate::halt::{Cause, During, Halt};
use crate::manager::Manager;
use crate::status::Findings;
use crate::tenant::{EXTERNAL_DOMAIN, Tenant};

pub async fn assign_names(
    manager: &Manager,
    vc: &VirtualCluster,
    tenant: &Tenant,
    findings: &mut Findings,
) -> Result<(), Halt> {
    let Some((wish, domain)) = tenant.gateway.as_ref().zip(manager.policy.gateway_domain.as_deref()) else {
        findings.gateway = Some(None);
        return Ok(());
    };
    let wanted: Vec<&String> =
        tenant.extra_names.iter().filter(|name| **name != wish.name && is_routable(name)).collect();
    let holds = |name: &String| vc.gateway().is_some_and(|gateway| gateway.names.contains(name));
    // Read afresh, after this tenant's own wish was stored: of two that ask at once, at least one sees the other.
    let mut others = Vec::new();
    if wanted.iter().any(|name| !holds(name) && obstacle(name, domain, &[]).is_none()) {
        let all = Api::<VirtualCluster>::all(manager.client.clone()).list(&ListParams::default()).await;
        others = all.during("list VirtualClusters")?.items;
        others.retain(|other| other.uid() != vc.uid());
    }

    let mut status = GatewayStatus::default();
    (status.names, status.namespace) = (vec![wish.name.clone()], manager.namespace.clone());
    for name in wanted {
        match obstacle(name, domain, if holds(name) { &[] } else { &others }) {
            None if status.names.contains(name) => {}
            None => status.names.push(name.clone()),
            Some(why) => {
                let message = format!("the gateway does not lead the extra name {name:?} to this tenant: {why}");
                findings.refusal.get_or_insert(Cause::new("NameTaken", message));
            }
        }
    }
    findings.gateway = Some(Some(status));
    Ok(())
}

/// Others are only for the certificate. Those that every apiserver has, such as `kubernetes`, are nobody's.
fn is_routable(name: &str) -> bool {
    name.contains('.')
        && !name.starts_with('*')
        && !name.starts_with("kubernetes.default")
        && name.parse::<IpAddr>().is_err()
}

fn obstacle(name: &String, domain: &str, others: &[VirtualCluster]) -> Option<String> {
    let within_domain = name.strip_suffix(domain).and_then(|start| start.strip_suffix('.'));
    if within_domain.is_some_and(|start| start.split('.').count() == 2) {
        return Some(format!("NAME.NAMESPACE.{domain} is kept for the tenant of that name"));
    }
    // Also one that is not behind the gateway yet, whose kubeconfigs may have that name.
    let has_it = |other: &VirtualCluster| {
        other.spec.exposure.as_ref().is_some_and(|exposure| exposure.extra_names.contains(name))
            || other.labels().get(EXTERNAL_DOMAIN) == Some(name)
            || other.gateway().is_some_and(|gateway| gateway.names.contains(name))
    };
    others.iter().any(has_it).then(|| "another tenant has it too".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{object, virtual_cluster};

    #[test]
    fn a_name_is_free_unless_another_asks_for_it_holds_it_or_could_be_called_so() {
        let mut asking = virtual_cluster("asking", json!({"exposure": {"extraNames": ["asked.example"]}}));
        asking.labels_mut().insert(EXTERNAL_DOMAIN.into(), "labelled.example".into());
        let mut holding = virtual_cluster("holding", json!({}));
        holding.status = object(json!({"gateway": {"names": ["held.example"], "namespace": "vc-system"}}));
        let others = [asking, holding];
        let is_free = |name: &str| is_routable(name) && obstacle(&name.into(), "k8s.example", &others).is_none();
        for name in ["api.shop.example", "shop.k8s.example", "a.b.notk8s.example"] {
            assert!(is_free(name), "{name}");
        }
        for name in [
            "asked.example",
            "labelled.example",
            "held.example",
            "future.team.k8s.example",
            "kubernetes",
            "*.example",
            "10.0.0.1",
        ] {
            assert!(!is_free(name), "{name}");
        }
    }
}
