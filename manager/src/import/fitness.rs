//! Whether a control plane can be imported: nothing else may run its pods, and its Services must fit ours.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, Node, Service};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use vc_tenancy::keys;

use crate::halt::Halt;
use crate::service_range::ServiceRange;

/// A scheduler renews its Lease every two seconds. The rest is for clocks that differ.
const SCHEDULER_SILENCE: SignedDuration = SignedDuration::from_secs(30);

pub struct Facts {
    kube_system_uid: Option<String>,
    real_node: Option<String>,
    pub has_scheduler: bool,
    has_own_dns: bool,
    service_range: String,
}

impl Facts {
    pub async fn gather(client: Client) -> anyhow::Result<Self> {
        let real = ListParams::default().labels(&format!("!{}", keys::VIRTUAL_NODE)).limit(1);
        let nodes = Api::<Node>::all(client.clone()).list_metadata(&real).await?;
        let scheduler = Api::<Lease>::namespaced(client.clone(), "kube-system").get_opt("kube-scheduler").await?;
        let held = scheduler.and_then(|lease| lease.spec).filter(|spec| spec.holder_identity.as_deref() > Some(""));
        let renewed = held.and_then(|spec| spec.renew_time);
        let dns = Api::<Service>::namespaced(client.clone(), "kube-system").get_opt("kube-dns").await?;
        let (label, syncer) = (vc_tenancy::keys::MANAGED_BY, vc_tenancy::SYNCER);
        Ok(Self {
            has_own_dns: dns.is_some_and(|dns| dns.labels().get(label).is_none_or(|value| value != syncer)),
            kube_system_uid: Api::<Namespace>::all(client.clone()).get("kube-system").await?.uid(),
            real_node: nodes.items.first().map(ResourceExt::name_any),
            has_scheduler: renewed.is_some_and(|time| Timestamp::now().duration_since(time.0) < SCHEDULER_SILENCE),
            service_range: vc_daemon::service_range(&client, "default").await?,
        })
    }

    /// `known_uid` is that of the control plane that the tenant has had so far.
    pub fn judge(&self, range: &ServiceRange, known_uid: Option<&str>) -> Result<(), Halt> {
        if known_uid.is_some_and(|uid| Some(uid) != self.kube_system_uid.as_deref()) {
            return Err(Halt::refused("AnotherControlPlane", "the new kubeconfig leads to another control plane"));
        }
        if let Some(node) = &self.real_node {
            let message = format!("the control plane has real nodes, such as {node}; drain and delete them first");
            return Err(Halt::refused("HasNodes", message));
        }
        if self.has_scheduler {
            let message = "the control plane runs a scheduler, and the super cluster's has to place its pods; stop it";
            return Err(Halt::refused("HasScheduler", message));
        }
        // Its address is by convention the tenth of the range, which here leads to the super cluster's DNS.
        if self.has_own_dns && known_uid.is_none() {
            let message = "the control plane has a Service kube-system/kube-dns from before the import; delete it and \
                           its Deployment, and CoreDNS is installed for you";
            return Err(Halt::refused("HasDNS", message));
        }
        if self.service_range.parse().as_ref() != Ok(range) {
            let message = format!(
                "the control plane's Service range is {}, and has to be the super cluster's, {range}",
                self.service_range
            );
            return Err(Halt::refused("ServiceCIDRMismatch", message));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::refusal;

    #[test]
    fn each_misfit_has_its_reason() {
        let fit = || Facts {
            kube_system_uid: Some("a".into()),
            real_node: None,
            has_scheduler: false,
            has_own_dns: false,
            service_range: "10.96.0.0/16".into(),
        };
        let judge = |facts: Facts, known| facts.judge(&"10.96.0.0/16".parse().unwrap(), known);
        assert_eq!([judge(fit(), None), judge(fit(), Some("a"))], [Ok(()), Ok(())]);
        for (outcome, reason) in [
            (judge(fit(), Some("b")), "AnotherControlPlane"),
            (judge(Facts { real_node: Some("n".into()), ..fit() }, None), "HasNodes"),
            (judge(Facts { has_scheduler: true, ..fit() }, None), "HasScheduler"),
            (judge(Facts { has_own_dns: true, ..fit() }, None), "HasDNS"),
            (judge(Facts { service_range: "10.96.0.0/12".into(), ..fit() }, None), "ServiceCIDRMismatch"),
        ] {
            assert_eq!(refusal(outcome).reason, reason);
        }
    }
}
