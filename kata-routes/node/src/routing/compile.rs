//! One Service's routes, by kube-proxy's rules.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use kata_routes_table::{Action, Affinity, Destination, Frontend, Protocol, Route, hash};

use super::objects::{Endpoint, Key, Port, Service, Slice};

/// Decides between Services that claim one destination. The lower wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// The start gate and the Service ranges.
    BuiltIn,
    ClusterIp,
    External,
}

/// One Service's routes are its addresses times its ports times its endpoints, so a few small objects of one tenant
/// could take the node's time and memory. Past these limits it has fewer ports, external addresses and endpoints.
const MAX_PORTS: usize = 1000;
const MAX_FRONTENDS: usize = 10_000;
const MAX_BACKENDS: usize = 100_000;
/// Of all its slices together.
const MAX_SLICE_PORTS: usize = 100_000;

type Candidate<'a> = (SocketAddr, &'a Endpoint);

pub fn compile(key: &Key, service: &Service, slices: &[&Slice], zone: Option<&str>) -> Vec<(Rank, Route)> {
    let ports = &service.ports[..service.ports.len().min(MAX_PORTS)];
    let external_ips = service.external_ips.iter().take(MAX_FRONTENDS / ports.len().max(1));
    let share = MAX_BACKENDS / (ports.len() * (service.cluster_ips.len() + external_ips.len())).max(1);
    let mut routes = Vec::new();
    for &cluster_ip in &service.cluster_ips {
        routes.push((Rank::ClusterIp, Route::other_ports(cluster_ip)));
        for (port, all) in ports.iter().zip(candidates(slices, ports, cluster_ip, share)) {
            let anywhere = usable(all.iter(), hints(&all, zone));
            let route = |address, backends: &[SocketAddr]| {
                let action = match (backends, &anywhere[..]) {
                    ([], []) => Action::Reject,
                    ([], _) => Action::Drop,
                    _ => Action::Forward { backends: backends.to_vec(), affinity: affinity(key, service, port) },
                };
                let keeps_flows = |(socket, it): &&Candidate| {
                    port.protocol == Protocol::Udp && it.serving && backends.binary_search(socket).is_err()
                };
                let destination = Destination::Port(Frontend { address, protocol: port.protocol, port: port.number });
                Route { destination, action, draining: distinct(all.iter().filter(keeps_flows)) }
            };
            let local = service.local.then(|| usable(all.iter().filter(|(_, it)| it.local), |_| true));
            routes.push((Rank::ClusterIp, route(cluster_ip, local.as_ref().unwrap_or(&anywhere))));
            let external = external_ips.clone().filter(|address| address.is_ipv4() == cluster_ip.is_ipv4());
            routes.extend(external.map(|&address| (Rank::External, route(address, &anywhere))));
        }
    }
    routes
}

/// For each of `ports`, up to `share` endpoints. A slice's endpoints are all of one family.
fn candidates<'a>(slices: &[&'a Slice], ports: &[Port], family: IpAddr, share: usize) -> Vec<Vec<Candidate<'a>>> {
    let places: HashMap<_, _> = ports.iter().enumerate().map(|(place, it)| ((&*it.name, it.protocol), place)).collect();
    let mut all = vec![Vec::new(); ports.len()];
    let alike = slices
        .iter()
        .filter(|slice| slice.endpoints.first().is_some_and(|it| it.address.is_ipv4() == family.is_ipv4()));
    for (slice, target) in alike.flat_map(|slice| slice.ports.iter().map(move |it| (slice, it))).take(MAX_SLICE_PORTS) {
        if let Some(found) = places.get(&(&*target.name, target.protocol)).map(|place| &mut all[*place]) {
            let room = slice.endpoints.iter().take(share - found.len());
            found.extend(room.map(|it| (SocketAddr::new(it.address, target.number), it)));
        }
    }
    all
}

/// The ready endpoints that are `preferred`, or else the terminating ones that still serve.
fn usable<'a>(
    all: impl Iterator<Item = &'a Candidate<'a>> + Clone,
    preferred: impl Fn(&Endpoint) -> bool,
) -> Vec<SocketAddr> {
    let ready = distinct(all.clone().filter(|(_, it)| it.ready && preferred(it)));
    if ready.is_empty() { distinct(all.filter(|(_, it)| it.serving && it.terminating)) } else { ready }
}

