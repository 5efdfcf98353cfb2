//! One pass over a tenant whose control plane runs elsewhere.

mod credentials;
pub mod detach;
mod fitness;

use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use vc_tenancy::{ADMIN_KUBECONFIG, VirtualCluster};

use self::credentials::Credentials;
use crate::attachment::{self, Expected};
use crate::halt::{During, Halt};
use crate::manager::{Manager, NAME};
use crate::root::Root;
use crate::secrets::{TRUST, VN_AGENT_CA, secret, text};
use crate::status::Findings;
use crate::syncer_report::SyncerReport;
use crate::tenant::Tenant;
use crate::{bootstrap, pki, tenant_api};

pub async fn attach(
    manager: &Manager,
    vc: &VirtualCluster,
    secret_name: &str,
    tenant: &Tenant,
    root: &Root,
    findings: &mut Findings,
) -> Result<(), Halt> {
    let source = read_source(manager, &tenant.owner.vc_namespace, secret_name).await?;
    let credentials = Credentials::read(&source, &tenant.owner.vc_name)
        .map_err(|why| Halt::refused("InvalidCredentials", format!("in Secret {secret_name}: {why}")))?;

    let report = SyncerReport::read(manager, &tenant.owner.vc_uid).await?;
    let mut secrets = root.list::<Secret>().await?;
    let expected = Expected::new(vc, None, false);
    if !vc.has_run() || pki::admin_kubeconfig(&secrets) != Some(&credentials.kubeconfig) {
        let mut facts =
            tenant_api::ask(&credentials.kubeconfig, fitness::Facts::gather).await.map_err(Halt::Waiting)?;
        facts.has_scheduler &= report.wants_scheduler() != Some(true);
        facts.judge(&tenant.service_range, expected.kube_system_uid)?;
    }
    let trust = manager.vn_agent_authority.certificate.as_str();
    for (name, file, content) in
        [(ADMIN_KUBECONFIG, ADMIN_KUBECONFIG, &*credentials.kubeconfig), (VN_AGENT_CA, TRUST, trust)]
    {
        let old = secrets.remove(name);
        if old.as_ref().and_then(|old| text(old, file)) != Some(content) {
            let mut secret = secret(name, [(file, content.into())]);
            secret.metadata = old.map_or(secret.metadata, |old| old.metadata);
            root.store(&secret).await?;
        }
    }
    (findings.pin, findings.api_server_is_current) = (Some(credentials.pin), true);
    attachment::examine(manager, vc, &credentials.kubeconfig, &expected, report, findings).await;
    bootstrap::apply(manager, vc, &credentials.kubeconfig, findings).await;
    Ok(())
}

/// The manager can read no Secret unless its owner allows it, so no one gets at a Secret by naming it in a spec.
async fn read_source(manager: &Manager, namespace: &str, name: &str) -> Result<Secret, Halt> {
    let unreadable = |why: String| Err(Halt::waiting("CredentialsUnreadable", why));
    match Api::<Secret>::namespaced(manager.client.clone(), namespace).get(name).await {
        Err(kube::Error::Api(status)) if status.code == 404 => unreadable(format!("Secret {name} not found")),
        Err(kube::Error::Api(status)) if status.code == 403 => {
            unreadable(format!("no Role lets the ServiceAccount {}:{NAME} get Secret {name}", manager.namespace))
        }
        outcome => outcome.during("read the credentials"),
    }
}

/// Whether the status is about to name an identity that its author chose, and that has not been checked.
pub fn makes_a_claim(vc: &VirtualCluster, findings: &Findings) -> bool {
    let status = vc.status.clone().unwrap_or_default();
    vc.spec.imported.is_some()
        && findings
            .pin
            .as_ref()
            .is_some_and(|pin| !vc.has_run() || !status.kubelet_client_certificate_hashes.contains(pin))
}

/// Refuses another tenant's pin or control plane. The message does not say whose.
pub async fn check_claim(manager: &Manager, vc: &VirtualCluster, findings: &Findings) -> Result<(), Halt> {
    let all = Api::<VirtualCluster>::all(manager.client.clone()).list(&ListParams::default()).await;
    let others = all.during("list VirtualClusters")?.into_iter().filter(|other| other.uid() != vc.uid());
    for status in others.filter_map(|other| other.status) {
        if findings.pin.as_ref().is_some_and(|pin| status.kubelet_client_certificate_hashes.contains(pin)) {
            return Err(Halt::refused("PinInUse", "another tenant already uses this kubelet client certificate"));
        }
        if status.kube_system_uid.is_some() && status.kube_system_uid == findings.kube_system_uid {
            return Err(Halt::refused("AlreadyATenant", "this control plane is another tenant's already"));
        }
    }
    Ok(())
}
