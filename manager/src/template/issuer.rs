//! The issuer of a tenant's ServiceAccount tokens, as its apiserver's template names it.

use super::Templates;
use super::shape::Container;
use crate::component::Component;
use crate::secrets::{Secrets, issuers};
use crate::tenant::Tenant;

const ISSUER: &str = "service-account-issuer";

impl Templates {
    /// That of the template, if it differs from tenant to tenant.
    pub fn own_issuer(&self, tenant: &Tenant) -> Option<String> {
        let written = self.fixed_issuer()?;
        Some(with_names(&written, tenant)).filter(|filled| *filled != written)
    }

    /// That of the template, as it is written there.
    pub fn fixed_issuer(&self) -> Option<String> {
        self.program(Component::ApiServer)?.flag_values(ISSUER).first().map(|&name| name.into())
    }
}

fn with_names(argument: &str, tenant: &Tenant) -> String {
    argument
        .replace("$(VC_NAMESPACE)", &tenant.owner.vc_namespace)
        .replace("$(VC_NAME)", &tenant.owner.vc_name)
        .replace("$(VC_ISSUER_HOST)", &tenant.issuer_host())
}

/// The apiserver signs as the first issuer that it is given, and accepts them all.
pub fn set(api_server: &mut Container, tenant: &Tenant, secrets: &Secrets) {
    api_server.default_flag(ISSUER, &tenant.shared_issuer());
    for word in api_server.command.iter_mut().chain(&mut api_server.args) {
        *word = with_names(word, tenant);
    }
    let given: Vec<String> = api_server.flag_values(ISSUER).into_iter().map(String::from).collect();
    let earlier: Vec<&str> = issuers(secrets).filter(|name| !given.iter().any(|it| it == name)).collect();
    if !earlier.is_empty() {
        api_server.args.extend(earlier.iter().map(|name| format!("--{ISSUER}={name}")));
        // A token's audience is its issuer, unless it was asked for with another.
        let audiences = api_server.flag_values(ISSUER).join(",");
        api_server.default_flag("api-audiences", &audiences);
    }
}
