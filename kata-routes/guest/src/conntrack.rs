//! Ends UDP flows that lead nowhere. UDP has no close, so a busy client would keep such a flow alive for ever.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;

use kata_routes_kernel::netlink::{Attributes, Header, Messages, Socket};
use kata_routes_table::{Destination, Frontend, Protocol, Route, Table, ip_from_bytes};

/// From `linux/netfilter/nfnetlink_conntrack.h`.
const GET: i32 = 1;
const DELETE: i32 = 2;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const ID: u16 = 12;
const ZONE: u16 = 18;
const TUPLE_ADDRESSES: u16 = 1;
const TUPLE_PORTS: u16 = 2;
const PROTOCOL_NUMBER: u16 = 1;

/// The attributes of one end of a tuple.
struct End {
    ipv4: u16,
    ipv6: u16,
    port: u16,
}

const SOURCE: End = End { ipv4: 1, ipv6: 3, port: 2 };
const TARGET: End = End { ipv4: 2, ipv6: 4, port: 3 };

/// Deletes the stale flows to those of `changed` that are UDP ports.
pub fn sweep(socket: &mut Socket, table: &Table, changed: impl Iterator<Item = Destination>) -> io::Result<()> {
    let is_udp = |to: &Destination| matches!(to, Destination::Port(Frontend { protocol: Protocol::Udp, .. }));
    let changed: HashSet<_> = changed.filter(is_udp).collect();
    if changed.is_empty() {
        return Ok(());
    }
    let mut deletions = Vec::new();
    let list = Header::new(libc::NFNL_SUBSYS_CTNETLINK, GET, libc::AF_UNSPEC as u8).with(libc::NLM_F_DUMP);
    socket.exchange(&Messages::one(list, |_| {}), |flow| {
        if let (Some(aim), Some(peer)) = (end(flow, ORIGINAL, &TARGET), end(flow, REPLY, &SOURCE))
            && changed.contains(&Destination::Port(aim))
            && is_stale(aim.socket(), peer.socket(), table.get(Destination::Port(aim)).map(AsRef::as_ref))
        {
            deletions.push(deletion(flow, aim));
        }
    })?;
    deletions.iter().try_for_each(|deletion| match socket.exchange(deletion, |_| {}) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    })
}

/// Whether a flow that was aimed at `aim` and is answered by `peer` has to go.
fn is_stale(aim: SocketAddr, peer: SocketAddr, route: Option<&Route>) -> bool {
    let (backends, draining) = route.map_or((&[][..], &[][..]), |route| (route.backends(), &route.draining));
    let serves = backends.contains(&peer) || draining.contains(&peer);
    let translated = peer != aim;
    !serves && (translated || !backends.is_empty())
}

fn end(flow: Attributes, direction: u16, end: &End) -> Option<Frontend> {
    let tuple = flow.get(direction)?;
    let (addresses, ports) = (tuple.get(TUPLE_ADDRESSES)?, tuple.get(TUPLE_PORTS)?);
    Some(Frontend {
        address: ip_from_bytes(addresses.get(end.ipv4).or_else(|| addresses.get(end.ipv6))?.0)?,
        protocol: Protocol::from_number(u8::from_be_bytes(ports.array(PROTOCOL_NUMBER)?))?,
        port: u16::from_be_bytes(ports.array(end.port)?),
    })
}

/// The id spares a newer flow that has taken the same tuple.
fn deletion(flow: Attributes, aim: Frontend) -> Messages {
    let family = if aim.address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    Messages::one(Header::new(libc::NFNL_SUBSYS_CTNETLINK, DELETE, family as u8), |message| {
        for (kind, value) in flow.iter().filter(|(kind, _)| [ORIGINAL, ID, ZONE].contains(kind)) {
            message.bytes(kind, value.0);
        }
    })
}
