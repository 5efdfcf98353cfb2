//! Signs vn-agent's serving certificates, each for the addresses of one node.

use std::net::IpAddr;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestCondition, CertificateSigningRequestSpec,
};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::PostParams;
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use rcgen::CertificateSigningRequestParams;
use time::{Duration, OffsetDateTime};
use vc_tenancy::{VN_AGENT_SIGNER, names};

use crate::controller::{log_watch_failure, retry};
use crate::halt::{Cause, During, Halt};
use crate::manager::Manager;
use crate::pki::{Authority, Subject, Usage};

/// The Secret, in the manager's namespace, that keeps the CA.
const SECRET: &str = "vn-agent-signer";
/// The super apiserver takes this from the requester's token, so a requester can't choose it.
const NODE_NAME: &str = "authentication.kubernetes.io/node-name";
/// Also the life of a certificate whose request names none.
const MAX_LIFE: Duration = Duration::days(365);
const WORKERS: u16 = 8;

/// Reads the CA, or makes it on the first start.
pub async fn load_authority(client: &Client, namespace: &str) -> Result<Authority, Halt> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    loop {
        if let Some(secret) = secrets.get_opt(SECRET).await.during("read vn-agent's CA")? {
            return Authority::from_secret(&secret);
        }
        let secret = Authority::generate(SECRET, "vn-agent-ca", OffsetDateTime::now_utc())?;
        match secrets.create(&PostParams::default(), &secret).await.during("store vn-agent's CA") {
            Ok(_) | Err(Halt::Overtaken) => {}
            Err(halt) => return Err(halt),
        }
    }
}

pub async fn run(manager: Arc<Manager>) {
    let ours = watcher::Config::default().fields(&format!("spec.signerName={VN_AGENT_SIGNER}"));
    Controller::new(Api::all(manager.client.clone()), ours)
        .with_config(controller::Config::default().concurrency(WORKERS))
        .run(answer, retry, manager)
        .for_each(log_watch_failure)
        .await;
}

async fn answer(request: Arc<CertificateSigningRequest>, manager: Arc<Manager>) -> Result<Action, Halt> {
    let (name, mut request) = (request.name_any(), Arc::unwrap_or_clone(request));
    let status = request.status.clone().unwrap_or_default();
    let has = |type_| status.conditions.iter().flatten().any(|condition| condition.type_ == type_);
    if status.certificate.is_some() || has("Denied") || has("Failed") {
        return Ok(Action::await_change());
    }

    let (api, params) = (Api::<CertificateSigningRequest>::all(manager.client.clone()), PostParams::default());
    // Checked even if someone else has approved it.
    match issue(&manager, &request.spec).await {
        Ok(certificate) => {
            if !has("Approved") {
                add_condition(&mut request, "Approved", Cause::new("VnAgent", "requested by the node's vn-agent"));
                request = api.replace_subresource("approval", &name, &params, &request).await.during("approve")?;
            }
            request.status.get_or_insert_default().certificate = Some(ByteString(certificate.into_bytes()));
            api.replace_status(&name, &params, &request).await.during("store the certificate")?;
            tracing::info!("signed");
            manager.metrics.count_certificate(true);
        }
        Err(Halt::Refused(cause)) => {
            tracing::warn!(reason = cause.reason, detail = cause.message, "refused");
            let (subresource, type_) = if has("Approved") { ("status", "Failed") } else { ("approval", "Denied") };
            add_condition(&mut request, type_, cause);
            api.replace_subresource(subresource, &name, &params, &request).await.during("refuse")?;
            manager.metrics.count_certificate(false);
        }
        Err(halt) => return Err(halt),
    }
    Ok(Action::await_change())
}

fn add_condition(request: &mut CertificateSigningRequest, type_: &str, cause: Cause) {
    let conditions = request.status.get_or_insert_default().conditions.get_or_insert_default();
    conditions.push(CertificateSigningRequestCondition {
        type_: type_.into(),
        status: "True".into(),
        reason: Some(cause.reason.into()),
        message: Some(cause.message),
        ..CertificateSigningRequestCondition::default()
    });
}

async fn issue(manager: &Manager, spec: &CertificateSigningRequestSpec) -> Result<String, Halt> {
    let name = requesting_node(spec, &manager.namespace)?;
    let node = Api::<Node>::all(manager.client.clone()).get_opt(name).await.during("read the node")?;
    let node = node.ok_or_else(|| Halt::refused("UnknownNode", format!("node {name} not found")))?;
    sign(&manager.vn_agent_authority, spec, &node, OffsetDateTime::now_utc())
}

