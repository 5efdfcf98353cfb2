//! Checks a packet's addresses, and tells whether it answers a flow or may start one.

use kata_routes_kernel::nft::{DataType, Expression, Rule, Shape, Value};

use super::family::{TCP, Way, is_protocol, is_type, network, transport};
use super::flows::{self, ACK, SYN};
use super::link;
use super::parts::{Layout, Subject};
use super::rules::rule;

const ROUTING_HEADER: u8 = libc::IPPROTO_ROUTING as u8;
const FRAGMENT_HEADER: u8 = libc::IPPROTO_FRAGMENT as u8;
/// A datagram's fragments leave its sender together.
const FRAGMENT_SECONDS: u32 = 2;
const ICMP_HEADER_BYTES: u32 = 8;

pub fn add(layout: &mut Layout, subject: &Subject, way: Way) {
    let family = way.family;
    let mut rules = link::divert_discovery(way);
    let is_not_own = family.among(&subject.addresses).map(|address| Expression::differs(&address)).collect::<Rule>();
    if way.is_egress() {
        // Options and routing headers can name another destination.
        let (has_route, multicast) = if family.is_ipv6() {
            (rule![Expression::load_extension(ROUTING_HEADER, 0, 1, 0)], 0xff)
        } else {
            (rule![network(0, 1, 0), Expression::differs(&[0x45])], 224)
        };
        let first_byte = network(family.source_offset + family.address.bytes, 1, 0);
        let offences =
            [rule![way.local(0), is_not_own], has_route, rule![first_byte, Expression::at_least(&[multicast])]];
        rules.extend(offences.map(|offence| rule![offence, way.goto("violation")]));
    } else {
        rules.push(rule![way.local(0), is_not_own, link::discard(subject, way.direction)]);
    }

    let answered = flows::set_name(family, way.direction.opposite());
    let is_no_syn = || rule![is_protocol(TCP), flows::tcp_flags(SYN | ACK), Expression::differs(&[SYN])];
    for may_answer in [is_no_syn()].into_iter().chain(flows::DATAGRAM_PROTOCOLS.map(is_protocol)) {
        rules.push(rule![may_answer, flows::key(way), Expression::is_in(&answered), way.goto("answer")]);
    }
    rules.push(rule![is_later_fragment(way), way.goto("fragment")]);
    rules.push(rule![is_protocol(family.icmp.protocol), Value::jump(way.chain("icmp"))]);
    if way.is_egress() {
        rules.extend(flows::overflow_answers(way, is_no_syn()).into_iter().map(|it| rule![it, way.goto("answer")]));
    }
    rules.push(rule![way.goto("initiate")]);
    layout.chain(way.name(), rules);

    let refuse = rule![Value::jump(way.chain("refuse"))];
    layout.chain(way.chain("violation"), vec![refuse, rule![link::pass(way.direction)]]);
    add_fragments(layout, way);
    add_icmp(layout, way);
}

/// Tests the field that holds a fragment's offset and whether more follow.
fn fragment_field(way: Way, ipv4_mask: u16, ipv6_mask: u16) -> Rule {
    let (load, mask) = if way.family.is_ipv6() {
        (Expression::load_extension(FRAGMENT_HEADER, 2, 2, 0), ipv6_mask)
    } else {
        (network(6, 2, 0), ipv4_mask)
    };
    rule![load, Expression::mask(&mask.to_be_bytes()), Expression::differs(&[0, 0])]
}

fn is_later_fragment(way: Way) -> Rule {
    fragment_field(way, 0x1fff, 0xfff8)
}

/// Only a datagram's first fragment has ports. The others pass if that one has.
fn add_fragments(layout: &mut Layout, way: Way) {
    let (family, set) = (way.family, way.chain("fragments"));
    let (id, load_id) = if family.is_ipv6() {
        (DataType::NUMBER, Expression::load_extension(FRAGMENT_HEADER, 4, 4, family.words()))
    } else {
        (DataType::PORT, network(4, 2, family.words()))
    };
    layout.set(&set, Shape::dynamic(DataType::concatenate(&[family.address, id])));
    let key = || rule![way.remote(0), load_id.clone()];
    // While one peer has filled that set, the others are known by their address alone.
    let overflow = way.chain("fragments-overflow");
    layout.set(&overflow, Shape::dynamic(family.address));
    let (is_first, pass) = (|| fragment_field(way, 0x2000, 0x0001), || link::pass(way.direction));
    let (mut notes, mut known) = (Vec::new(), Vec::new());
    for (set, key) in [(&set, key()), (&overflow, rule![way.remote(0)])] {
        notes.push(rule![is_first(), key.clone(), Expression::remember(set, FRAGMENT_SECONDS), pass()]);
        known.push(rule![key, Expression::is_in(set), pass()]);
    }
    layout.chain(way.chain("allow"), [notes, vec![rule![pass()]]].concat());
    layout.chain(way.chain("fragment"), [known, vec![rule![way.goto("violation")]]].concat());
}

/// What neither answers an echo nor reports on a flow comes back from these chains.
fn add_icmp(layout: &mut Layout, way: Way) {
    let (family, icmp) = (way.family, &way.family.icmp);
    let answered = Expression::is_in(&flows::set_name(family, way.direction.opposite()));
    let mut rules = vec![rule![is_type(icmp.echo_reply), flows::echo_key(way), answered, way.goto("answer")]];
    rules.extend(icmp.errors.iter().map(|kind| rule![is_type(*kind), way.goto("error")]));
    layout.chain(way.chain("icmp"), rules);

    // An error quotes a packet that went the other way. One to the pod may be a router's.
    let quoted = |offset, bytes, to| transport(ICMP_HEADER_BYTES + offset, bytes, to);
    let quoted_destination = quoted(family.source_offset + family.address.bytes, family.address.bytes, 0);
    let remote = if way.is_egress() { way.remote(0) } else { quoted_destination };
    // For each shape of the quoted packet: a test for it, and where its protocol and its transport header are.
    let shapes = if family.is_ipv6() {
        vec![(Rule::new(), 6, 40), (rule![quoted(6, 1, 0), Expression::equals(&[FRAGMENT_HEADER])], 40, 48)]
    } else {
        vec![(Rule::new(), 9, 20)]
    };
    let (ports, echo) = (family.way(way.direction.opposite()).port_offsets(), (flows::ECHO_ID, flows::ECHO_ID));
    let mut rules = Vec::new();
    for (is_shape, protocol, header) in shapes {
        let is_echo = rule![quoted(protocol, 1, 0), Expression::equals(&[icmp.protocol])];
        for (is_kind, (own_port, remote_port)) in [(Rule::new(), ports), (is_echo, echo)] {
            let key = rule![
                remote.clone(),
                quoted(protocol, 1, family.words()),
                quoted(header + own_port, 2, family.words() + 1),
                quoted(header + remote_port, 2, family.words() + 2),
            ];
            for set in [way.direction, way.direction.opposite()].map(|it| flows::set_name(family, it)) {
                let is_about_flow = rule![is_shape.clone(), is_kind.clone(), key.clone(), Expression::is_in(&set)];
                rules.push(rule![is_about_flow, link::pass(way.direction)]);
            }
        }
    }
    layout.chain(way.chain("error"), rules);
}
