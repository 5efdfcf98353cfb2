//! Every Secret that a template can mount.

use std::net::SocketAddr;

use serde::Serialize;
use vc_tenancy::ADMIN_KUBECONFIG;
use vc_tenancy::control_plane::{API_PORT, ETCD_CLIENT, TOKEN_KEY, USERS_CA};

use super::authority::{Subject, Usage};
use crate::component::Component;
use crate::oidc;
use crate::secrets::{AUTHENTICATION, KUBELET_CLIENT, SERVING, VN_AGENT_CA};
use crate::template::{Addresses, Templates};
use crate::tenant::Tenant;

const ETCD: &str = "etcd-signer";
const FRONT_PROXY: &str = "front-proxy-signer";

#[derive(Debug, Serialize)]
pub enum Recipe {
    /// A CA with this common name.
    Authority(&'static str),
    /// The key pair for ServiceAccount tokens.
    TokenKey,
    /// Someone else's CA certificate.
    Trust(String),
    /// Settings, under the Secret's name.
    File(String),
    Certificate(Leaf),
    Kubeconfig {
        user: Leaf,
        cluster: String,
        server: String,
    },
}

#[derive(Debug, Serialize)]
pub struct Leaf {
    /// The Secret of the CA.
    pub issuer: &'static str,
    pub subject: Subject,
    pub days: i64,
}

impl Recipe {
    pub fn leaf(&self) -> Option<&Leaf> {
        match self {
            Self::Certificate(leaf) | Self::Kubeconfig { user: leaf, .. } => Some(leaf),
            Self::Authority(_) | Self::TokenKey | Self::Trust(_) | Self::File(_) => None,
        }
    }

    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Authority(_) | Self::TokenKey)
    }
}

/// The Secrets that this tenant needs, issuers first.
pub fn recipes(
    tenant: &Tenant,
    templates: &Templates,
    addresses: Addresses,
    vn_agent_ca: &str,
) -> Vec<(&'static str, Recipe)> {
    let (api_hosts, etcd_hosts) = (api_hosts(tenant, templates, addresses), etcd_hosts(tenant, templates, addresses));
    let leaf = |issuer, common_name: &str, group, usage, hosts: &[String]| Leaf {
        issuer,
        subject: Subject { common_name: common_name.into(), group, hosts: hosts.to_vec(), usage },
        days: tenant.certificate_days,
    };
    let server = |issuer, name, usage, hosts| Recipe::Certificate(leaf(issuer, name, None, usage, hosts));
    let client = |issuer, name| Recipe::Certificate(leaf(issuer, name, None, Usage::Client, &[]));
    let kubeconfig = |name, group| Recipe::Kubeconfig {
        user: leaf(USERS_CA, name, group, Usage::Client, &[]),
        cluster: tenant.owner.vc_name.clone(),
        server: format!("https://{}", SocketAddr::new(addresses.api_server, API_PORT)),
    };

    let mut table = vec![
        (USERS_CA, Recipe::Authority("kubernetes")),
        (ETCD, Recipe::Authority("etcd-ca")),
        (FRONT_PROXY, Recipe::Authority("front-proxy-ca")),
        (TOKEN_KEY, Recipe::TokenKey),
        (VN_AGENT_CA, Recipe::Trust(vn_agent_ca.into())),
        (AUTHENTICATION, Recipe::File(oidc::configuration(&tenant.oidc))),
        (SERVING, server(USERS_CA, "kube-apiserver", Usage::Server, &api_hosts)),
        (KUBELET_CLIENT, client(USERS_CA, &tenant.key)),
        ("etcd-server", server(ETCD, "kube-etcd", Usage::Both, &etcd_hosts)),
        (ETCD_CLIENT, client(ETCD, "kube-apiserver-etcd-client")),
        ("front-proxy-client", client(FRONT_PROXY, "front-proxy-client")),
        ("controller-manager-kubeconfig", kubeconfig("system:kube-controller-manager", None)),
        ("scheduler-kubeconfig", kubeconfig("system:kube-scheduler", None)),
        (ADMIN_KUBECONFIG, kubeconfig("admin", Some("system:masters"))),
        // For the original's templates, which trust root-ca alone. Despite their names, these are no CAs.
        ("apiserver-ca", server(USERS_CA, &tenant.key, Usage::Both, &api_hosts)),
        ("etcd-ca", server(USERS_CA, "kube-etcd", Usage::Both, &etcd_hosts)),
        ("front-proxy-ca", client(USERS_CA, "front-proxy-client")),
    ];

    let mut needed = templates.mounted_secrets();
    needed.extend([ADMIN_KUBECONFIG, VN_AGENT_CA, KUBELET_CLIENT, TOKEN_KEY]);
    let leaves = table.iter().filter(|(name, _)| needed.contains(name)).filter_map(|(_, recipe)| recipe.leaf());
    let issuers: Vec<_> = leaves.map(|leaf| leaf.issuer).collect();
    table.retain(|(name, _)| needed.contains(name) || issuers.contains(name));
    table
}

fn api_hosts(tenant: &Tenant, templates: &Templates, addresses: Addresses) -> Vec<String> {
    let service = format!("{}.{}", templates.service_name(Component::ApiServer), tenant.key);
    let mut hosts: Vec<String> =
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "localhost", "127.0.0.1"].map(Into::into).into();
    hosts.extend([
        format!("kubernetes.default.svc.{}", tenant.domain),
        format!("{service}.svc"),
        service,
        tenant.owner.vc_name.clone(),
        addresses.api_server.to_string(),
    ]);
    hosts.extend(templates.own_issuer(tenant).map(|_| tenant.issuer_host()));
    hosts.extend(tenant.extra_names.clone());
    hosts.extend(tenant.gateway.iter().map(|gateway| gateway.name.clone()));
    hosts
}

fn etcd_hosts(tenant: &Tenant, templates: &Templates, addresses: Addresses) -> Vec<String> {
    let names = templates.etcd_members().into_iter().chain([templates.service_name(Component::Etcd).into()]);
    let names = names.flat_map(|name| [format!("{name}.{}", tenant.key), name]);
    names.chain(["127.0.0.1".into()]).chain(addresses.etcd.map(|address| address.to_string())).collect()
}
