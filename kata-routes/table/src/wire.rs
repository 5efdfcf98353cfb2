//! Routes to and from their protobuf form. Whatever is decoded is checked: neither end can make the other panic.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use vc_proto::route::Action as WireAction;

use crate::{Action, Affinity, Destination, Frontend, Protocol, Route};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a route has a malformed {0}")]
pub struct Malformed(&'static str);

pub fn ip_to_bytes(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

pub fn ip_from_bytes(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn pack(sockets: &[SocketAddr]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(sockets.len() * 6);
    for socket in sockets {
        packed.extend(ip_to_bytes(socket.ip()));
        packed.extend(socket.port().to_be_bytes());
    }
    packed
}

fn unpack(packed: &[u8], family: IpAddr) -> Result<Vec<SocketAddr>, Malformed> {
    let address_bytes = if family.is_ipv4() { 4 } else { 16 };
    let socket = |bytes: &[u8]| {
        let (address, port) = bytes.split_at_checked(address_bytes)?;
        Some(SocketAddr::new(ip_from_bytes(address)?, u16::from_be_bytes(port.try_into().ok()?)))
    };
    packed.chunks(address_bytes + 2).map(socket).collect::<Option<_>>().ok_or(Malformed("list of endpoints"))
}

impl From<Destination> for vc_proto::Destination {
    fn from(destination: Destination) -> Self {
        let whole = Self { address: ip_to_bytes(destination.address()), ..Self::default() };
        match destination {
            Destination::Port(frontend) => {
                Self { protocol: frontend.protocol as i32, port: frontend.port.into(), ..whole }
            }
            Destination::Address(_) => whole,
            Destination::Range(range) => Self { prefix_length: Some(range.prefix_len().into()), ..whole },
        }
    }
}

impl TryFrom<vc_proto::Destination> for Destination {
    type Error = Malformed;

    fn try_from(wire: vc_proto::Destination) -> Result<Self, Malformed> {
        let address = ip_from_bytes(&wire.address).ok_or(Malformed("address"))?;
        if let Some(length) = wire.prefix_length {
            let range = u8::try_from(length).ok().and_then(|length| IpNet::new(address, length).ok());
            return range.map(|range| Self::Range(range.trunc())).ok_or(Malformed("prefix length"));
        }
        if wire.protocol == 0 {
            return Ok(Self::Address(address));
        }
        let protocol = u8::try_from(wire.protocol).ok().and_then(Protocol::from_number).ok_or(Malformed("protocol"))?;
        let port = wire.port.try_into().map_err(|_| Malformed("port"))?;
        Ok(Self::Port(Frontend { address, protocol, port }))
    }
}

impl From<&Route> for vc_proto::Route {
    fn from(route: &Route) -> Self {
        let (action, affinity) = match route.action {
            Action::Forward { affinity, .. } => (WireAction::Forward, affinity),
            Action::Reject => (WireAction::Reject, None),
            Action::Drop => (WireAction::Drop, None),
        };
        Self {
            destination: Some(route.destination.into()),
            action: action.into(),
            backends: pack(route.backends()),
            draining: pack(&route.draining),
            affinity: affinity.map(|Affinity { group, seconds }| vc_proto::Affinity { group, seconds }),
        }
    }
}

impl TryFrom<vc_proto::Route> for Route {
    type Error = Malformed;

    fn try_from(mut wire: vc_proto::Route) -> Result<Self, Malformed> {
        let destination = Destination::try_from(wire.destination.take().ok_or(Malformed("destination"))?)?;
        let action = match (destination, wire.action()) {
            (Destination::Port(frontend), WireAction::Forward) if !wire.backends.is_empty() => Action::Forward {
                backends: unpack(&wire.backends, frontend.address)?,
                affinity: wire.affinity.map(|vc_proto::Affinity { group, seconds }| Affinity { group, seconds }),
            },
            (Destination::Port(_) | Destination::Address(_), WireAction::Reject) => Action::Reject,
            (Destination::Port(_) | Destination::Range(_), WireAction::Drop) => Action::Drop,
            _ => return Err(Malformed("action")),
        };
        Ok(Self { destination, action, draining: unpack(&wire.draining, destination.address())? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn bytes(lengths: &'static [usize]) -> impl Strategy<Value = Vec<u8>> {
        select(lengths).prop_flat_map(|length| vec(any::<u8>(), length))
    }

    prop_compose! {
        fn wire_route()(
            address in bytes(&[4, 4, 16, 16, 5]),
            protocol in select(&[0, 6, 17, 132, 1, -1][..]),
            port in 0..70_000_u32,
            prefix_length in proptest::option::weighted(0.2, 0..140_u32),
            action in 0..5,
            backends in bytes(&[0, 6, 18, 36, 7]),
            draining in bytes(&[0, 0, 18, 3]),
            affinity in any::<Option<(u64, u32)>>(),
        ) -> vc_proto::Route {
            let destination = Some(vc_proto::Destination { address, protocol, port, prefix_length });
            let affinity = affinity.map(|(group, seconds)| vc_proto::Affinity { group, seconds });
            vc_proto::Route { destination, action, backends, draining, affinity }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4000, ..ProptestConfig::default() })]

        #[test]
        fn any_message_is_refused_or_gives_a_sound_route(wire in wire_route()) {
            if let Ok(route) = Route::try_from(wire) {
                let is_ipv4 = route.destination.address().is_ipv4();
                prop_assert!(route.backends().iter().all(|backend| backend.is_ipv4() == is_ipv4));
                prop_assert_eq!(Route::try_from(vc_proto::Route::from(&route)), Ok(route));
            }
        }
    }
}
