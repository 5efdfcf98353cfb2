//! A guest's routes, with a digest that costs the same to keep at any size.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;
use ring::digest::{Context, SHA256};

use crate::{Destination, Frontend, Route};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    routes: BTreeMap<Destination, Arc<Route>>,
    digest: u64,
}

/// What was read from a guest's kernel.
#[derive(Debug, Default)]
pub struct Installed {
    pub table: Table,
    /// How the kernel differs from a proper installation of `table`.
    pub faults: Vec<String>,
}

impl Table {
    /// Puts or removes the route to `destination`, and returns the one that was there.
    pub fn set(&mut self, destination: Destination, route: Option<Arc<Route>>) -> Option<Arc<Route>> {
        let added = route.as_deref().map_or(0, fingerprint);
        let previous = match route {
            Some(route) => self.routes.insert(destination, route),
            None => self.routes.remove(&destination),
        };
        self.digest = self.digest.wrapping_add(added).wrapping_sub(previous.as_deref().map_or(0, fingerprint));
        previous
    }

    pub fn insert(&mut self, route: Route) {
        self.set(route.destination, Some(Arc::new(route)));
    }

    pub fn get(&self, destination: Destination) -> Option<&Arc<Route>> {
        self.routes.get(&destination)
    }

    /// The route that a new connection to `frontend` meets.
    pub fn lookup(&self, frontend: Frontend) -> Option<&Arc<Route>> {
        self.get(Destination::Port(frontend))
            .or_else(|| self.get(Destination::Address(frontend.address)))
            .or_else(|| self.get(Destination::Range(self.ranges().find(|range| range.contains(&frontend.address))?)))
    }

    pub fn routes(&self) -> impl ExactSizeIterator<Item = &Arc<Route>> {
        self.routes.values()
    }

    pub fn ranges(&self) -> impl Iterator<Item = IpNet> {
        let lowest = Destination::Range(IpNet::new_assert(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0));
        self.routes.range(lowest..).filter_map(|(destination, _)| match destination {
            Destination::Range(range) => Some(*range),
            _ => None,
        })
    }

    /// The sum of the routes' hashes. It catches mistakes; TLS keeps forgers out.
    pub fn digest(&self) -> u64 {
        self.digest
    }
}

impl FromIterator<Route> for Table {
    fn from_iter<I: IntoIterator<Item = Route>>(routes: I) -> Self {
        let mut table = Self::default();
        routes.into_iter().for_each(|route| table.insert(route));
        table
    }
}

/// Both ends compute this, whatever their versions, so it must never change.
fn fingerprint(route: &Route) -> u64 {
    let wire = vc_proto::Route::from(route);
    let (destination, affinity) = (wire.destination.unwrap_or_default(), wire.affinity.unwrap_or_default());
    let numbers = [
        destination.protocol.cast_unsigned(),
        destination.port,
        destination.prefix_length.unwrap_or(u32::MAX),
        wire.action.cast_unsigned(),
        affinity.seconds,
    ]
    .map(u32::to_be_bytes);
    hash(&[&destination.address, numbers.as_flattened(), &affinity.group.to_be_bytes(), &wire.backends, &wire.draining])
}

/// 64 bits of the SHA-256 of `parts`, each preceded by its length.
pub fn hash(parts: &[&[u8]]) -> u64 {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    context.finish().as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Action, Protocol};

    fn frontend(socket: &str) -> Frontend {
        Frontend::new(socket.parse().unwrap(), Protocol::Tcp)
    }

    fn web(backend: &str) -> Route {
        let action = Action::Forward { backends: vec![backend.parse().unwrap()], affinity: None };
        Route::new(Destination::Port(frontend("10.96.0.1:80")), action)
    }

    #[test]
    fn the_digest_depends_on_the_routes_and_not_on_their_history() {
        let other = Route::other_ports("10.96.0.1".parse().unwrap());
        let mut table = Table::from_iter([web("10.0.0.1:80"), other.clone()]);
        let first = table.digest();
        table.insert(web("10.0.0.2:80"));
        assert_ne!(table.digest(), first);
        assert_eq!(table.digest(), Table::from_iter([other.clone(), web("10.0.0.2:80")]).digest());
        table.set(other.destination, None);
        table.set(web("10.0.0.2:80").destination, None);
        assert_eq!(table, Table::default());
    }

    #[test]
    fn a_port_comes_before_its_address_and_its_range() {
        let address = Route::other_ports("10.96.0.1".parse().unwrap());
        let range = Route::range("10.96.0.0/16".parse().unwrap());
        let table = Table::from_iter([range.clone(), address.clone(), web("10.0.0.1:80")]);
        let met = |socket| table.lookup(frontend(socket)).map(|route| Route::clone(route));
        assert_eq!(met("10.96.0.1:80"), Some(web("10.0.0.1:80")));
        assert_eq!(met("10.96.0.1:81"), Some(address));
        assert_eq!(met("10.96.0.2:80"), Some(range));
        assert_eq!(met("10.97.0.1:80"), None);
    }
}
