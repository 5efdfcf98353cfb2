//! Short-lived credentials for a named user. The tenant's own CSR API signs them, so its CA's key stays where it is.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::config::{AuthInfo, Kubeconfig};
use kube::{Api, Client, ResourceExt};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;
use vc_tenancy::names;

use crate::api::{Explain, applying};
use crate::super_cluster::Target;

/// The least that the CSR API takes.
const MIN_LIFE: Duration = Duration::from_secs(600);
/// The most that a controller-manager signs for by default.
const MAX_LIFE: Duration = Duration::from_secs(365 * 86_400);
const SIGNING_DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct UserOptions {
    /// Issue a certificate for this user of the tenant, in place of the admin's
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub user: Option<String>,
    /// The user's group
    #[arg(long, requires = "user")]
    group: Option<String>,
    /// How long the user's certificate lasts, from 10m to 365d
    #[arg(long, requires = "user", default_value = "24h", value_parser = life)]
    expires: Duration,
    /// Bind the user to this ClusterRole of the tenant, such as view, edit or cluster-admin
    #[arg(long, requires = "user", value_name = "ROLE")]
    cluster_role: Option<String>,
}

fn life(text: &str) -> anyhow::Result<Duration> {
    let life = humantime::parse_duration(text)?;
    ensure!((MIN_LIFE..=MAX_LIFE).contains(&life), "it must be from 10m to 365d");
    Ok(life)
}

impl UserOptions {
    /// Puts `user` in the admin's place.
    pub async fn issue(&self, user: &str, tenant: Client, kubeconfig: &mut Kubeconfig) -> anyhow::Result<()> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = self.certify(user, &key, tenant.clone()).await?;
        if let Some(role) = &self.cluster_role {
            bind(tenant, user, role).await?;
        }
        for named in &mut kubeconfig.auth_infos {
            named.auth_info = Some(AuthInfo {
                client_certificate_data: Some(STANDARD.encode(&certificate)),
                client_key_data: Some(STANDARD.encode(key.serialize_pem()).into()),
                ..AuthInfo::default()
            });
        }
        Ok(())
    }

    /// Kubernetes can't withdraw a certificate, only the rights of its user.
    pub async fn how_to_revoke(&self, user: &str, tenant: Client, target: &Target) -> anyhow::Result<String> {
        let bindings = Api::<ClusterRoleBinding>::all(tenant).list(&ListParams::default()).await;
        // Those of earlier runs too. The names are hashes of ours, and so safe in a command.
        let ours: Vec<String> = (bindings.explain("can't list the tenant's bindings")?.iter())
            .map(|binding| (binding.name_any(), binding_name(user, &binding.role_ref.name)))
            .filter_map(|(name, expected)| (name == expected).then_some(name))
            .collect();
        let group = self.group.as_ref().map(|group| format!(" and the Group {group:?}")).unwrap_or_default();
        let mut text = format!(
            "The certificate lasts {} and can't be withdrawn. To revoke the access, take the User {user:?}{group} out \
             of the tenant's RoleBindings and ClusterRoleBindings.",
            humantime::format_duration(self.expires)
        );
        if !ours.is_empty() {
            let (tenant, names) = (target.reference(), ours.join(" "));
            text += &format!(
                " For those that kubectl vc made:\n  kubectl vc exec {tenant} -- kubectl delete clusterrolebinding {names}"
            );
        }
        Ok(text)
    }

    async fn certify(&self, user: &str, key: &KeyPair, tenant: Client) -> anyhow::Result<Vec<u8>> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, user);
        if let Some(group) = &self.group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        let spec = json!({
            "request": STANDARD.encode(params.serialize_request(key)?.pem()?),
            "signerName": "kubernetes.io/kube-apiserver-client",
            "usages": ["digital signature", "client auth"],
            "expirationSeconds": self.expires.as_secs(),
        });
        let request = serde_json::from_value(json!({"metadata": {"generateName": "kubectl-vc-"}, "spec": spec}))?;
        let api = Api::<CertificateSigningRequest>::all(tenant);
        let name =
            api.create(&PostParams::default(), &request).await.explain("can't ask for a certificate")?.name_any();
        let approval =
            json!({"status": {"conditions": [{"type": "Approved", "status": "True", "reason": "KubectlVc"}]}});
        let approved = api.patch_approval(&name, &PatchParams::default(), &Patch::Merge(approval)).await;
        approved.explain("can't approve the certificate request")?;

        let signed = async {
            loop {
                let status =
                    api.get(&name).await.explain("can't read the certificate request")?.status.unwrap_or_default();
                if let Some(certificate) = status.certificate {
                    return Ok(certificate.0);
                }
                if let Some(failure) = status.conditions.into_iter().flatten().find(|it| it.type_ == "Failed") {
                    bail!("the tenant refuses to sign: {}", failure.message.unwrap_or_default());
                }
                tokio::time::sleep(POLL).await;
            }
        };
        let signed = tokio::time::timeout(SIGNING_DEADLINE, signed).await;
        signed.ok().context("no certificate came; the tenant's controller-manager needs --cluster-signing-key-file")?
    }
}

fn binding_name(user: &str, role: &str) -> String {
    format!("kubectl-vc-{}", names::short_hash(&json!([user, role]).to_string(), 16))
}

async fn bind(tenant: Client, user: &str, role: &str) -> anyhow::Result<()> {
    let name = binding_name(user, role);
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}],
    });
    let bound = Api::<ClusterRoleBinding>::all(tenant).patch(&name, &applying(), &Patch::Apply(binding)).await;
    bound.map(drop).explain(format_args!("can't bind {user} to {role}"))
}
