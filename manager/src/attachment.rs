//! Looks into a tenant, to see whether it can be used.

use std::net::IpAddr;

use anyhow::Context;
use k8s_openapi::api::core::v1::{Namespace, Pod, Service, ServiceAccount};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use vc_tenancy::VirtualCluster;

use crate::diagnosis::Evidence;
use crate::halt::{Cause, Halt};
use crate::status::Findings;
use crate::syncer_report::SyncerReport;
use crate::{Manager, tenant_api};

pub const SYNC_FAILED: &str = "SyncFailed";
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
    findings: &mut Findings,
) -> Result<(), Halt> {
    let report = SyncerReport::read(manager, &vc.uid().unwrap_or_default()).await?;
    // Without controllers nothing would start CoreDNS's pod.
    let with_dns = vc.spec.installs_dns() && expected.has_controllers;
    findings.attachment = Some(match tenant_api::ask(kubeconfig, |client| TenantView::read(client, with_dns)).await {
        Ok(view) => {
            let attachment = view.attachment(expected, &report);
            findings.kube_system_uid = Some(view.kube_system_uid);
            findings.kubernetes_version = Some(view.version);
            findings.dns = view.dns;
            attachment
        }
        Err(cause) => Err(cause),
    });
    findings.usage = report.usage;
    Ok(())
}

impl TenantView {
    async fn read(client: Client, with_dns: bool) -> anyhow::Result<Self> {
        let kube_system = Api::<Namespace>::all(client.clone()).get("kube-system").await?;
        let service = Api::<Service>::namespaced(client.clone(), "default").get_opt("kubernetes").await?;
        let account = Api::<ServiceAccount>::namespaced(client.clone(), "default").get_opt("default").await?;
        Ok(Self {
            kube_system_uid: kube_system.uid().context("kube-system has no UID")?,
            version: client.apiserver_version().await?.git_version.chars().take(MAX_VERSION).collect(),
            api_server: service.and_then(|service| service.spec?.cluster_ip?.parse().ok()),
            has_default_account: account.is_some(),
            dns: if with_dns { Some(dns(client).await?) } else { None },
        })
    }

    fn attachment(&self, expected: &Expected, report: &SyncerReport) -> Result<(), Cause> {
        if expected.kube_system_uid.is_some_and(|uid| uid != self.kube_system_uid) {
            let message = "kube-system has a new UID, so etcd has lost its data; syncing has halted, to keep the \
                           tenant's pods and volumes until you restore a snapshot";
            return Err(Cause::new("StateLost", message));
        }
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
        let reason = |uid: &str, host, has_default_account, error: Option<&str>| {
            let api_server = Some([10, 96, 0, host].into());
            let (kube_system_uid, version) = (uid.into(), String::new());
            let view = TenantView { kube_system_uid, version, api_server, has_default_account, dns: None };
            let report = SyncerReport { usage: Some(Default::default()), error: error.map(Into::into) };
            view.attachment(&expected, &report).map_err(|cause| cause.reason)
        };
        assert_eq!(reason("a", 7, true, None), Ok(()));
        assert_eq!(reason("b", 1, true, Some("halted")), Err("StateLost"));
        assert_eq!(reason("a", 7, true, Some("broken")), Err("SyncFailed"));
        assert_eq!(reason("a", 1, true, None), Err("WaitingForSyncer"));
        assert_eq!(reason("a", 7, false, None), Err("Starting"));
    }
}
