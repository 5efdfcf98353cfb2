//! What stands in for conntrack: a pod's own sets of flows, so that no pod can fill another's.
//!
//! A flow is the other end's address, the protocol, the pod's port and the other end's. A set holds 65,535.

use kata_routes_kernel::nft::{DataType, Expression, Rule, Shape};

use super::family::{Family, TCP, Way, is_protocol, protocol, transport};
use super::parts::Layout;
use super::rules::rule;
use crate::compiler::Direction;

const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;
/// The offset of an echo's identifier, which stands for both ports.
pub const ECHO_ID: u32 = 4;

/// As in conntrack.
const ESTABLISHED_SECONDS: u32 = 5 * 24 * 60 * 60;
const RESET_SECONDS: u32 = 10;
const OPENING_OR_CLOSING_SECONDS: u32 = 60;
const DATAGRAM_SECONDS: u32 = 120;
/// Until a client has sent data, its address may be forged.
const ACCEPTED_SECONDS: u32 = 15 * 60;
const OVERFLOW_SECONDS: u32 = 60 * 60;
/// Where Linux starts to choose a client's port. Servers, node ports and tunnels listen below it.
const FIRST_EPHEMERAL_PORT: u16 = 32_768;
pub const DATAGRAM_PROTOCOLS: [u8; 2] = [libc::IPPROTO_UDP as u8, libc::IPPROTO_SCTP as u8];

/// Of the connections that were started in this direction.
pub fn set_name(family: &Family, direction: Direction) -> String {
    format!("{direction}{}-flows", family.version)
}

pub fn key(way: Way) -> Rule {
    key_with_ports(way, way.port_offsets())
}

pub fn echo_key(way: Way) -> Rule {
    key_with_ports(way, (ECHO_ID, ECHO_ID))
}

fn key_with_ports(way: Way, (own, remote): (u32, u32)) -> Rule {
    let words = way.family.words();
    rule![client_key(way), transport(own, 2, words + 1), transport(remote, 2, words + 2)]
}

fn client_key(way: Way) -> Rule {
    rule![way.remote(0), protocol(way.family.words())]
}

/// While one client has filled a server's set, the others are known by address and protocol alone.
fn overflow_name(family: &Family) -> String {
    format!("ingress{}-overflow", family.version)
}

/// Those that send from a port where a server could be are known by that port too.
fn low_ports_name(family: &Family) -> String {
    format!("ingress{}-overflow-ports", family.version)
}

fn client_port_key(way: Way) -> Rule {
    rule![client_key(way), transport(way.port_offsets().1, 2, way.family.words() + 1)]
}

/// The packets that count as answers without an exact flow. None can reach a server that has not sent from that port.
pub fn overflow_answers(way: Way, is_no_syn: Rule) -> Vec<Rule> {
    let has_overflowed = || rule![client_key(way), Expression::is_in(&overflow_name(way.family))];
    let to_client = || rule![transport(2, 2, 0), Expression::at_least(&FIRST_EPHEMERAL_PORT.to_be_bytes())];
    let mut answers = vec![rule![is_no_syn, has_overflowed()]];
    for number in DATAGRAM_PROTOCOLS {
        answers.push(rule![is_protocol(number), to_client(), has_overflowed()]);
        answers.push(rule![is_protocol(number), client_port_key(way), Expression::is_in(&low_ports_name(way.family))]);
    }
    answers
}

pub fn tcp_flags(mask: u8) -> Rule {
    rule![transport(13, 1, 0), Expression::mask(&[mask])]
}

pub fn add(layout: &mut Layout, way: Way) {
    let (family, own_set) = (way.family, set_name(way.family, way.direction));
    let client = DataType::concatenate(&[family.address, DataType::PROTOCOL]);
    layout.set(&own_set, Shape::dynamic(DataType::concatenate(&[client, DataType::PORT, DataType::PORT])));
    layout.set(&overflow_name(family), Shape::dynamic(client));
    layout.set(&low_ports_name(family), Shape::dynamic(DataType::concatenate(&[client, DataType::PORT])));

    let mut answered = renewals(way, way.direction.opposite());
    answered.push(rule![way.goto("allow")]);
    layout.chain(way.chain("answered"), answered);

    // Only if the set is full does a packet with ports get past the renewals.
    let mut initiated = renewals(way, way.direction);
    if way.is_egress() {
        let with_ports = [libc::IPPROTO_TCP, libc::IPPROTO_UDP, libc::IPPROTO_SCTP];
        initiated.extend(with_ports.map(|number| rule![is_protocol(number as u8), way.goto("violation")]));
    } else {
        initiated.push(rule![client_key(way), Expression::remember(&overflow_name(family), OVERFLOW_SECONDS)]);
        for number in DATAGRAM_PROTOCOLS {
            let is_low = rule![transport(0, 2, 0), Expression::at_most(&(FIRST_EPHEMERAL_PORT - 1).to_be_bytes())];
            let note = Expression::remember(&low_ports_name(family), DATAGRAM_SECONDS);
            initiated.push(rule![is_protocol(number), is_low, client_port_key(way), note]);
        }
    }
    initiated.push(rule![way.goto("allow")]);
    layout.chain(way.chain("initiated"), initiated);
}

/// Any packet can start a flow, so a connection that is older than the table goes on.
fn renewals(way: Way, started: Direction) -> Vec<Rule> {
    let set = set_name(way.family, started);
    let renew = |seconds| rule![key(way), Expression::remember(&set, seconds), way.goto("allow")];
    let has = |mask, flags| rule![is_protocol(TCP), tcp_flags(mask), Expression::equals(&[flags])];
    let accepted = if started == Direction::Egress { ESTABLISHED_SECONDS } else { ACCEPTED_SECONDS };
    // The bare ACK that follows the last FIN must not bring the long time back.
    let keep = rule![key(way), Expression::remember_if_new(&set, ESTABLISHED_SECONDS), way.goto("allow")];
    let echo = rule![echo_key(way), Expression::remember(&set, DATAGRAM_SECONDS), way.goto("allow")];
    vec![
        rule![has(FIN | SYN | RST | PSH, 0), keep],
        rule![has(FIN | SYN | RST, 0), renew(ESTABLISHED_SECONDS)],
        rule![has(RST, RST), renew(RESET_SECONDS)],
        rule![has(SYN | ACK, SYN | ACK), renew(accepted)],
        rule![is_protocol(TCP), renew(OPENING_OR_CLOSING_SECONDS)],
        rule![is_protocol(libc::IPPROTO_UDP as u8), renew(DATAGRAM_SECONDS)],
        rule![is_protocol(libc::IPPROTO_SCTP as u8), renew(DATAGRAM_SECONDS)],
        rule![is_protocol(way.family.icmp.protocol), echo],
    ]
}
