//! The Secrets of a control plane, and what they mean for who can sign in.

use k8s_openapi::api::core::v1::Secret;
use time::OffsetDateTime;
use vc_tenancy::control_plane::TOKEN_KEY;
use vc_tenancy::{TokenIssuer, VirtualCluster};

use super::pull_secrets;
use crate::halt::{Cause, Halt};
use crate::manager::Manager;
use crate::pki::{self, issuers, rotation};
use crate::root::Root;
use crate::secrets::{AUTHENTICATION, CERTIFICATE, SERVING, Secrets, text};
use crate::status::Findings;
use crate::template::{Addresses, Templates};
use crate::tenant::Tenant;

pub async fn ensure(
    (manager, vc, tenant, root): (&Manager, &VirtualCluster, &Tenant, &Root),
    templates: &Templates,
    addresses: Addresses,
    findings: &mut Findings,
) -> Result<Secrets, Halt> {
    let (mut secrets, now) = (root.list::<Secret>().await?, OffsetDateTime::now_utc());
    pull_secrets::ensure(manager, root, templates, &secrets).await?;
    let names = issuers::names(tenant, templates, &secrets);
    let mut tenant = tenant.clone();
    if let Some(refusal) = drop_unusable_providers(vc, &mut tenant, templates, &names) {
        findings.refusal.get_or_insert(refusal);
    }

    let recipes = pki::recipes(&tenant, templates, addresses, &manager.vn_agent_authority.certificate);
    secrets.retain(|name, _| recipes.iter().any(|(known, _)| known == name));
    if tenant.has_run {
        pki::require_signing_keys(&secrets)?;
    }
    let mut changed = vc.rotation().map_or(Ok(Vec::new()), |it| rotation::apply(it.stage, &mut secrets, now))?;
    changed.extend(pki::refresh(&recipes, &mut secrets, now)?);
    if issuers::record(&names, &mut secrets) && !changed.contains(&TOKEN_KEY) {
        changed.push(TOKEN_KEY);
    }
    for secret in changed.into_iter().filter_map(|name| secrets.get(name)) {
        root.store(secret).await?;
    }

    let mut issuer = TokenIssuer::default();
    issuer.url = names.into_iter().next().unwrap_or_default();
    issuer.public_keys = secrets.get(TOKEN_KEY).and_then(|it| text(it, CERTIFICATE)).unwrap_or_default().into();
    (findings.issuer, findings.oidc) = (Some(issuer), Some(tenant.oidc));
    Ok(secrets)
}

fn drop_unusable_providers(
    vc: &VirtualCluster,
    tenant: &mut Tenant,
    templates: &Templates,
    token_issuers: &[String],
) -> Option<Cause> {
    if !templates.mounted_secrets().contains(AUTHENTICATION) {
        tenant.oidc.clear();
        let message = format!(
            "spec.oidc is set, and the tenant's ClusterVersion does not mount the Secret {AUTHENTICATION}; `kubectl vc \
             upgrade` moves it to one that does"
        );
        return (!vc.spec.oidc.is_empty()).then(|| Cause::new("UpgradeNeeded", message));
    }
    let taken: Vec<_> = tenant.oidc.extract_if(.., |provider| token_issuers.contains(&provider.issuer_url)).collect();
    let url = &taken.first()?.issuer_url;
    Some(Cause::new("InvalidSpec", format!("spec.oidc has {url}, which issues the tenant's ServiceAccount tokens")))
}

/// The Go original's templates have etcd and the apiserver trust one certificate of the CA, with no room for a second.
pub fn check_rotation(templates: &Templates) -> Result<(), Cause> {
    let mounted = templates.mounted_secrets();
    let is_able = mounted.contains(SERVING)
        && !["apiserver-ca", "etcd-ca", "front-proxy-ca"].iter().any(|it| mounted.contains(it));
    let message = format!(
        "spec.rotation takes a ClusterVersion that mounts {SERVING}, and none of the Go original's certificates"
    );
    is_able.then_some(()).ok_or_else(|| Cause::new("UpgradeNeeded", message))
}
