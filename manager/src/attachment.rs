//! Looks into a tenant, to see whether it can be used.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::{Namespace, Service, ServiceAccount};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use vc_tenancy::ADMIN_KUBECONFIG;

use crate::halt::Cause;
use crate::pki::{self, Secrets};

pub const SYNC_FAILED: &str = "SyncFailed";
/// The longest that a tenant can occupy one of the manager's workers.
const DEADLINE: Duration = Duration::from_secs(10);

pub struct TenantView {
    pub kube_system_uid: String,
    /// The ClusterIP of `default/kubernetes`.
    api_server: Option<IpAddr>,
    has_default_account: bool,
}

pub struct Expected<'a> {
    pub api_server: IpAddr,
    pub kube_system_uid: Option<&'a str>,
    pub has_controllers: bool,
}

impl TenantView {
    pub async fn read(secrets: &Secrets) -> Result<Self, Cause> {
        let why = match tokio::time::timeout(DEADLINE, Self::ask(secrets)).await {
            Ok(Ok(view)) => return Ok(view),
            Ok(Err(error)) => error.root_cause().to_string(),
            Err(_) => format!("no answer in {DEADLINE:?}"),
        };
        Err(Cause::new("APIServerUnreachable", format!("the manager can't reach the apiserver: {why}")))
    }

    async fn ask(secrets: &Secrets) -> anyhow::Result<Self> {
        let yaml = secrets.get(ADMIN_KUBECONFIG).and_then(|secret| pki::text(secret, ADMIN_KUBECONFIG));
        let kubeconfig = Kubeconfig::from_yaml(yaml.context("no admin kubeconfig")?)?;
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        let client = Client::try_from(config)?;
        let kube_system = Api::<Namespace>::all(client.clone()).get("kube-system").await?;
        let service = Api::<Service>::namespaced(client.clone(), "default").get_opt("kubernetes").await?;
        let account = Api::<ServiceAccount>::namespaced(client, "default").get_opt("default").await?;
        Ok(Self {
            kube_system_uid: kube_system.uid().context("kube-system has no UID")?,
            api_server: service.and_then(|service| service.spec?.cluster_ip?.parse().ok()),
            has_default_account: account.is_some(),
        })
    }

    pub fn attachment(&self, expected: &Expected, sync_error: Option<&str>) -> Result<(), Cause> {
        if expected.kube_system_uid.is_some_and(|uid| uid != self.kube_system_uid) {
            let message = "kube-system has a new UID, so etcd has lost its data; syncing has halted, to keep the \
                           tenant's pods and volumes";
            return Err(Cause::new("StateLost", message));
        }
        if let Some(error) = sync_error {
            return Err(Cause::new(SYNC_FAILED, format!("vc-syncer reports: {error}")));
        }
        // Moving that Service to the apiserver's real address is the last thing that the syncer sets up.
        if self.api_server != Some(expected.api_server) {
            return Err(Cause::new("WaitingForSyncer", "the control plane is up, but vc-syncer has not attached"));
        }
        // Until it exists, the apiserver refuses pods.
        if expected.has_controllers && !self.has_default_account {
            return Err(Cause::new("Starting", "waiting for the default ServiceAccount"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_obstacle_has_its_reason() {
        let expected =
            Expected { api_server: [10, 96, 0, 7].into(), kube_system_uid: Some("a"), has_controllers: true };
        let reason = |uid: &str, host, has_default_account, sync_error| {
            let api_server = Some([10, 96, 0, host].into());
            let view = TenantView { kube_system_uid: uid.into(), api_server, has_default_account };
            view.attachment(&expected, sync_error).map_err(|cause| cause.reason)
        };
        assert_eq!(reason("a", 7, true, None), Ok(()));
        assert_eq!(reason("b", 1, true, Some("halted")), Err("StateLost"));
        assert_eq!(reason("a", 7, true, Some("broken")), Err("SyncFailed"));
        assert_eq!(reason("a", 1, true, None), Err("WaitingForSyncer"));
        assert_eq!(reason("a", 7, false, None), Err("Starting"));
    }
}
