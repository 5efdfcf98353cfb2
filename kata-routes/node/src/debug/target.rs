//! What `trace` is aimed at, and which Service port that is.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::Context;
use kata_routes_table::{Frontend, Protocol};

use super::report::Verdict;
use crate::routing::{Catalog, Key, Scope, Service};

/// How many ExternalName Services are followed.
const MAX_ALIASES: usize = 8;

#[derive(Debug, PartialEq)]
pub struct Target {
    host: Host,
    /// A number or a name.
    port: String,
    protocol: Option<Protocol>,
}

#[derive(Debug, PartialEq)]
enum Host {
    Address(IpAddr),
    /// The labels before `svc`. There is one at least.
    Name(Vec<String>),
}

impl Host {
    fn read(text: &str) -> Option<Self> {
        if let Ok(address) = text.trim_start_matches('[').trim_end_matches(']').parse() {
            return Some(Self::Address(address));
        }
        let mut labels: Vec<_> = text.trim_end_matches('.').split('.').map(str::to_ascii_lowercase).collect();
        labels.truncate(labels.iter().skip(2).position(|label| label == "svc").map_or(usize::MAX, |index| index + 2));
        vc_tenancy::names::is_dns_label(labels.first()?).then_some(Self::Name(labels))
    }
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let usage = || {
            format!("{text:?} is not [POD.]SERVICE[.NAMESPACE]:PORT or IP:PORT, with an optional /tcp, /udp or /sctp")
        };
        let (host, port) = text.rsplit_once(':').with_context(usage)?;
        let (port, protocol) = match port.split_once('/') {
            Some((port, protocol)) => (port, Some(Protocol::from_name(protocol).with_context(usage)?)),
            None => (port, None),
        };
        let host = Host::read(host).with_context(usage)?;
        let is_name = port.contains(|it: char| it.is_ascii_alphabetic());
        anyhow::ensure!(is_name || port.parse::<u16>().is_ok(), usage());
        Ok(Self { host, port: port.to_owned(), protocol })
    }
}

/// As much as could be made out.
#[derive(Default)]
pub struct Resolved {
    /// By its owner's name for it.
    pub service: Option<Key>,
    pub frontend: Option<Frontend>,
    pub headless: Option<Headless>,
    /// The name outside the cluster that an ExternalName Service stands for, with the port.
    pub outside: Option<(String, u16, Protocol)>,
    pub problem: Option<(Verdict, String)>,
}

/// A name that leads straight to a Service's endpoints.
pub struct Headless {
    /// In the super cluster.
    pub service: Key,
    pub hostname: Option<String>,
    pub port: u16,
    pub protocol: Protocol,
}

impl Resolved {
    fn failed(service: Option<Key>, verdict: Verdict, explanation: String) -> Self {
        Self { service, problem: Some((verdict, explanation)), ..Self::default() }
    }
}

impl Target {
    /// As the pod `from` would see it.
    pub fn resolve(&self, catalog: &Catalog, scope: &Scope, from: &Key) -> Resolved {
        self.follow(catalog, scope, from, MAX_ALIASES)
    }

    fn follow(&self, catalog: &Catalog, scope: &Scope, from: &Key, aliases_left: usize) -> Resolved {
        let Some((key, service, hostname)) = self.find(catalog, scope, from) else {
            return self.explain_absence(catalog, scope, from);
        };
        let name = catalog.own_name(key);
        if let Some(alias) = &service.external_name {
            let is_inside = alias.split('.').any(|label| label == "svc") || alias.parse::<IpAddr>().is_ok();
            return match (Host::read(alias).filter(|_| is_inside), self.port.parse()) {
                (Some(host), _) if aliases_left > 0 => {
                    let target = Self { host, port: self.port.clone(), protocol: self.protocol };
                    target.follow(catalog, scope, from, aliases_left - 1)
                }
                (Some(_), _) => Resolved::failed(
                    None,
                    Verdict::NoSuchService,
                    format!("The ExternalName Service {name} leads in a circle."),
                ),
                (None, Ok(port)) => {
                    let outside = Some((alias.to_string(), port, self.protocol.unwrap_or(Protocol::Tcp)));
                    Resolved { service: Some(name), outside, ..Resolved::default() }
                }
                (None, Err(_)) => {
                    Resolved::failed(Some(name), Verdict::WrongPort, format!("A port of {alias} needs a number."))
                }
            };
        }
        let mut resolved = self.port_of(key, name, service, hostname);
        if catalog.left_out(scope).any(|it| it == key) {
            let problem = "The guest has no rules for this Service, because its cluster's routing table is full.";
            resolved.problem = Some((Verdict::StaleRules, problem.to_owned()));
        }
        resolved
    }

