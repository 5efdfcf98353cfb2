//! A kubeconfig whose user signs in with the tenant's OIDC provider, through the plugin kubelogin.

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::Kubeconfig;
use serde_json::json;
use vc_tenancy::{OidcIssuer, VirtualCluster};

/// Puts that in the admin's place. `url` chooses among several providers.
pub fn sign_in(kubeconfig: &mut Kubeconfig, vc: &VirtualCluster, url: Option<&str>) -> anyhow::Result<()> {
    let providers = vc.status.as_ref().map(|status| &status.oidc[..]).unwrap_or_default();
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "kubectl",
        "args": arguments(choose(providers, url)?),
        "interactiveMode": "IfAvailable",
    });
    for named in &mut kubeconfig.auth_infos {
        named.auth_info = serde_json::from_value(json!({"exec": exec}))?;
    }
    Ok(())
}

fn choose<'a>(providers: &'a [OidcIssuer], url: Option<&str>) -> anyhow::Result<&'a OidcIssuer> {
    let urls = providers.iter().map(|it| it.issuer_url.as_str()).collect::<Vec<_>>().join(", ");
    match (providers, url) {
        ([], _) => bail!(
            "the tenant has no OIDC provider: set spec.oidc or the chart's oidc, and upgrade a tenant that is older than those"
        ),
        ([only], None) => Ok(only),
        (_, None) => bail!("the tenant has several providers, so name one with --oidc=URL: {urls}"),
        (_, Some(url)) => providers
            .iter()
            .find(|it| it.issuer_url == url)
            .with_context(|| format!("the tenant's providers are {urls}")),
    }
}

fn arguments(provider: &OidcIssuer) -> Vec<String> {
    let mut arguments = vec!["oidc-login".into(), "get-token".into()];
    arguments.extend([
        format!("--oidc-issuer-url={}", provider.issuer_url),
        format!("--oidc-client-id={}", provider.client_id),
    ]);
    arguments.extend(provider.extra_scopes.iter().map(|scope| format!("--oidc-extra-scope={scope}")));
    let authority = provider.certificate_authority.as_ref().map(|pem| STANDARD.encode(pem));
    arguments.extend(authority.map(|data| format!("--certificate-authority-data={data}")));
    arguments
}
