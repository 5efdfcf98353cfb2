//! A VirtualCluster's wishes, checked and with defaults filled in.

use std::net::IpAddr;
use std::time::Duration;

use kube::ResourceExt;
use vc_tenancy::control_plane::API_PORT;
use vc_tenancy::{Exposure, OidcIssuer, Owner, Purpose, ServiceType, VirtualCluster, names, parse_source_range};

use crate::component::Component;
use crate::halt::{Cause, Halt};
use crate::secrets::AUTHORITY_DAYS;
use crate::service_range::ServiceRange;
use crate::{cron, oidc, rotation};

const DEFAULT_CERTIFICATE_DAYS: i64 = 365;
const SHORTEST_IDLE_TIME: Duration = Duration::from_mins(1);
/// A label on the VirtualCluster: one more name for the apiserver's certificate.
pub const EXTERNAL_DOMAIN: &str = "tenancy.x-k8s.io/external-apiserver-domain";

/// What the operator has decided for all tenants.
pub struct Policy {
    pub service_range: ServiceRange,
    pub exposure_types: Vec<String>,
    /// The first is the default.
    pub load_balancer_ports: Vec<u16>,
    /// `None` without a gateway.
    pub gateway_domain: Option<String>,
    pub allows_import: bool,
    /// The providers that every tenant has.
    pub oidc: Vec<OidcIssuer>,
    pub backup: Option<vc_snapshot::settings::Settings>,
    pub kubeconfig_secrets: bool,
    pub argo_cd_namespace: Option<String>,
}

/// How much of a control plane is to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Running,
    Paused,
    Restoring,
    /// After a restore, while claims and Services are mended.
    Recovering,
    /// While it falls asleep, and until its apiserver has woken.
    WithoutControllers,
    Asleep,
    /// Asleep, but for the etcd that a backup reads.
    BackingUp,
}

impl Mode {
    fn of(vc: &VirtualCluster) -> Self {
        match (vc.has_run(), vc.spec.restoring, vc.spec.paused) {
            (true, true, _) => Self::Restoring,
            (true, _, true) => Self::Paused,
            (true, _, _) if vc.spec.recovering => Self::Recovering,
            _ => Self::Running,
        }
    }

