//! Reads the Secret of an import. Its author is not trusted, so the kubeconfig is rebuilt from the few fields that
//! can neither run a program nor read a file.

use std::net::IpAddr;

use anyhow::{Context, bail, ensure};
use http::Uri;
use k8s_openapi::api::core::v1::Secret;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde_json::{Map, Value};
use vc_tenancy::Pin;

use crate::{pki, secrets};

const CLUSTER_FIELDS: [&str; 3] = ["server", "certificate-authority-data", "tls-server-name"];
const USER_FIELDS: [&str; 3] = ["client-certificate-data", "client-key-data", "token"];
/// These change nothing about who is trusted or what is run.
const IGNORED_FIELDS: [&str; 2] = ["extensions", "disable-compression"];

#[derive(Debug)]
pub struct Credentials {
    pub kubeconfig: String,
    pub pin: Pin,
}

impl Credentials {
    pub fn read(secret: &Secret, cluster_name: &str) -> Result<Self, String> {
        let file =
            |name| secrets::text(secret, name).with_context(|| format!("the key {name} is missing, or is not text"));
        let read = || {
            let kubeconfig = rebuild(file("kubeconfig")?, cluster_name)?;
            anyhow::Ok(Self { kubeconfig, pin: prove(file("tls.crt")?, file("tls.key")?)? })
        };
        read().map_err(|error| error.to_string())
    }
}

/// Every node sees a tenant's certificate, so only its key shows whose it is.
fn prove(certificate: &str, key: &str) -> anyhow::Result<Pin> {
    let certificate =
        CertificateDer::from_pem_slice(certificate.as_bytes()).context("tls.crt is no PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).context("tls.key is no PEM private key")?;
    let pin = Pin::of_certificate(&certificate);
    let key = any_supported_type(&key).context("tls.key is of an unsupported kind")?;
    CertifiedKey::new(vec![certificate], key).keys_match().context("tls.key is not the key of tls.crt")?;
    Ok(pin)
}

fn rebuild(yaml: &str, cluster_name: &str) -> anyhow::Result<String> {
    // The parser's message would quote the credentials into the status.
    let config: Value = serde_saphyr::from_str(yaml).context("the kubeconfig is not valid YAML")?;
    let context = entry(&config, "context", &config["current-context"])?;
    let cluster = keep(entry(&config, "cluster", &context["cluster"])?, &CLUSTER_FIELDS)?;
    let user = keep(entry(&config, "user", &context["user"])?, &USER_FIELDS)?;
    ensure!(cluster.contains_key("certificate-authority-data"), "the kubeconfig has no certificate-authority-data");
    ensure!(!user.is_empty(), "the kubeconfig has neither a client certificate nor a token");
    check_server(cluster.get("server").and_then(Value::as_str).unwrap_or_default())?;
    Ok(pki::kubeconfig(cluster_name, cluster.into(), "admin", user.into())?)
}

fn entry<'a>(config: &'a Value, kind: &str, name: &Value) -> anyhow::Result<&'a Value> {
    let found = config[format!("{kind}s")].as_array().into_iter().flatten().find(|entry| entry["name"] == *name);
    Ok(&found.with_context(|| format!("the kubeconfig has no current {kind}"))?[kind])
}

fn keep(entry: &Value, allowed: &[&str]) -> anyhow::Result<Map<String, Value>> {
    let mut kept = Map::new();
    for (field, value) in entry.as_object().into_iter().flatten() {
        match value {
            Value::Null | Value::Bool(false) => {}
            _ if value == "" || IGNORED_FIELDS.contains(&field.as_str()) => {}
            Value::String(_) if allowed.contains(&field.as_str()) => drop(kept.insert(field.clone(), value.clone())),
            _ => bail!(
                "the kubeconfig uses {field:?}, and only inline credentials and verified TLS are accepted; \
                 `kubectl config view --minify --flatten` puts files inline"
            ),
        }
    }
    Ok(kept)
}

fn check_server(server: &str) -> anyhow::Result<()> {
    let uri = server.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("https"));
    let host = uri.as_ref().and_then(Uri::host).context("the kubeconfig's server is no https URL")?;
    let is_local = match host.trim_matches(['[', ']']).parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local() || address.is_unspecified(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.is_unicast_link_local() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').eq_ignore_ascii_case("localhost"),
    };
    ensure!(
        !is_local,
        "the kubeconfig's server is {host}; it has to be an address that the super cluster's pods reach"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures;

    fn config(part: &str, field: &str, value: Value) -> String {
        let cluster = json!({"server": "https://api.example", "certificate-authority-data": "Y2E="});
        let mut config = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "a", "user": "b"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "b", "user": {"token": "secret"}}, {"name": "other", "user": {"exec": {"command": "x"}}}],
        });
        config[format!("{part}s")][0][part][field] = value;
        config.to_string()
    }

    #[test]
    fn only_the_current_context_is_kept() {
        let rebuilt = rebuild(&config("cluster", "insecure-skip-tls-verify", json!(false)), "red").unwrap();
        assert!(rebuilt.contains("token: secret") && rebuilt.contains("api.example"), "{rebuilt}");
        assert!(!rebuilt.contains("exec") && !rebuilt.contains("insecure"), "{rebuilt}");
    }

    #[test]
    fn programs_files_and_unverified_servers_are_refused() {
        for (part, field, value, expected) in [
            ("user", "exec", json!({"command": "sh"}), "uses \"exec\""),
            ("user", "auth-provider", json!({"name": "oidc"}), "uses \"auth-provider\""),
            ("user", "tokenFile", json!("/token"), "uses \"tokenFile\""),
            ("user", "client-key", json!("/key"), "uses \"client-key\""),
            ("user", "token", json!(""), "neither a client certificate nor a token"),
            ("cluster", "certificate-authority", json!("/ca"), "uses \"certificate-authority\""),
            ("cluster", "certificate-authority-data", Value::Null, "no certificate-authority-data"),
            ("cluster", "insecure-skip-tls-verify", json!(true), "uses \"insecure-skip-tls-verify\""),
            ("cluster", "proxy-url", json!("http://proxy.example"), "uses \"proxy-url\""),
            ("cluster", "server", json!("http://api.example"), "no https URL"),
            ("cluster", "server", json!("https://[::ffff:127.0.0.1]:6443"), "pods reach"),
            ("cluster", "server", json!("https://LocalHost.:6443"), "pods reach"),
            ("context", "user", json!("absent"), "no current user"),
        ] {
            let error = rebuild(&config(part, field, value), "red").unwrap_err().to_string();
            assert!(error.contains(expected), "{field}: {error}");
        }
    }

    #[test]
    fn a_certificate_counts_only_with_its_key() {
        let [ours, theirs] = [(); 2].map(|()| rcgen::generate_simple_self_signed([]).unwrap());
        let key = ours.signing_key.serialize_pem();
        assert_eq!(prove(&ours.cert.pem(), &key).unwrap(), Pin::of_certificate(ours.cert.der()));
        assert_eq!(prove(&theirs.cert.pem(), &key).unwrap_err().to_string(), "tls.key is not the key of tls.crt");
    }

    proptest! {
        #![proptest_config(fixtures::seeded())]

        #[test]
        fn no_other_field_gets_through(part in "user|cluster", field in "x[a-zA-Z-]{0,12}", value in ".{1,20}") {
            prop_assert!(rebuild(&config(&part, &field, value.into()), "red").is_err());
        }
    }
}
