//! The sample grants and their admission policies, on stand-ins for the CRDs. No controller runs.

use serde_json::{Value, json};
use sharing_integration::{Crd, await_refusal, host, put};
use syncer_integration::Site;
use syncer_integration::manifest::{merged, object};
use vc_harness::{Run, eventually, lab};

/// `accepted` is a spec, and each of `refused` a change to it with words of the refusal.
fn try_sample(file: &str, kinds: &[(&str, &str)], accepted: Value, refused: &[(Value, &str)]) {
    let (site, _crds) =
        (Site::in_tenant("alpha"), Vec::from_iter(kinds.iter().map(|(kind, crd)| Crd::new(kind, crd, json!({})))));
    let sample = std::fs::read_to_string(lab::integration().join("../deploy/samples/grants").join(file)).unwrap();
    let sample = sample.replace("default/shop]", "default/alpha]");
    let applied = host().command(&["apply", "--filename=-", "--output=name"]).input(&sample).succeeds();
    host().await_condition(applied.lines().last().unwrap(), "Ready");

    let (kind, crd) = kinds[0];
    let manifest =
        |spec: Value| object(&format!("{}/v1/{kind}", crd.split_once('.').unwrap().1), "one", json!({"spec": spec}));
    for (change, words) in refused {
        await_refusal(&site, manifest(merged(accepted.clone(), change.clone())), words);
    }
    put(&site, manifest(accepted));
    eventually("the copy", || site.real().try_get(&format!("{crd}/one")));
    site.kubectl(&["delete", &format!("{crd}/one"), "--timeout=180s"]);
    host().command(&["delete", "--filename=-"]).input(&sample).succeeds();
}

#[test]
#[ignore = "slow: admission policies"]
fn cert_manager() {
    let issuer = json!({"kind": "ClusterIssuer", "name": "tenants"});
    let accepted = json!({"secretName": "web-tls", "issuerRef": issuer, "dnsNames": ["www.alpha.default.example.com"]});
    let refused = [
        (json!({"dnsNames": ["www.beta.default.example.com"]}), "within alpha.default.example.com"),
        (json!({"isCA": true}), "isCA must be false"),
    ];
    try_sample("cert-manager.yaml", &[("Certificate", "certificates.cert-manager.io")], accepted, &refused);
}

#[test]
#[ignore = "slow: admission policies"]
fn external_secrets() {
    let data = |key: &str| json!([{"secretKey": "password", "remoteRef": {"key": key}}]);
    let store = json!({"kind": "ClusterSecretStore", "name": "tenants"});
    let accepted = json!({"secretStoreRef": store, "target": {"name": "db"}, "data": data("tenants/default/alpha/db")});
    let refused = [
        (json!({"data": data("tenants/default/alpha/../beta/db")}), "must start with tenants/default/alpha/"),
        (json!({"dataFrom": [{"find": {}}]}), "may only have extract"),
    ];
    try_sample(
        "external-secrets.yaml",
        &[("ExternalSecret", "externalsecrets.external-secrets.io")],
        accepted,
        &refused,
    );
}

#[test]
#[ignore = "slow: admission policies"]
fn prometheus_operator() {
    let endpoint = |more| json!([merged(json!({"port": "metrics", "followRedirects": false}), more)]);
    let accepted = json!({"selector": {}, "sampleLimit": 5000, "targetLimit": 20, "endpoints": endpoint(json!({}))});
    let refused = [
        (json!({"namespaceSelector": {"any": true}}), "namespaceSelector"),
        (json!({"endpoints": endpoint(json!({"relabelings": [{}]}))}), "an endpoint may only have"),
    ];
    let kinds = [
        ("ServiceMonitor", "servicemonitors.monitoring.coreos.com"),
        ("PodMonitor", "podmonitors.monitoring.coreos.com"),
    ];
    try_sample("prometheus-operator.yaml", &kinds, accepted, &refused);
}
