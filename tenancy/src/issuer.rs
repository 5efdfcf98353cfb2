//! Who issues the tokens that a tenant accepts: OIDC providers for its users, and itself for its ServiceAccounts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OidcIssuer {
    /// The provider's https URL, as its tokens have it in `iss`.
    #[serde(rename = "issuerURL")]
    #[schemars(length(max = 512))]
    pub issuer_url: String,
    /// The audience that tokens must have.
    #[serde(rename = "clientID")]
    #[schemars(length(max = 256))]
    pub client_id: String,
    /// The CA of the provider's certificate, in PEM. The default is the public ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16384))]
    pub certificate_authority: Option<String>,
    /// The claim that names the user. The default is `sub`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username_claim: Option<String>,
    /// What goes before that. The default is the URL and `#`, or nothing for the claim `email`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username_prefix: Option<String>,
    /// The claim that lists the user's groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups_claim: Option<String>,
    /// What goes before each of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups_prefix: Option<String>,
    /// Claims that must have these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub required_claims: BTreeMap<String, String>,
    /// The scopes that `kubectl vc kubeconfig --oidc` has clients ask for, besides `openid`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub extra_scopes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenIssuer {
    /// What new ServiceAccount tokens have in `iss`.
    pub url: String,
    /// The keys that verify them, in PEM.
    pub public_keys: String,
}

/// The tenant's Service, in its `kube-system`, by whose name its pods find an issuer that is not published.
/// Like a published one's, that name outlasts the VirtualCluster, so a revived tenant has it again.
pub fn issuer_service(vc_namespace: &str, vc_name: &str) -> String {
    format!("issuer-{}", names::short_hash(&format!("{vc_namespace}/{vc_name}"), 16))
}

pub fn issuer_host(vc_namespace: &str, vc_name: &str, domain: &str) -> String {
    format!("{}.kube-system.svc.{domain}", issuer_service(vc_namespace, vc_name))
}
