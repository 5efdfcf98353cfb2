//! Checks OIDC providers, and writes them as an apiserver's structured authentication.
//!
//! An apiserver that is given a bad file goes on with the one before, and fails at its next start. So all that it
//! would refuse is refused here.

use http::Uri;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use vc_tenancy::OidcIssuer;

/// The apiserver takes 64, and a spec can add 16 to the chart's.
const MAX_ISSUERS: usize = 64;

/// The error goes after the name of the entry.
pub fn check(issuer: &OidcIssuer, earlier: &[OidcIssuer]) -> Result<(), String> {
    let url = &issuer.issuer_url;
    let is_named = |claim: &Option<String>| claim.as_deref() != Some("");
    let fault = if !is_plain_https(url) {
        format!("has the issuerURL {url:?}, which is no https URL without user, query and fragment")
    } else if earlier.iter().any(|other| other.issuer_url == *url) {
        format!("has the issuerURL {url:?}, which the chart's oidc or an earlier entry has too")
    } else if earlier.len() >= MAX_ISSUERS {
        format!("is beyond the {MAX_ISSUERS} that an apiserver takes")
    } else if issuer.client_id.is_empty() {
        "has no clientID".into()
    } else if !issuer.certificate_authority.as_deref().is_none_or(is_bundle) {
        "has a certificateAuthority that is no certificate in PEM".into()
    } else if !is_named(&issuer.username_claim)
        || !is_named(&issuer.groups_claim)
        || issuer.required_claims.contains_key("")
    {
        "has a claim without a name".into()
    } else {
        return Ok(());
    };
    Err(fault)
}

pub fn is_plain_https(url: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~:/[]".contains(&byte);
    let has_host = |uri: Uri| {
        let (host, authority) = (uri.host().unwrap_or_default(), uri.authority().map(|it| it.as_str()));
        !host.is_empty() && (authority == Some(host) || uri.port_u16().is_some_and(|port| port > 0))
    };
    url.starts_with("https://") && url.bytes().all(is_plain) && url.parse().is_ok_and(has_host)
}

fn is_bundle(pem: &str) -> bool {
    let mut roots = RootCertStore::empty();
    let mut certificates = CertificateDer::pem_slice_iter(clean(pem).as_bytes()).collect::<Vec<_>>().into_iter();
    certificates.all(|it| it.is_ok_and(|it| roots.add(it).is_ok())) && !roots.is_empty()
}

fn clean(pem: &str) -> &str {
    pem.trim_start_matches('\u{feff}').trim_start()
}

pub fn configuration(issuers: &[OidcIssuer]) -> String {
    let jwt: Vec<_> = issuers.iter().map(authenticator).collect();
    json!({"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthenticationConfiguration", "jwt": jwt})
        .to_string()
}

fn authenticator(issuer: &OidcIssuer) -> Value {
    let claim = issuer.username_claim.as_deref().unwrap_or("sub");
    let usual_prefix = if claim == "email" { String::new() } else { format!("{}#", issuer.issuer_url) };
    let mut mappings =
        json!({"username": {"claim": claim, "prefix": issuer.username_prefix.as_ref().unwrap_or(&usual_prefix)}});
    if let Some(claim) = &issuer.groups_claim {
        mappings["groups"] = json!({"claim": claim, "prefix": issuer.groups_prefix.as_deref().unwrap_or_default()});
    }
    let required = issuer.required_claims.iter().map(|(claim, value)| json!({"claim": claim, "requiredValue": value}));
    json!({
        "issuer": {
            "url": issuer.issuer_url,
            "audiences": [issuer.client_id],
            "certificateAuthority": clean(issuer.certificate_authority.as_deref().unwrap_or_default()),
        },
        "claimMappings": mappings,
        "claimValidationRules": required.collect::<Value>(),
        // Or whoever can name a group at the provider would be in system:masters.
        "userValidationRules": [{
            "expression": "!user.username.startsWith('system:') && user.groups.all(group, !group.startsWith('system:'))",
            "message": "a provider's users and groups can't start with system:",
        }],
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::{object, seeded};

    fn issuer(field: &str, value: Value) -> OidcIssuer {
        let mut issuer = json!({"issuerURL": "https://id.example:8443/realm", "clientID": "kubectl"});
        issuer[field] = value;
        object(issuer)
    }

    #[test]
    fn what_an_apiserver_would_refuse_is_refused() {
        for (field, value) in [
            ("issuerURL", json!("http://id.example")),
            ("issuerURL", json!("https://me@id.example")),
            ("issuerURL", json!("https://id.example?a")),
            ("issuerURL", json!("https://id.example:port")),
            ("issuerURL", json!("https:///realm")),
            ("clientID", json!("")),
            ("certificateAuthority", json!("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")),
            ("groupsClaim", json!("")),
        ] {
            assert!(check(&issuer(field, value.clone()), &[]).is_err(), "{field}: {value}");
        }
        let good = issuer("usernameClaim", json!("email"));
        assert_eq!(check(&good, &[]), Ok(()));
        assert!(check(&good, std::slice::from_ref(&good)).unwrap_err().contains("has too"));
    }

    #[test]
    fn only_an_email_address_goes_without_a_prefix() {
        let prefix =
            |claim| authenticator(&issuer("usernameClaim", claim))["claimMappings"]["username"]["prefix"].take();
        assert_eq!([json!(null), json!("email")].map(prefix), ["https://id.example:8443/realm#", ""]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_prefix_stays_text(prefix in any::<String>()) {
            let file: Value = serde_json::from_str(&configuration(&[issuer("usernamePrefix", json!(prefix))])).unwrap();
            prop_assert_eq!(&file["jwt"][0]["claimMappings"]["username"]["prefix"], &json!(prefix));
        }
    }
}