    pub fn runs(self, component: Component) -> bool {
        match self {
            Self::Running => true,
            Self::WithoutControllers | Self::Recovering => matches!(component, Component::Etcd | Component::ApiServer),
            Self::Restoring | Self::BackingUp => component == Component::Etcd,
            Self::Paused | Self::Asleep => false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct GatewayWish {
    /// `NAME.NAMESPACE.DOMAIN`
    pub name: String,
    /// Whether a node port or load balancer from before stays, for the kubeconfigs that name it.
    pub keeps_entrance: bool,
}

impl GatewayWish {
    fn of(vc: &VirtualCluster, exposure: &Exposure, policy: &Policy) -> Result<Option<Self>, String> {
        if exposure.service_type != Some(ServiceType::Gateway) {
            let needs_gateway = !exposure.allowed_source_ranges.is_empty();
            return if needs_gateway {
                Err("spec.exposure has allowedSourceRanges, which take the type Gateway".into())
            } else {
                Ok(None)
            };
        }
        let domain = policy
            .gateway_domain
            .as_ref()
            .ok_or("spec.exposure has type Gateway, and the chart's gateway.enabled is off")?;
        let name = format!("{}.{}.{domain}", vc.name_any(), vc.namespace().unwrap_or_default());
        Ok(Some(Self { name, keeps_entrance: !exposure.gateway_only }))
    }
}

fn idle_time(vc: &VirtualCluster, has_gateway: bool) -> Result<Option<Duration>, String> {
    let Some(text) = vc.spec.sleeps_after() else { return Ok(None) };
    if !has_gateway {
        return Err(
            "spec.sleep has `after`, which takes spec.exposure.type Gateway: only the gateway sees clients".into()
        );
    }
    let time = humantime::parse_duration(text).ok().filter(|time| *time >= SHORTEST_IDLE_TIME);
    time.map(Some).ok_or_else(|| format!("spec.sleep has `after` {text:?}, not a time of 1m or more"))
}

/// The chart's and the spec's, without those that have a fault.
fn providers(vc: &VirtualCluster, policy: &Policy, faults: &mut Vec<String>) -> Vec<OidcIssuer> {
    let mut all = policy.oidc.clone();
    for (index, issuer) in vc.spec.oidc.iter().enumerate() {
        match oidc::check(issuer, &all) {
            Ok(()) => all.push(issuer.clone()),
            Err(fault) => faults.push(format!("spec.oidc[{index}] {fault}")),
        }
    }
    all
}

/// The wishes that other parts of the manager read from the spec themselves.
fn other_faults(vc: &VirtualCluster, policy: &Policy) -> impl Iterator<Item = String> {
    let backup = vc.spec.backup.as_ref().and_then(|backup| {
        let schedule = &backup.schedule;
        match cron::next(schedule, "UTC", k8s_openapi::jiff::Timestamp::now()) {
            Err(why) => Some(format!("spec.backup has the schedule {schedule:?}, which can't be read: {why}")),
            Ok(None) => Some(format!("spec.backup has the schedule {schedule:?}, which never falls due")),
            Ok(Some(_)) => {
                policy.backup.is_none().then(|| "spec.backup is set, and the chart's backup.url is not".into())
            }
        }
    });
    let misnamed = vc.spec.bootstrap.iter().find(|source| !names::is_dns_subdomain(&source.name));
    let lacks_argo_cd = vc.spec.argo_cd && policy.argo_cd_namespace.is_none();
    [
        backup,
        vc.spec.rotation.as_ref().and_then(|rotation| rotation::overlap(rotation).err()),
        misnamed.map(|source| {
            format!("spec.bootstrap has {:?}, which is not the name of a {:?}", source.name, source.kind)
        }),
        lacks_argo_cd.then(|| "spec.argoCD is set, and the chart's manager.argoCDNamespace is not".into()),
    ]
    .into_iter()
    .flatten()
}

#[derive(Clone, Debug)]
pub struct Tenant {
    /// The cluster key, and so the root namespace.
    pub key: String,
    pub owner: Owner,
    pub domain: String,
    /// More names and addresses for the apiserver's certificate.
    pub extra_names: Vec<String>,
    pub service_type: Option<ServiceType>,
    pub gateway: Option<GatewayWish>,
    /// For how long it may be unused before it sleeps.
    pub idle_time: Option<Duration>,
    pub load_balancer_port: u16,
    pub has_chosen_port: bool,
    pub oidc: Vec<OidcIssuer>,
    pub mode: Mode,
    pub has_run: bool,
    /// A bad field of a running tenant. Its default is used, so that certificates are still renewed.
    pub ignored_wish: Option<Cause>,
    pub certificate_days: i64,
    pub service_range: ServiceRange,
}

impl Tenant {
    pub fn new(vc: &VirtualCluster, policy: &Policy) -> Result<Self, Halt> {
        let service_range = &policy.service_range;
        let owner = Owner {
            vc_uid: vc.uid().unwrap_or_default(),
            vc_namespace: vc.namespace().unwrap_or_default(),
            vc_name: vc.name_any(),
            purpose: Purpose::Root,
        };
        let key = root_namespace(&owner)?;
        let domain = vc.spec.domain().to_owned();
        if !names::is_dns_subdomain(&format!("kubernetes.default.svc.{domain}")) {
            let message = format!("spec.clusterDomain {domain:?} is not a lower-case DNS name");
            return Err(Halt::refused("InvalidSpec", message));
        }
        let mut faults: Vec<_> = check_origin(vc, policy).err().into_iter().collect();

        let exposure = vc.spec.exposure.clone().unwrap_or_default();
        let gateway = GatewayWish::of(vc, &exposure, policy).map_err(|fault| faults.push(fault)).unwrap_or_default();
        let idle_time = idle_time(vc, gateway.is_some()).map_err(|fault| faults.push(fault)).unwrap_or_default();
        for range in exposure.allowed_source_ranges.iter().filter(|range| parse_source_range(range).is_none()) {
            faults.push(format!("spec.exposure has the source range {range:?}, which is none such as 192.0.2.0/24"));
        }
        let mut service_type = exposure.service_type.filter(|type_| *type_ != ServiceType::Gateway);
        let mut extra_names = exposure.extra_names;
        if let Some(type_) = service_type.take_if(|type_| !policy.exposure_types.contains(&format!("{type_:?}"))) {
            faults.push(format!("spec.exposure has type {type_:?}, which the chart's manager.exposureTypes lacks"));
        }
        let mut port = exposure.port;
        if let Some(port) = port.take_if(|port| !policy.load_balancer_ports.contains(port)) {
            faults.push(format!("spec.exposure has port {port}, which the chart's manager.loadBalancerPorts lacks"));
        }
        let load_balancer_port = port.or(policy.load_balancer_ports.first().copied()).unwrap_or(API_PORT);
        for name in extra_names.extract_if(.., |name| !is_host(name)) {
            faults.push(format!("spec.exposure has the extra name {name:?}: no lower-case DNS name or IP address"));
        }
        match vc.labels().get(EXTERNAL_DOMAIN) {
            Some(name) if !is_host(name) => {
                faults.push(format!("the label {EXTERNAL_DOMAIN} is {name:?}, not a lower-case DNS name"));
            }
            name => extra_names.extend(name.cloned()),
        }
        let certificate_days = match vc.spec.pki_expire_days {
            None | Some(0) => DEFAULT_CERTIFICATE_DAYS,
            Some(days @ 1..=AUTHORITY_DAYS) => days,
            Some(days) => {
                faults.push(format!("spec.pkiExpireDays is {days}, not from 1 to {AUTHORITY_DAYS}"));
                DEFAULT_CERTIFICATE_DAYS
            }
        };

        let oidc = providers(vc, policy, &mut faults);
        faults.extend(other_faults(vc, policy));

        let fault = faults.into_iter().next().map(|fault| Cause::new("InvalidSpec", fault));
        let ignored_wish = match fault.or_else(|| service_range.check(vc.spec.service_cidr.as_deref()).err()) {
            Some(fault) if !vc.has_run() || vc.spec.imported.is_some() => return Err(Halt::Refused(fault)),
            fault => fault,
        };
        let (mode, has_run, service_range) = (Mode::of(vc), vc.has_run(), service_range.clone());
        Ok(Self {
            key,
            owner,
            domain,
            extra_names,
            service_type,
            gateway,
            idle_time,
            load_balancer_port,
            has_chosen_port: port.is_some(),
            oidc,
            mode,
            has_run,
            ignored_wish,
            certificate_days,
            service_range,
        })
    }

    /// The token issuer of a template that names none.
    pub fn shared_issuer(&self) -> String {
        format!("https://kubernetes.default.svc.{}", self.domain)
    }

    pub fn issuer_host(&self) -> String {
        vc_tenancy::issuer_host(&self.owner.vc_namespace, &self.owner.vc_name, &self.domain)
    }
}

fn is_host(name: &str) -> bool {
    name.parse::<IpAddr>().is_ok() || names::is_dns_subdomain(name.strip_prefix("*.").unwrap_or(name))
}

/// A control plane is either made from a ClusterVersion or imported.
fn check_origin(vc: &VirtualCluster, policy: &Policy) -> Result<(), String> {
    let (spec, version) = (&vc.spec, &vc.spec.cluster_version_name);
    let fault = match &spec.imported {
        None if version.is_empty() => "spec.clusterVersionName is missing".into(),
        None if !names::is_dns_subdomain(version) => {
            format!("spec.clusterVersionName {version:?} is not the name of a ClusterVersion")
        }
        Some(_) if !policy.allows_import => "spec.imported is set, and the chart's manager.allowImport is not".into(),
        Some(imported) if !names::is_dns_subdomain(&imported.secret_name) => {
            format!("spec.imported names {:?}, which is not the name of a Secret", imported.secret_name)
        }
        Some(_)
            if !version.is_empty()
                || spec.exposure.is_some()
                || spec.sleep.is_some()
                || spec.paused
                || spec.restoring =>
        {
            "spec.imported excludes clusterVersionName, exposure, sleep, paused and restoring".into()
        }
        Some(_)
            if spec.recovering
                || !spec.oidc.is_empty()
                || spec.rotation.is_some()
                || spec.backup.is_some()
                || spec.argo_cd =>
        {
            "spec.imported excludes recovering, oidc, rotation, backup and argoCD".into()
        }
        _ => return Ok(()),
    };
    Err(fault)
}

fn root_namespace(owner: &Owner) -> Result<String, Halt> {
    let key = names::cluster_key(&owner.vc_namespace, &owner.vc_name, &owner.vc_uid);
    let excess = key.len().saturating_sub(names::MAX_NAMESPACE);
    if excess > 0 {
        let (length, namespace) = (owner.vc_name.len(), &owner.vc_namespace);
        let message = format!(
            "the name is too long: it has {length} characters, and in namespace {namespace} at most {} fit into the \
             name of the root namespace",
            length.saturating_sub(excess)
        );
        return Err(Halt::refused("NameTooLong", message));
    }
    if !names::is_dns_label(&key) {
        return Err(Halt::refused("InvalidName", "the name becomes part of a namespace's, so it can't contain a dot"));
    }
    Ok(key)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{self, refusal};

    fn check(name: &str, spec: Value) -> Result<Tenant, Halt> {
        Tenant::new(&fixtures::virtual_cluster(name, spec), &fixtures::policy())
    }

    #[test]
    fn defaults_are_filled_in() {
        let tenant = check("vc-sample-1", json!({"serviceCidr": "", "pkiExpireDays": 0})).unwrap();
        assert_eq!(tenant.key, "default-70b001-vc-sample-1");
        assert_eq!((tenant.domain.as_str(), tenant.certificate_days), ("cluster.local", 365));
    }

    #[test]
    fn a_long_name_is_told_the_longest_that_fits() {
        assert!(check(&"a".repeat(48), json!({})).is_ok());
        let cause = refusal(check(&"a".repeat(49), json!({})));
        assert_eq!(cause.reason, "NameTooLong");
        assert!(cause.message.contains("has 49 characters, and in namespace default at most 48"), "{cause:?}");
        assert_eq!(refusal(check("a.b", json!({}))).reason, "InvalidName");
    }

    #[test]
    fn a_bad_field_is_named() {
        for (field, value) in [
            ("clusterVersionName", json!("../secrets")),
            ("clusterDomain", json!("x --anonymous-auth")),
            ("clusterVersionName", json!("")),
            ("imported", json!({"secretName": "beside-a-version"})),
            ("exposure", json!({"type": "LoadBalancer"})),
            ("exposure", json!({"extraNames": ["*.a.example", "10.0.0.1", "a b"]})),
            ("exposure", json!({"port": 22})),
            ("exposure", json!({"allowedSourceRanges": ["192.0.2.0/24"]})),
            ("exposure", json!({"type": "Gateway", "allowedSourceRanges": ["192.0.2.0/33"]})),
            ("sleep", json!({"after": "30m"})),
            ("backup", json!({"schedule": "@daily"})),
            ("backup", json!({"schedule": "0 0 30 2 *"})),
            ("rotation", json!({"request": "a", "overlap": "1s"})),
            ("bootstrap", json!([{"kind": "Secret", "name": "../a"}])),
            ("argoCD", json!(true)),
            ("pkiExpireDays", json!(-1)),
            ("pkiExpireDays", json!(i64::MAX)),
            ("serviceCidr", json!("10.32.0.0/16")),
            ("serviceCidr", json!("everything")),
        ] {
            let cause = refusal(check("red", json!({field: value})));
            assert!(cause.message.starts_with(&format!("spec.{field} ")), "{cause:?}");
        }
        assert!(check("red", json!({"serviceCidr": "10.96.0.0/16"})).is_ok());
    }

    #[test]
    fn a_running_tenant_goes_on_without_a_bad_field() {
        let exposure = json!({"type": "LoadBalancer", "extraNames": ["a b", "a.example"]});
        let mut vc = fixtures::virtual_cluster("red", json!({"exposure": exposure}));
        vc.status = fixtures::object(json!({"phase": "Running"}));
        let tenant = Tenant::new(&vc, &fixtures::policy()).unwrap();
        assert_eq!((tenant.service_type, tenant.extra_names), (None, vec!["a.example".to_owned()]));
        assert!(tenant.ignored_wish.unwrap().message.contains("type LoadBalancer"));
    }

    proptest! {
        #![proptest_config(fixtures::seeded())]

        #[test]
        fn an_accepted_name_gives_a_valid_namespace(name in "[a-z][a-z0-9.-]{0,60}[a-z]") {
            if let Ok(tenant) = check(&name, json!({})) {
                prop_assert!(names::is_dns_label(&tenant.key));
            }
        }
    }
}
