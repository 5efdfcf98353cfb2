//! The names under which a tenant's key has signed tokens. All of them stay accepted, so no token is voided when an
//! upgrade or a restore changes the name.

use kube::ResourceExt;
use vc_tenancy::control_plane::TOKEN_KEY;
use vc_tenancy::keys;

use crate::oidc::is_plain_https;
use crate::secrets::{Secrets, issuers};
use crate::template::Templates;
use crate::tenant::Tenant;

const MAX_EARLIER: usize = 8;
const MAX_NAME: usize = 512;

/// The present one first.
pub fn names(tenant: &Tenant, templates: &Templates, secrets: &Secrets) -> Vec<String> {
    let (present, shared) = (templates.own_issuer(tenant), tenant.shared_issuer());
    // Snapshots from before tenants had names of their own name no issuer, and programs ask for that audience.
    let shared_too = present.is_some().then(|| shared.clone());
    let mut names = vec![present.or_else(|| templates.fixed_issuer()).unwrap_or(shared)];
    // A restore adds to them, from a file that anyone may have written.
    let earlier = issuers(secrets).filter(|name| is_safe(name)).map(String::from);
    for name in earlier.take(MAX_EARLIER).chain(shared_too) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn is_safe(name: &str) -> bool {
    name.len() <= MAX_NAME && (is_plain_https(name) || vc_tenancy::names::is_dns_subdomain(name))
}

/// Says whether the Secret has changed.
pub fn record(names: &[String], secrets: &mut Secrets) -> bool {
    let Some(secret) = secrets.get_mut(TOKEN_KEY) else { return false };
    let names = names.iter().map(String::as_str).filter(|name| is_safe(name)).collect::<Vec<_>>().join(" ");
    secret.annotations_mut().insert(keys::ISSUERS.into(), names.clone()) != Some(names)
}
