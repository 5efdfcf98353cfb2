//! The chains that frames meet first: a pod speaks only IP, and only for itself.

use std::net::{IpAddr, Ipv6Addr};

use kata_routes_kernel::nft::{DataType, Expression, Hook, Rule, Shape, Value};
use vc_tenancy::gate::ALL_CLEAR;

use super::family::{Family, IPV4, IPV6, Way, is_protocol, is_type, network, transport};
use super::parts::{Layout, Subject};
use super::refusal;
use super::rules::rule;
use crate::compiler::Direction;

const ARP: [u8; 2] = (libc::ETH_P_ARP as u16).to_be_bytes();
/// Ethernet and IPv4, with the lengths of their addresses.
const ARP_FORMAT: [u8; 6] = [0, 1, 8, 0, 6, 4];

/// The ICMPv6 types of multicast listener and neighbour discovery.
const LISTENER_QUERY: u8 = 130;
const LISTENER_REPORTS: [u8; 3] = [131, 132, 143];
const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
const REDIRECT: u8 = 137;
/// The hosts that have shown themselves to be on the link. Discovery to any other address would be a way out.
const NEIGHBOURS: &str = "neighbours6";
const NEIGHBOUR_SECONDS: u32 = 24 * 60 * 60;

/// Where one of a pod's interfaces is caught.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub mac: [u8; 6],
    /// By [`Direction`].
    pub taps: [Tap; 2],
    /// Whether the start gate's all-clear comes by this way.
    pub carries_all_clear: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tap {
    pub link: String,
    pub passage: Passage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passage {
    /// Frames that the link receives, which then go their usual way.
    Received,
    Sent,
    /// Frames that it receives, which go nowhere unless we send them out of the link with this index.
    Forwarded(u32),
}

/// The end of all that is allowed.
pub fn pass(direction: Direction) -> Value {
    Value::goto(format!("{direction}-pass"))
}

/// The end of what is no attempt to connect and so is not counted, such as multicast on the link.
pub fn discard(subject: &Subject, direction: Direction) -> Value {
    if subject.drops { Value::DROP } else { pass(direction) }
}

pub fn add(layout: &mut Layout, subject: &Subject, attachment: &Attachment, direction: Direction) {
    let Tap { link, passage } = &attachment.taps[direction as usize];
    let number = if *passage == Passage::Sent { libc::NF_NETDEV_EGRESS } else { libc::NF_NETDEV_INGRESS };
    let (kind, policy, device) = ("filter".to_owned(), libc::NF_DROP as u32, Some(link.clone()));
    let rules = match direction {
        Direction::Ingress => to_pod(subject, attachment),
        Direction::Egress => from_pod(subject, attachment.mac),
    };
    layout.hooked_chain(
        direction.to_string(),
        Hook { kind, number: number as u32, priority: 0, policy, device },
        rules,
    );
    let onwards = match passage {
        Passage::Forwarded(index) => rule![Expression::load_bytes(&index.to_ne_bytes(), 0), Expression::forward()],
        Passage::Received | Passage::Sent => rule![Value::ACCEPT],
    };
    layout.chain(format!("{direction}-pass"), vec![onwards]);
    if subject.addresses.iter().any(IpAddr::is_ipv6) {
        layout.set(NEIGHBOURS, Shape::dynamic(DataType::IPV6)).limit = Some(4096);
        match direction {
            Direction::Ingress => add_discovery_to_pod(layout, subject),
            Direction::Egress => add_discovery_from_pod(layout, subject, attachment.mac),
        }
    }
}

/// Sends the ICMPv6 of discovery, whose addresses follow other rules, to its own chain.
pub fn divert_discovery(way: Way) -> Vec<Rule> {
    let is_icmp = || rule![is_protocol(IPV6.icmp.protocol), transport(0, 1, 0)];
    let (first, last) = (Expression::at_least(&[LISTENER_QUERY]), Expression::at_most(&[LISTENER_REPORTS[2]]));
    way.family.is_ipv6().then(|| rule![is_icmp(), first, last, way.goto("discovery")]).into_iter().collect()
}

/// The kernel puts a VLAN tag that it has taken off back for this, so a tagged frame has no type that we know.
fn frame(offset: u32, bytes: &[u8]) -> Rule {
    let load = Expression::load_header(libc::NFT_PAYLOAD_LL_HEADER, offset, bytes.len() as u32, 0);
    rule![load, Expression::equals(bytes)]
}

fn to_pod(subject: &Subject, attachment: &Attachment) -> Vec<Rule> {
    let (direction, mut rules) = (Direction::Ingress, Vec::new());
    let is_a = |family: &Family| frame(12, &family.ether_type.to_be_bytes());
    if attachment.carries_all_clear {
        let addresses = rule![network(12, 8, 0), Expression::equals(&[[0; 4], ALL_CLEAR.ip().octets()].concat())];
        let port = rule![transport(2, 2, 0), Expression::equals(&ALL_CLEAR.port().to_be_bytes())];
        rules.push(rule![addresses, is_a(&IPV4), is_protocol(libc::IPPROTO_UDP as u8), port, pass(direction)]);
    }
    rules.extend(Family::of_all(&subject.addresses).map(|it| rule![is_a(it), Value::goto(it.way(direction).name())]));
    rules.extend([rule![frame(12, &ARP), pass(direction)], rule![discard(subject, direction)]]);
    rules
}

fn from_pod(subject: &Subject, mac: [u8; 6]) -> Vec<Rule> {
    let direction = Direction::Egress;
    let own_frame = |ether_type: [u8; 2]| frame(6, &[&mac[..], &ether_type].concat());
    let mut rules = Vec::new();
    for family in [&IPV4, &IPV6] {
        // Linux sends IPv6 discovery even where it has only IPv4.
        let has_address = family.among(&subject.addresses).next().is_some();
        let verdict = if has_address { Value::goto(family.way(direction).name()) } else { discard(subject, direction) };
        rules.push(rule![own_frame(family.ether_type.to_be_bytes()), verdict]);
    }
    for address in IPV4.among(&subject.addresses) {
        let format = rule![network(0, 6, 0), Expression::equals(&ARP_FORMAT)];
        let sender = rule![network(8, 10, 0), Expression::equals(&[&mac[..], &address].concat())];
        rules.push(rule![own_frame(ARP), format, sender, pass(direction)]);
    }
    rules.extend([rule![Value::jump(refusal::VERDICT)], rule![pass(direction)]]);
    rules
}

/// No router has forwarded it.
fn is_from_this_link() -> Rule {
    rule![network(7, 1, 0), Expression::equals(&[255])]
}

fn add_discovery_to_pod(layout: &mut Layout, subject: &Subject) {
    let way = IPV6.way(Direction::Ingress);
    let mut rules = Vec::new();
    for kind in [NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT, ROUTER_ADVERTISEMENT] {
        let note = Expression::remember(NEIGHBOURS, NEIGHBOUR_SECONDS);
        rules.push(rule![is_type(kind), is_from_this_link(), way.remote(0), note]);
        rules.push(rule![is_type(kind), is_from_this_link(), pass(way.direction)]);
    }
    rules.push(rule![
        is_type(LISTENER_QUERY),
        way.local(0),
        Expression::at_least(&LINK_MULTICAST),
        pass(way.direction)
    ]);
    rules.push(rule![is_type(REDIRECT), way.goto("violation")]);
    rules.push(rule![discard(subject, way.direction)]);
    layout.chain(way.chain("discovery"), rules);
}

const LINK_MULTICAST: [u8; 16] = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0).octets();

