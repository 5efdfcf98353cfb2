//! Looks into a tenant, to see whether it can be used.

use std::net::IpAddr;

use anyhow::Context;
use k8s_openapi::api::core::v1::{Namespace, Pod, Service, ServiceAccount};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use vc_tenancy::reasons::NO_SYNCER;
use vc_tenancy::{SYNCER_ATTACHED, VirtualCluster};

use crate::diagnosis::Evidence;
use crate::halt::Cause;
use crate::manager::Manager;
use crate::status::Findings;
use crate::syncer_presence::Presence;
use crate::syncer_report::{SYNC_FAILED, SyncerReport};
use crate::{etcd, tenant_api};

/// Enough of DNS's pods or slices to find a ready one.
const SAMPLE: u32 = 10;
const MAX_VERSION: usize = 64;

struct TenantView {
    kube_system_uid: String,
    version: String,
    /// The ClusterIP of `default/kubernetes`.
    api_server: Option<IpAddr>,
    has_default_account: bool,
    dns: Option<Result<(), String>>,
    space: Result<(), Cause>,
}

pub struct Expected<'a> {
    /// `None` for an imported control plane.
    api_server: Option<IpAddr>,
    pub kube_system_uid: Option<&'a str>,
    has_controllers: bool,
}

impl<'a> Expected<'a> {
    pub fn new(vc: &'a VirtualCluster, api_server: Option<IpAddr>, has_controllers: bool) -> Self {
        let kube_system_uid = vc.status.as_ref().and_then(|status| status.kube_system_uid.as_deref());
        Self { api_server, kube_system_uid, has_controllers }
    }
}

pub async fn examine(
    manager: &Manager,
    vc: &VirtualCluster,
    kubeconfig: &str,
    expected: &Expected<'_>,
    report: SyncerReport,
    findings: &mut Findings,
) {
    let look = tenant_api::ask(kubeconfig, |client| TenantView::read(client, expected, vc.spec.installs_dns()));
    findings.attachment = Some(match look.await {
        Ok(Ok(view)) => {
            let attachment = check_syncer(manager, vc).and_then(|()| view.attachment(expected, &report));
            findings.kube_system_uid = Some(view.kube_system_uid);
            findings.kubernetes_version = Some(view.version);
            findings.dns = view.dns;
            findings.etcd_fault = view.space.err();
            attachment
        }
        Ok(Err(lost)) => {
            findings.etcd_fault = Some(lost.clone());
            Err(lost)
        }
        Err(cause) => Err(cause),
    });
    findings.usage = report.usage;
}

fn check_syncer(manager: &Manager, vc: &VirtualCluster) -> Result<(), Cause> {
    let was_absent = vc.condition(SYNCER_ATTACHED).is_some_and(|shown| shown.reason == NO_SYNCER);
    match (*manager.syncer.borrow(), was_absent) {
        (Presence::Present, _) | (Presence::Unknown, false) => Ok(()),
        (Presence::Absent, _) | (Presence::Unknown, true) => {
            let message = format!(
                "no vc-syncer runs, so pods keep running but nothing is synced; scale up or mend the Deployment \
                 vc-syncer in {}",
                manager.namespace
            );
            Err(Cause::new(NO_SYNCER, message))
        }
    }
}

impl TenantView {
    /// The inner error is the loss of etcd's data.
    async fn read(client: Client, expected: &Expected<'_>, installs_dns: bool) -> anyhow::Result<Result<Self, Cause>> {
        let uid = Api::<Namespace>::all(client.clone()).get_opt("kube-system").await?.and_then(|it| it.uid());
        // First, since an apiserver whose caches are ahead of etcd may fail other requests.
        if let Err(lost) = etcd::check_identity(expected.kube_system_uid, uid.as_deref()) {
            return Ok(Err(lost));
        }
        let kube_system_uid = uid.context("it has no kube-system yet")?;
        let service = Api::<Service>::namespaced(client.clone(), "default").get_opt("kubernetes").await?;
        let account = Api::<ServiceAccount>::namespaced(client.clone(), "default").get_opt("default").await?;
        Ok(Ok(Self {
            kube_system_uid,
            version: client.apiserver_version().await?.git_version.chars().take(MAX_VERSION).collect(),
            api_server: service.and_then(|service| service.spec?.cluster_ip?.parse().ok()),
            has_default_account: account.is_some(),
            // Without controllers nothing would start CoreDNS's pod.
            dns: if installs_dns && expected.has_controllers { Some(dns(client.clone()).await?) } else { None },
            // An imported control plane's etcd is its owner's to watch.
            space: if expected.api_server.is_some() { etcd::check_space(client).await } else { Ok(()) },
        }))
    }

    fn attachment(&self, expected: &Expected, report: &SyncerReport) -> Result<(), Cause> {
        if let Some(error) = &report.error {
            return Err(Cause::new(SYNC_FAILED, format!("vc-syncer reports: {error}")));
        }
        // Once it has set all up, the syncer moves that Service to the apiserver's real address and reports usage.
        if report.usage.is_none() || expected.api_server.is_some_and(|address| Some(address) != self.api_server) {
            return Err(Cause::new("WaitingForSyncer", "the control plane is up, but vc-syncer has not attached"));
        }
        // Until it exists, the apiserver refuses pods.
        if expected.has_controllers && !self.has_default_account {
            return Err(Cause::new("Starting", "waiting for the default ServiceAccount"));
        }
        Ok(())
    }
}

async fn dns(client: Client) -> kube::Result<Result<(), String>> {
    let labelled = |selector| ListParams::default().labels(selector).limit(SAMPLE);
    let slices = Api::<EndpointSlice>::namespaced(client.clone(), "kube-system");
    let slices = slices.list(&labelled("kubernetes.io/service-name=kube-dns")).await?;
    let mut endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
    if endpoints.any(|endpoint| endpoint.conditions.as_ref().is_some_and(|it| it.ready == Some(true))) {
        return Ok(Ok(()));
    }
    let pods = Api::<Pod>::namespaced(client, "kube-system").list(&labelled("k8s-app=kube-dns")).await?;
    let obstacle = pods.iter().find_map(|pod| Evidence::default().obstacle(pod));
    Ok(Err(obstacle.map_or_else(|| "the tenant's CoreDNS has no ready pod".into(), |cause| cause.message)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_obstacle_has_its_reason() {
        let expected =
            Expected { api_server: Some([10, 96, 0, 7].into()), kube_system_uid: Some("a"), has_controllers: true };
        let reason = |host, has_default_account, error: Option<&str>| {
            let api_server = Some([10, 96, 0, host].into());
            let (kube_system_uid, version) = ("a".into(), String::new());
            let view =
                TenantView { kube_system_uid, version, api_server, has_default_account, dns: None, space: Ok(()) };
            let report =
                SyncerReport { usage: Some(Default::default()), error: error.map(Into::into), own_scheduler: false };
            view.attachment(&expected, &report).map_err(|cause| cause.reason)
        };
        assert_eq!(reason(7, true, None), Ok(()));
        assert_eq!(reason(7, true, Some("broken")), Err("SyncFailed"));
        assert_eq!(reason(1, true, None), Err("WaitingForSyncer"));
        assert_eq!(reason(7, false, None), Err("Starting"));
    }
}
