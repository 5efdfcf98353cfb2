//! What `trace` is aimed at, and which Service port that is.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::Context;
use kata_routes_table::{Frontend, Protocol};

use super::report::Verdict;
use crate::routing::{Catalog, Key, Scope, Service};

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
    Name { service: String, namespace: Option<String> },
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let usage =
            || format!("{text:?} is not SERVICE[.NAMESPACE]:PORT or IP:PORT, with an optional /tcp, /udp or /sctp");
        let (host, port) = text.rsplit_once(':').with_context(usage)?;
        let (port, protocol) = match port.split_once('/') {
            Some((port, protocol)) => (port, Some(Protocol::from_name(protocol).with_context(usage)?)),
            None => (port, None),
        };
        let mut labels = host.split('.').map(str::to_ascii_lowercase);
        let host = match host.trim_start_matches('[').trim_end_matches(']').parse() {
            Ok(address) => Host::Address(address),
            Err(_) => {
                let service = labels.next().filter(|name| vc_tenancy::names::is_dns_label(name)).with_context(usage)?;
                Host::Name { service, namespace: labels.next() }
            }
        };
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
    pub problem: Option<(Verdict, String)>,
}

impl Target {
    /// As the pod `from` would see it.
    pub fn resolve(&self, catalog: &Catalog, scope: &Scope, from: &Key) -> Resolved {
        let mut offered = catalog.offered(scope);
        let (found, elsewhere, what) = match &self.host {
            Host::Address(address) => {
                let found = offered.find(|(_, service)| service.has_address(*address));
                (found, catalog.service_at(*address).cloned(), format!("with the address {address}"))
            }
            Host::Name { service, namespace } => {
                let key = Key::new(namespace.as_deref().unwrap_or(&catalog.own_name(from).namespace), service);
                let found = offered.find(|(it, _)| catalog.own_name(it) == key);
                let found = found.or_else(|| catalog.offered(scope).find(|(it, _)| **it == key));
                (
                    found,
                    Some(key.clone()).filter(|key| namespace.is_some() && catalog.service(key).is_some()),
                    key.to_string(),
                )
            }
        };
        if let Some((key, service)) = found {
            let mut resolved = self.port_of(catalog.own_name(key), service);
            if catalog.left_out(scope).any(|it| it == key) {
                let problem = "The guest has no rules for this Service, because its cluster's routing table is full.";
                resolved.problem = Some((Verdict::StaleRules, problem.to_owned()));
            }
            return resolved;
        }
        let owner = elsewhere.and_then(|key| catalog.scope_of(&key.namespace)).filter(|owner| owner != scope);
        let problem = match owner.map(|owner| catalog.tenant_name(&owner).map(|name| format!("tenant {name}"))) {
            Some(owner) => {
                let owner = owner.unwrap_or_else(|| "the super cluster".to_owned());
                (Verdict::OtherTenant, format!("The Service {what} belongs to {owner}, so this pod does not get it."))
            }
            None => (Verdict::NoSuchService, format!("This pod's cluster has no Service {what}.")),
        };
        Resolved { service: None, frontend: self.address().and_then(|it| self.as_given(it)), problem: Some(problem) }
    }

    fn port_of(&self, name: Key, service: &Service) -> Resolved {
        let Some(address) = self.address().or(service.cluster_ips.first().copied()) else {
            let problem = format!("The Service {name} has no ClusterIP, so its name leads straight to its endpoints.");
            return Resolved { service: Some(name), frontend: None, problem: Some((Verdict::NoSuchService, problem)) };
        };
        let matching = service.ports.iter().filter(|port| {
            (*port.name == self.port || self.port.parse() == Ok(port.number))
                && self.protocol.is_none_or(|protocol| protocol == port.protocol)
        });
        if let Some(port) = matching.min_by_key(|port| port.protocol) {
            let frontend = Some(Frontend { address, protocol: port.protocol, port: port.number });
            return Resolved { service: Some(name), frontend, problem: None };
        }
        let ports: Vec<_> = service.ports.iter().map(|it| format!("{}/{}", it.number, it.protocol.name())).collect();
        let protocol = self.protocol.map(|protocol| format!("/{}", protocol.name())).unwrap_or_default();
        let problem = format!("The Service {name} has no port {}{protocol}, only {}.", self.port, ports.join(", "));
        Resolved { service: Some(name), frontend: self.as_given(address), problem: Some((Verdict::WrongPort, problem)) }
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
    fn a_full_dns_name_means_its_first_two_labels() {
        let target: Target = "Web.shop.svc.cluster.local.:dns/UDP".parse().unwrap();
        let host = Host::Name { service: "web".into(), namespace: Some("shop".into()) };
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
