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

fn is_verified(secrets: &Secrets, authorities: &str) -> bool {
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;

    let parse = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect::<Vec<_>>();
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(parse(authorities));
    #[expect(deprecated, reason = "ring is the project's one provider")]
    let provider = rustls::crypto::ring::default_provider().into();
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
    let chain = parse(text(&secrets["apiserver-serving"], CERTIFICATE).unwrap());
    let now = std::time::Duration::from_secs(day(9).unix_timestamp().unsigned_abs());
    let now = rustls::pki_types::UnixTime::since_unix_epoch(now);
    verifier.verify_server_cert(&chain[0], &chain[1..], &"kubernetes".try_into().unwrap(), &[], now).is_ok()
}

#[test]
fn through_two_rotations_every_earlier_trust_verifies_the_apiserver_and_in_the_end_only_new_keys_are_trusted() {
    use vc_tenancy::RotationStage::{Announcing, Done, Overlapping, Switching};

    let templates = templates_mounting(&OURS);
    let mut secrets = issued(&templates);
    let file = |secrets: &Secrets, name: &str, file| text(&secrets[name], file).unwrap().to_owned();
    let trusted = |secrets: &Secrets| {
        [file(secrets, "apiserver-serving", TRUST), file(secrets, "serviceaccount-rsa", CERTIFICATE)]
    };
    let mut known = Vec::new();
    for round in 1..=2 {
        let old = trusted(&secrets);
        for stage in [Announcing, Switching, Overlapping, Done] {
            known.push(trusted(&secrets)[0].clone());
            rotation::apply(stage, &mut secrets, day(round)).unwrap();
            assert_eq!(rotation::apply(stage, &mut secrets, day(round)), Ok(vec![]), "{stage:?} again");
            pass(&tenant(), &templates, &mut secrets, day(round));
            assert!(known.iter().all(|authorities| is_verified(&secrets, authorities)), "{stage:?}");
            let new = trusted(&secrets);
            assert_eq!([new[0].contains(&old[0]), new[1].contains(&old[1])], [stage != Done; 2], "{stage:?}");
            let signer = rcgen::KeyPair::from_pem(&file(&secrets, "serviceaccount-rsa", KEY)).unwrap();
            assert!(new[1].starts_with(&signer.public_key_pem()), "{stage:?}");
        }
    }
    assert!(!is_verified(&secrets, &trusted(&issued(&templates))[0]));
}

#[test]
fn earlier_issuers_stay_and_what_is_no_name_goes() {
    let (templates, shared) = (
        crate::fixtures::templates_with(&["--service-account-issuer=https://id.example/$(VC_NAME)"]),
        tenant().shared_issuer(),
    );
    let mut secrets = issued(&templates);
    let restored = "https://id.example/blue $(POD_IP) a,b https://id.example/red";
    secrets
        .get_mut("serviceaccount-rsa")
        .unwrap()
        .annotations_mut()
        .insert(vc_tenancy::keys::ISSUERS.into(), restored.into());
    let names = issuers::names(&tenant(), &templates, &secrets);
    assert_eq!(names, ["https://id.example/red", "https://id.example/blue", &shared]);
    assert_eq!([(); 2].map(|()| issuers::record(&names, &mut secrets)), [true, false]);
    assert_eq!(issuers::names(&tenant(), &original_templates(), &Secrets::new()), [shared]);
}
