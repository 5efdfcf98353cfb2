//! A VirtualCluster's wishes, checked and with defaults filled in.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use kube::ResourceExt;
use vc_tenancy::{Owner, Purpose, VirtualCluster, names};

use crate::halt::Halt;
use crate::pki::AUTHORITY_DAYS;

const DEFAULT_CERTIFICATE_DAYS: i64 = 365;
/// A label on the VirtualCluster: one more name for the apiserver's certificate.
const EXTERNAL_DOMAIN: &str = "tenancy.x-k8s.io/external-apiserver-domain";

#[derive(Clone, Debug)]
pub struct Tenant {
    /// The cluster key, and so the root namespace.
    pub key: String,
    pub owner: Owner,
    pub domain: String,
    pub external_domain: Option<String>,
    pub certificate_days: i64,
    pub service_range: ServiceRange,
}

impl Tenant {
    pub fn new(vc: &VirtualCluster, service_range: &ServiceRange) -> Result<Self, Halt> {
        let owner = Owner {
            vc_uid: vc.uid().unwrap_or_default(),
            vc_namespace: vc.namespace().unwrap_or_default(),
            vc_name: vc.name_any(),
            purpose: Purpose::Root,
        };
        let key = root_namespace(&owner)?;
        let invalid = |message: String| Err(Halt::refused("InvalidSpec", message));

        let version = &vc.spec.cluster_version_name;
        if !names::is_dns_subdomain(version) {
            return invalid(format!("spec.clusterVersionName {version:?} is not the name of a ClusterVersion"));
        }
        let domain = vc.spec.domain().to_owned();
        if !names::is_dns_subdomain(&format!("kubernetes.default.svc.{domain}")) {
            return invalid(format!("spec.clusterDomain {domain:?} is not a lower-case DNS name"));
        }
        let external_domain = vc.labels().get(EXTERNAL_DOMAIN).cloned();
        if let Some(name) = external_domain.as_ref().filter(|name| !names::is_dns_subdomain(name)) {
            return invalid(format!("the label {EXTERNAL_DOMAIN} is {name:?}, not a lower-case DNS name"));
        }
        let certificate_days = match vc.spec.pki_expire_days {
            None | Some(0) => DEFAULT_CERTIFICATE_DAYS,
            Some(days @ 1..=AUTHORITY_DAYS) => days,
            Some(days) => return invalid(format!("spec.pkiExpireDays is {days}, not from 1 to {AUTHORITY_DAYS}")),
        };
        if let Some(wish) = vc.spec.service_cidr.as_deref().filter(|wish| !wish.is_empty())
            && wish.parse::<ServiceRange>().as_ref() != Ok(service_range)
        {
            return Err(Halt::refused(
                "ServiceCIDRMismatch",
                format!(
                    "spec.serviceCidr is {wish:?}, but every tenant shares the super cluster's Service range \
                     {service_range}; leave the field out"
                ),
            ));
        }
        Ok(Self { key, owner, domain, external_domain, certificate_days, service_range: service_range.clone() })
    }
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

/// One CIDR, or two on a dual-stack cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRange(Vec<(IpAddr, u8)>);

impl FromStr for ServiceRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let cidr = |cidr: &str| {
            let (address, bits) = cidr.trim().split_once('/')?;
            let (address, bits): (IpAddr, u8) = (address.parse().ok()?, bits.parse().ok()?);
            (bits <= if address.is_ipv4() { 32 } else { 128 }).then_some((address, bits))
        };
        let cidrs: Option<_> = text.split(',').map(cidr).collect();
        cidrs.map(Self).ok_or_else(|| format!("{text:?} is not a range such as 10.96.0.0/12"))
    }
}

impl fmt::Display for ServiceRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cidrs: Vec<_> = self.0.iter().map(|(address, bits)| format!("{address}/{bits}")).collect();
        f.write_str(&cidrs.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{self, refusal};

    fn check(name: &str, spec: Value) -> Result<Tenant, Halt> {
        Tenant::new(&fixtures::virtual_cluster(name, spec), &"10.96.0.0/16".parse().unwrap())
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

    proptest! {
        #![proptest_config(fixtures::seeded())]

        #[test]
        fn a_range_is_read_back(v4: [u8; 4], v6: [u16; 8], bits in 0..=32u8) {
            let range = ServiceRange(vec![(v4.into(), bits), (v6.into(), bits + 96)]);
            prop_assert_eq!(range.to_string().parse(), Ok(range));
        }

        #[test]
        fn an_accepted_name_gives_a_valid_namespace(name in "[a-z][a-z0-9.-]{0,60}[a-z]") {
            prop_assert!(check(&name, json!({})).map_or(true, |tenant| names::is_dns_label(&tenant.key)));
        }
    }
}