fn requesting_node<'a>(spec: &'a CertificateSigningRequestSpec, namespace: &str) -> Result<&'a str, Halt> {
    let agent = format!("system:serviceaccount:{namespace}:vn-agent");
    if spec.username.as_ref() != Some(&agent) {
        return Err(Halt::refused("NotVnAgent", format!("only {agent} may ask this signer")));
    }
    match spec.extra.as_ref().and_then(|extra| extra.get(NODE_NAME)).map(Vec::as_slice) {
        Some([node]) if names::is_dns_subdomain(node) => Ok(node),
        _ => Err(Halt::refused("UnknownNode", "the requester's token is not that of a pod on a node")),
    }
}

/// Of all that the request says, only the key and the duration are used.
fn sign(
    authority: &Authority,
    spec: &CertificateSigningRequestSpec,
    node: &Node,
    now: OffsetDateTime,
) -> Result<String, Halt> {
    let request = CertificateSigningRequestParams::from_pem(&String::from_utf8_lossy(&spec.request.0))
        .map_err(|error| Halt::refused("InvalidRequest", format!("can't read the request: {error}")))?;
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let addresses = addresses.map(|address| address.address.clone());
    let hosts: Vec<_> = addresses.filter(|it| it.parse::<IpAddr>().is_ok() || names::is_dns_subdomain(it)).collect();
    if hosts.is_empty() {
        return Err(Halt::refused("UnknownNode", format!("node {} has no address", node.name_any())));
    }
    let subject = Subject { common_name: "vn-agent".into(), group: None, hosts, usage: Usage::Server };
    let life = spec.expiration_seconds.map_or(MAX_LIFE, |seconds| Duration::seconds(seconds.into()).min(MAX_LIFE));
    authority.sign(&subject, &request.public_key, now, life)
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{Inspected, object, refusal};

    const AGENT: &str = "system:serviceaccount:vc-system:vn-agent";

    fn signed(request: &str, expiration_seconds: Option<i32>) -> Result<Inspected, Halt> {
        let now = OffsetDateTime::UNIX_EPOCH + Duration::days(1);
        let authority = Authority::from_secret(&Authority::generate(SECRET, "ca", now)?)?;
        let node = object(json!({"metadata": {}, "status": {"addresses": [
            {"type": "InternalIP", "address": "10.0.0.1"},
            {"type": "Hostname", "address": "node-1"},
            {"type": "InternalDNS", "address": "*.example"},
        ]}}));
        let request = ByteString(request.into());
        let spec = CertificateSigningRequestSpec { request, expiration_seconds, ..Default::default() };
        sign(&authority, &spec, &node, now).map(|pem| Inspected::new(&pem, now))
    }

    fn greedy_request() -> String {
        let mut params = CertificateParams::new(["10.0.0.2".to_owned(), "kubernetes".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap()
    }

    #[test]
    fn a_certificate_names_the_node_whatever_was_asked() {
        let certificate = signed(&greedy_request(), Some(600)).unwrap();
        assert_eq!(certificate.hosts, ["10.0.0.1", "node-1"]);
        assert_eq!((certificate.is_ca, certificate.is_client), (false, false));
        assert_eq!(certificate.life_left, Duration::minutes(10));
        assert_eq!(signed(&greedy_request(), Some(i32::MAX)).unwrap().life_left, MAX_LIFE);
        assert_eq!(refusal(signed("rubbish", None)).reason, "InvalidRequest");
    }

    #[test]
    fn only_an_agent_on_a_node_may_ask() {
        let ask = |user, nodes: &[&str]| {
            let spec = object(json!({"username": user, "extra": {NODE_NAME: nodes}}));
            requesting_node(&spec, "vc-system").map(String::from)
        };
        assert_eq!(ask(AGENT, &["node-1"]), Ok("node-1".into()));
        assert_eq!(refusal(ask("system:serviceaccount:other:vn-agent", &["node-1"])).reason, "NotVnAgent");
        for nodes in [&[][..], &["a", "b"], &["../secrets"]] {
            assert_eq!(refusal(ask(AGENT, nodes)).reason, "UnknownNode");
        }
    }
}
