use super::*;
use crate::fixtures::{Inspected, addresses, original_templates, templates_mounting, tenant};
use crate::template::Templates;
use crate::tenant::Tenant;

const OURS: [&str; 6] =
    ["apiserver-serving", "kubelet-client", "etcd-server", "etcd-client", "front-proxy-client", "serviceaccount-rsa"];

fn day(number: i64) -> OffsetDateTime {
    OffsetDateTime::UNIX_EPOCH + Duration::days(20_000 + number)
}

fn pass(tenant: &Tenant, templates: &Templates, secrets: &mut Secrets, now: OffsetDateTime) -> Vec<&'static str> {
    refresh(&recipes(tenant, templates, addresses(), "vn-agent's CA"), secrets, now).unwrap()
}

fn issued(templates: &Templates) -> Secrets {
    let mut secrets = Secrets::new();
    pass(&tenant(), templates, &mut secrets, day(0));
    secrets
}

fn inspect(secrets: &Secrets, name: &str) -> Inspected {
    Inspected::new(text(&secrets[name], CERTIFICATE).unwrap(), day(0))
}

#[test]
fn users_etcd_and_the_front_proxy_have_separate_authorities() {
    let secrets = issued(&templates_mounting(&OURS));
    let issuers = OURS[..5].iter().map(|name| inspect(&secrets, name).issuer).collect::<Vec<_>>();
    assert_eq!(issuers, ["CN=kubernetes", "CN=kubernetes", "CN=etcd-ca", "CN=etcd-ca", "CN=front-proxy-ca"]);
    assert_eq!(text(&secrets["etcd-server"], TRUST), text(&secrets["etcd-signer"], CERTIFICATE));
    assert!(!secrets.contains_key("apiserver-ca"));
}

#[test]
fn the_originals_templates_get_their_old_secrets() {
    let secrets = issued(&original_templates());
    let names: Vec<_> = secrets.keys().map(String::as_str).collect();
    let expected = "admin-kubeconfig apiserver-ca controller-manager-kubeconfig etcd-ca front-proxy-ca \
                    kubelet-client root-ca serviceaccount-rsa vn-agent-ca";
    assert_eq!(names.join(" "), expected);
    let etcd = inspect(&secrets, "etcd-ca");
    assert_eq!((etcd.issuer.as_str(), etcd.is_ca, etcd.is_client), ("CN=kubernetes", false, true));
    assert!(etcd.hosts.contains(&"etcd-1.etcd.default-70b001-red".to_owned()), "{etcd:?}");
    assert!(kubelet_client_pin(&secrets).is_some());
}

#[test]
fn the_serving_certificate_follows_the_spec() {
    let serving = inspect(&issued(&templates_mounting(&OURS)), "apiserver-serving");
    assert_eq!(serving.life_left, Duration::days(30));
    for host in ["10.96.0.7", "kubernetes.default.svc.red.example", "apiserver-svc.default-70b001-red"] {
        assert!(serving.hosts.contains(&host.to_owned()), "{host} is not in {serving:?}");
    }
}

#[test]
fn certificates_are_renewed_after_two_thirds_of_their_life_and_keys_that_sign_are_not() {
    let templates = templates_mounting(&["etcd-client", "serviceaccount-rsa"]);
    let mut secrets = issued(&templates);
    assert!(pass(&tenant(), &templates, &mut secrets, day(19)).is_empty());
    assert_eq!(
        pass(&tenant(), &templates, &mut secrets, day(20)),
        ["kubelet-client", "etcd-client", "admin-kubeconfig"]
    );
}

#[test]
fn a_change_reissues_only_what_it_touches() {
    let templates = templates_mounting(&OURS);
    let mut secrets = issued(&templates);
    let tenant = Tenant { extra_names: vec!["api.example".into()], ..tenant() };
    assert_eq!(pass(&tenant, &templates, &mut secrets, day(0)), ["apiserver-serving"]);
    secrets.remove("etcd-signer");
    assert_eq!(pass(&tenant, &templates, &mut secrets, day(0)), ["etcd-signer", "etcd-server", "etcd-client"]);
}

#[test]
fn an_interrupted_pass_is_finished_without_touching_what_it_wrote() {
    let templates = templates_mounting(&OURS);
    let mut whole = Secrets::new();
    let order = pass(&tenant(), &templates, &mut whole, day(0));
    for written in 0..=order.len() {
        let mut secrets = order[..written].iter().map(|name| (name.to_string(), whole[*name].clone())).collect();
        assert_eq!(pass(&tenant(), &templates, &mut secrets, day(0)), order[written..]);
    }
}

#[test]
fn a_signing_key_that_has_gone_missing_is_not_replaced() {
    let mut secrets = issued(&templates_mounting(&OURS));
    assert_eq!([&secrets, &Secrets::new()].map(require_signing_keys), [Ok(()), Ok(())]);
    secrets.remove("serviceaccount-rsa");
    assert_eq!(crate::fixtures::refusal(require_signing_keys(&secrets)).reason, "KeyMissing");
}