fn add_discovery_from_pod(layout: &mut Layout, subject: &Subject, [a, b, c, d, e, f]: [u8; 6]) {
    let way = IPV6.way(Direction::Egress);
    let link_local = vec![0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f];
    let own: Vec<_> = IPV6.among(&subject.addresses).chain([link_local]).collect();
    let is_from = |address: &[u8]| rule![way.local(0), Expression::equals(address)];
    let is_about = |address: &[u8]| rule![transport(8, 16, 0), Expression::equals(address)];
    let starts_with = |prefix: &[u8]| rule![network(24, 2, 0), Expression::equals(&prefix[..2])];

    let on_link = way.goto("on-link");
    let destinations = [
        rule![starts_with(&LINK_MULTICAST), on_link.clone()],
        rule![starts_with(&[0xfe, 0x80]), on_link.clone()],
        rule![way.remote(0), Expression::is_in(NEIGHBOURS), on_link],
        rule![discard(subject, way.direction)],
    ];
    layout.chain(way.chain("discovery"), destinations.into());

    let (nobody, mut allowed) = ([0; 16], Vec::new());
    for address in &own {
        allowed
            .extend([NEIGHBOUR_SOLICITATION, ROUTER_SOLICITATION].map(|kind| rule![is_type(kind), is_from(address)]));
        // Duplicate address detection. For another's address it would keep that one from being taken up.
        allowed.push(rule![is_type(NEIGHBOUR_SOLICITATION), is_from(&nobody), is_about(address)]);
        allowed.extend(own.iter().map(|it| rule![is_type(NEIGHBOUR_ADVERTISEMENT), is_from(address), is_about(it)]));
    }
    allowed.extend(LISTENER_REPORTS.map(|kind| rule![is_type(kind), starts_with(&LINK_MULTICAST)]));
    let mut rules: Vec<_> = allowed.into_iter().map(|condition| rule![condition, pass(way.direction)]).collect();
    rules.push(rule![way.goto("violation")]);
    layout.chain(way.chain("on-link"), rules);
}