    /// The Service, and the pod's name under it if the target has one.
    fn find<'a>(
        &self,
        catalog: &'a Catalog,
        scope: &'a Scope,
        from: &Key,
    ) -> Option<(&'a Key, &'a Service, Option<String>)> {
        let labels = match &self.host {
            Host::Name(labels) => labels,
            Host::Address(address) => {
                return catalog
                    .offered(scope)
                    .find(|(_, it)| it.has_address(*address))
                    .map(|(key, it)| (key, it, None));
            }
        };
        let home = catalog.own_name(from).namespace;
        let named = |labels: &[String]| {
            let key = Key::new(labels.get(1).map_or(&home, String::as_str), labels.first()?);
            let found = catalog.offered(scope).find(|(it, _)| catalog.own_name(it) == key);
            found.or_else(|| catalog.offered(scope).find(|(it, _)| **it == key))
        };
        let is_headless =
            |(_, service): &(&Key, &Service)| service.cluster_ips.is_empty() && service.external_name.is_none();
        let member = || named(&labels[1..]).filter(is_headless).map(|(key, it)| (key, it, Some(labels[0].clone())));
        let service = || named(labels).map(|(key, it)| (key, it, None));
        if labels.len() > 2 { member().or_else(service) } else { service().or_else(member) }
    }

    fn explain_absence(&self, catalog: &Catalog, scope: &Scope, from: &Key) -> Resolved {
        let (elsewhere, what) = match &self.host {
            Host::Address(address) => (catalog.service_at(*address).cloned(), format!("with the address {address}")),
            Host::Name(labels) => {
                let key = Key::new(labels.get(1).map_or(&catalog.own_name(from).namespace, String::as_str), &labels[0]);
                (Some(key.clone()).filter(|key| labels.len() > 1 && catalog.service(key).is_some()), key.to_string())
            }
        };
        let owner = elsewhere.and_then(|key| catalog.scope_of(&key.namespace)).filter(|owner| owner != scope);
        let (verdict, explanation) = match owner.map(|owner| catalog.owner_name(&owner)) {
            Some(owner) => {
                (Verdict::OtherTenant, format!("The Service {what} belongs to {owner}, so this pod does not get it."))
            }
            None => (Verdict::NoSuchService, format!("This pod's cluster has no Service {what}.")),
        };
        Resolved {
            frontend: self.address().and_then(|it| self.as_given(it)),
            ..Resolved::failed(None, verdict, explanation)
        }
    }

    fn port_of(&self, key: &Key, name: Key, service: &Service, hostname: Option<String>) -> Resolved {
        let matching = service.ports.iter().filter(|port| {
            (*port.name == self.port || self.port.parse() == Ok(port.number))
                && self.protocol.is_none_or(|protocol| protocol == port.protocol)
        });
        let mut port = matching.min_by_key(|port| port.protocol).map(|port| (port.number, port.protocol));
        let address = self.address().or(service.cluster_ips.first().copied());
        if address.is_none() {
            // Nothing translates a headless Service's ports, so any will do.
            port = port.or(self.port.parse().ok().map(|number| (number, self.protocol.unwrap_or(Protocol::Tcp))));
        }
        if let Some((port, protocol)) = port {
            return Resolved {
                service: Some(name),
                frontend: address.map(|address| Frontend { address, protocol, port }),
                headless: address.is_none().then(|| Headless { service: key.clone(), hostname, port, protocol }),
                ..Resolved::default()
            };
        }
        let ports: Vec<_> = service.ports.iter().map(|it| format!("{}/{}", it.number, it.protocol.name())).collect();
        let protocol = self.protocol.map(|protocol| format!("/{}", protocol.name())).unwrap_or_default();
        let problem = format!("The Service {name} has no port {}{protocol}, only {}.", self.port, ports.join(", "));
        let frontend = address.and_then(|address| self.as_given(address));
        Resolved { frontend, ..Resolved::failed(Some(name), Verdict::WrongPort, problem) }
    }

    fn address(&self) -> Option<IpAddr> {
        if let Host::Address(address) = self.host { Some(address) } else { None }
    }

    fn as_given(&self, address: IpAddr) -> Option<Frontend> {
        Some(Frontend { address, protocol: self.protocol.unwrap_or(Protocol::Tcp), port: self.port.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_full_dns_name_means_its_labels_before_svc() {
        let target: Target = "Web.shop.svc.cluster.local.:dns/UDP".parse().unwrap();
        let host = Host::Name(vec!["web".into(), "shop".into()]);
        assert_eq!(target, Target { host, port: "dns".into(), protocol: Some(Protocol::Udp) });
    }

    #[test]
    fn anything_else_is_refused_with_the_usage() {
        for text in ["", "web", "web:", ":80", "web:65536", "web:80/icmp", "http://web:80", "a b:80"] {
            assert!(text.parse::<Target>().unwrap_err().to_string().contains("IP:PORT"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_printed_frontend_is_a_target(address: IpAddr, port: u16) {
            let frontend = Frontend::new(SocketAddr::new(address, port), Protocol::Sctp);
            let target: Target = frontend.to_string().parse().unwrap();
            prop_assert_eq!(target.address().and_then(|address| target.as_given(address)), Some(frontend));
        }
    }
}