/// Hints count only if every ready endpoint has one, and one of them points here. Node hints come before zone hints.
fn hints<'a>(all: &[Candidate], zone: Option<&'a str>) -> impl Fn(&Endpoint) -> bool + use<'a> {
    let for_zone = move |it: &Endpoint| it.for_zones.iter().any(|hint| Some(hint.as_str()) == zone);
    let for_node = |it: &Endpoint| it.for_this_node == Some(true);
    let ready = || all.iter().map(|(_, it)| *it).filter(|it| it.ready);
    let by_node = ready().all(|it| it.for_this_node.is_some()) && ready().any(for_node);
    let by_zone = ready().all(|it| !it.for_zones.is_empty()) && ready().any(for_zone);
    move |it| if by_node { for_node(it) } else { !by_zone || for_zone(it) }
}

/// An endpoint can be in two slices, and must not get a double share.
fn distinct<'a>(candidates: impl Iterator<Item = &'a Candidate<'a>>) -> Vec<SocketAddr> {
    let mut sockets: Vec<_> = candidates.map(|(socket, _)| *socket).collect();
    sockets.sort_unstable();
    sockets.dedup();
    sockets
}

fn affinity(key: &Key, service: &Service, port: &Port) -> Option<Affinity> {
    let names = [&key.namespace, &key.name, &*port.name, port.protocol.name()].map(str::as_bytes);
    service.affinity_seconds.map(|seconds| Affinity { group: hash(&names), seconds })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_huge_service_is_cut_down_and_still_forwards() {
        let ports = (0..2000).map(|number| Port { name: format!("p{number}").into(), protocol: Protocol::Tcp, number });
        let addresses = |first| (0..=255).map(move |last| IpAddr::from([first, 0, 0, last]));
        let (ready, serving, terminating, local, for_this_node) = (true, true, false, false, None);
        let endpoints = addresses(10).map(|address| Endpoint {
            address,
            ready,
            serving,
            terminating,
            local,
            for_this_node,
            for_zones: [].into(),
        });
        let slice = Slice { service: "a".into(), ports: ports.clone().collect(), endpoints: endpoints.collect() };
        let (cluster_ips, external_ips) = ([[10, 96, 0, 1].into()].into(), addresses(1).collect());
        let service = Service {
            cluster_ips,
            external_ips,
            ports: ports.collect(),
            affinity_seconds: None,
            local,
            external_name: None,
        };
        let routes = compile(&Key::new("a", "a"), &service, &[&slice], None);
        assert_eq!(routes.len(), 1 + MAX_PORTS + MAX_FRONTENDS);
        assert!(
            routes[1..].iter().all(|(_, route)| route.backends().len() == MAX_BACKENDS / (MAX_PORTS + MAX_FRONTENDS))
        );
    }

    prop_compose! {
        fn endpoint()(host in 1..6_u8, state in any::<[bool; 4]>(), for_this_node: Option<bool>, zones in vec("[ab]", 0..2))
            -> Endpoint
        {
            let [ready, serving, terminating, local] = state;
            let (address, for_zones) = ([10, 0, 0, host].into(), zones.into());
            Endpoint { address, ready, serving, terminating, local, for_this_node, for_zones }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn hints_never_cost_a_service_its_last_endpoint(endpoints in vec(endpoint(), 0..6), local: bool) {
            let ports = [Port { name: "".into(), protocol: Protocol::Udp, number: 53 }];
            let slice = Slice { service: "dns".into(), ports: ports.clone().into(), endpoints: endpoints.into() };
            let (cluster_ips, external_ips) = ([[10, 96, 0, 1].into()].into(), [].into());
            let service = Service { cluster_ips, external_ips, ports: ports.into(), affinity_seconds: None, local, external_name: None };
            let (_, route) = compile(&Key::new("a", "dns"), &service, &[&slice], Some("a")).remove(1);

            let allowed = || slice.endpoints.iter().filter(|it| it.local || !local);
            let any_ready = allowed().any(|it| it.ready);
            let fit: Vec<_> = allowed().filter(|it| if any_ready { it.ready } else { it.serving && it.terminating }).collect();
            prop_assert_eq!(route.backends().is_empty(), fit.is_empty());
            prop_assert!(route.backends().iter().all(|backend| fit.iter().any(|it| it.address == backend.ip())));
            prop_assert!(route.backends().is_sorted_by(|first, second| first < second));
            prop_assert!(route.draining.iter().all(|socket| !route.backends().contains(socket)));
        }
    }
}
