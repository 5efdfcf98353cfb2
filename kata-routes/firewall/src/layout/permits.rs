//! The rules that stand for NetworkPolicies. Addresses are set elements, so most changes touch no rule.

use std::sync::Arc;

use kata_routes_kernel::nft::{DataType, Expression, Rule, Shape, Value};
use kata_routes_table::ip_to_bytes;

use super::family::{Family, Way, is_protocol, is_within, protocol, transport};
use super::parts::{Layout, Subject};
use super::rules::rule;
use crate::compiler::{Direction, Group, Member, Permit, PortRange, Ranges, Remote};

pub fn add(layout: &mut Layout, subject: &Subject, way: Way) {
    let mut answer = with_exemptions(layout, subject, way, way.direction.opposite(), &way.goto("answered"));
    answer.push(rule![way.goto("initiate")]);
    layout.chain(way.chain("answer"), answer);

    let mut initiate = with_exemptions(layout, subject, way, way.direction, &way.goto("initiated"));
    initiate.extend([rule![Value::jump(way.chain("refuse"))], rule![way.goto("initiated")]]);
    layout.chain(way.chain("initiate"), initiate);
}

/// The node may always connect to its pods, and a connection to a Service is judged once it has an endpoint.
fn with_exemptions(layout: &mut Layout, subject: &Subject, way: Way, started: Direction, then: &Value) -> Vec<Rule> {
    let family = way.family;
    let exemptions: Vec<Rule> = match started {
        Direction::Ingress => family.among(&subject.node_addresses).map(|it| rule![Expression::equals(&it)]).collect(),
        Direction::Egress => {
            let ranges = subject.translated_ranges.iter().filter(|range| family.has(range.network()));
            ranges
                .map(|range| rule![is_within(*range), protocol(0), Expression::differs(&[family.icmp.protocol])])
                .collect()
        }
    };
    let mut all = rules(layout, subject, way, started, then);
    all.extend(exemptions.into_iter().map(|is_exempt| rule![way.remote(0), is_exempt, then.clone()]));
    all
}

/// Gives the verdict `then` to the packets of allowed connections that were `started` in that direction.
pub fn rules(layout: &mut Layout, subject: &Subject, way: Way, started: Direction, then: &Value) -> Vec<Rule> {
    let Some(permits) = subject.rights.permits(started) else { return vec![rule![then.clone()]] };
    let server_port = if way.direction == started { 2 } else { 0 };
    let mut rules = Vec::new();
    for Permit { remote, ports, .. } in permits {
        let Some(is_peer) = is_peer(layout, way, remote, server_port) else { continue };
        let ports = ports
            .as_ref()
            .map_or(vec![Rule::new()], |ports| ports.iter().map(|range| is_port(*range, server_port)).collect());
        rules.extend(ports.into_iter().map(|is_port| rule![is_port, is_peer.clone(), then.clone()]));
    }
    rules
}

fn is_port(PortRange { protocol, first, last }: PortRange, offset: u32) -> Rule {
    let (from, to) = (Expression::at_least(&first.to_be_bytes()), Expression::at_most(&last.to_be_bytes()));
    rule![is_protocol(protocol as u8), transport(offset, 2, 0), from, to]
}

/// `None` if no address of this family can be.
fn is_peer(layout: &mut Layout, way: Way, remote: &Remote, server_port: u32) -> Option<Rule> {
    Some(match remote {
        Remote::Anyone => Rule::new(),
        Remote::Pods(group) => {
            let port = group.has_ports().then(|| transport(server_port, 2, way.family.words()));
            rule![way.remote(0), Rule::from_iter(port), Expression::is_in(&group_set(layout, way.family, group))]
        }
        Remote::Addresses { ranges, except } => {
            ranges.iter().find(|(first, _)| way.family.has(*first))?;
            let strangers = group_set(layout, way.family, except);
            let blocks = interval_set(layout, way.family, &strangers.replace("strangers", "blocks"), ranges);
            rule![way.remote(0), Expression::is_in(&blocks), Expression::is_not_in(&strangers)]
        }
    })
}

fn group_set(layout: &mut Layout, family: &'static Family, group: &Arc<Group>) -> String {
    let name = format!("{}-{}", group.name, family.version);
    let key = if group.has_ports() { DataType::concatenate(&[family.address, DataType::PORT]) } else { family.address };
    layout.set(&name, Shape { key, ..Shape::default() });
    layout.groups.insert(name.clone(), (group.clone(), family));
    name
}

/// A member's key in its group's set for this family.
pub fn element(group: &Group, family: &Family, (address, port): Member) -> Option<Vec<u8>> {
    let port = (u32::from(port) << 16).to_be_bytes();
    family.has(address).then(|| [&ip_to_bytes(address)[..], if group.has_ports() { &port[..] } else { &[] }].concat())
}

fn interval_set(layout: &mut Layout, family: &Family, name: &str, ranges: &Ranges) -> String {
    let set = layout.set(name, Shape { flags: libc::NFT_SET_INTERVAL as u32, key: family.address, value: None });
    for (first, last) in ranges.iter().filter(|(first, _)| family.has(*first)) {
        set.elements.insert(ip_to_bytes(first), Value::None);
        set.elements.extend(Ranges::after(last).map(|end| (ip_to_bytes(end), Value::IntervalEnd)));
    }
    name.to_owned()
}
