//! What the unit tests share.

use std::fmt::Debug;
use std::net::IpAddr;

use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};
use vc_tenancy::VirtualCluster;
use x509_parser::extensions::GeneralName;

use crate::component::Component;
use crate::halt::{Cause, Halt};
use crate::secrets::Secrets;
use crate::template::{Addresses, Templates};
use crate::tenant::{Policy, Tenant};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), ..Config::default() }
}

pub fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

#[track_caller]
pub fn refusal<T: Debug>(outcome: Result<T, Halt>) -> Cause {
    match outcome {
        Err(Halt::Refused(cause)) => cause,
        other => panic!("not refused: {other:?}"),
    }
}

pub fn virtual_cluster(name: &str, mut spec: Value) -> VirtualCluster {
    spec.as_object_mut().unwrap().entry("clusterVersionName").or_insert("default".into());
    let metadata = json!({"name": name, "namespace": "default", "uid": "7374a172-c35d-45b1-9c8e-bf5c5b614937"});
    object(json!({"metadata": metadata, "spec": spec}))
}

pub fn tenant() -> Tenant {
    let vc = virtual_cluster("red", json!({"clusterDomain": "red.example", "pkiExpireDays": 30}));
    Tenant::new(&vc, &policy()).unwrap()
}

pub fn policy() -> Policy {
    let exposure_types = vec!["ClusterIP".into(), "NodePort".into()];
    Policy {
        service_range: "10.96.0.0/16".parse().unwrap(),
        exposure_types,
        load_balancer_ports: vec![6443],
        gateway_domain: Some("k8s.example".into()),
        allows_import: true,
        oidc: Vec::new(),
        backup: None,
        kubeconfig_secrets: true,
        argo_cd_namespace: None,
    }
}

pub fn addresses() -> Addresses {
    Addresses { api_server: [10, 96, 0, 7].into(), etcd: Some([10, 96, 0, 8].into()) }
}

fn statefulset(name: &str, args: &[&str], secrets: &[&str]) -> Value {
    let volumes: Vec<_> = secrets.iter().map(|name| json!({"name": name, "secret": {"secretName": name}})).collect();
    json!({
        "metadata": {"name": name},
        "spec": {"replicas": 2, "updateStrategy": {"type": "OnDelete"}, "template": {"spec": {
            "automountServiceAccountToken": true,
            "fieldOfTheFuture": 7,
            "containers": [{"name": name, "command": [name], "args": args}],
            "volumes": volumes,
        }}},
    })
}

/// A ClusterVersion's spec with the habits and Secret names of the Go original.
pub fn original_cluster_version() -> Value {
    let args = ["--service-cluster-ip-range=10.32.0.0/16", "--etcd-servers=https://etcd-0.etcd:2379"];
    let api_secrets = ["root-ca", "apiserver-ca", "front-proxy-ca", "serviceaccount-rsa"];
    json!({
        "etcd": {
            "statefulset": statefulset("etcd", &[], &["root-ca", "etcd-ca"]),
            "service": {"metadata": {"name": "etcd"}, "spec": {"clusterIP": "None"}},
        },
        "apiServer": {
            "statefulset": statefulset("apiserver", &args, &api_secrets),
            "service": {"metadata": {"name": "apiserver-svc"}, "spec": {"ports": [{"port": 6443, "targetPort": "api"}]}},
        },
        "controllerManager": {"statefulset": statefulset("controller-manager", &[], &["controller-manager-kubeconfig"])},
    })
}

pub fn original_templates() -> Templates {
    Templates::parse(&object(original_cluster_version())).unwrap()
}

/// Templates that mount these Secrets alone.
pub fn templates_mounting(secrets: &[&str]) -> Templates {
    let mut spec = original_cluster_version();
    spec["etcd"]["statefulset"] = statefulset("etcd", &[], &[]);
    spec["apiServer"]["statefulset"] = statefulset("apiserver", &[], secrets);
    spec["controllerManager"] = Value::Null;
    Templates::parse(&object(spec)).unwrap()
}

/// Templates whose apiserver has these arguments.
pub fn templates_with(arguments: &[&str]) -> Templates {
    let mut spec = original_cluster_version();
    spec["apiServer"]["statefulset"] = statefulset("apiserver", arguments, &[]);
    Templates::parse(&object(spec)).unwrap()
}

pub fn render(templates: &Templates, component: Component) -> Value {
    let template = templates.iter().find(|template| template.component == component).unwrap();
    template.statefulset(&tenant(), addresses(), &Secrets::new(), |_| template.replicas()).object
}

/// A certificate, as an independent parser reads it.
#[derive(Debug)]
pub struct Inspected {
    pub issuer: String,
    pub hosts: Vec<String>,
    pub is_ca: bool,
    pub is_client: bool,
    pub life_left: Duration,
}

impl Inspected {
    pub fn new(pem: &str, now: OffsetDateTime) -> Self {
        let (_, pem) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).unwrap();
        let certificate = pem.parse_x509().unwrap();
        let names = certificate.subject_alternative_name().unwrap();
        let hosts = names.iter().flat_map(|names| &names.value.general_names).map(|name| match name {
            GeneralName::DNSName(name) => name.to_string(),
            GeneralName::IPAddress(bytes) => IpAddr::from(<[u8; 4]>::try_from(*bytes).unwrap()).to_string(),
            other => panic!("unexpected name {other}"),
        });
        Self {
            issuer: certificate.issuer().to_string(),
            hosts: hosts.collect(),
            is_ca: certificate.is_ca(),
            is_client: certificate.extended_key_usage().unwrap().is_some_and(|usage| usage.value.client_auth),
            life_left: certificate.validity().not_after.to_datetime() - now,
        }
    }
}
