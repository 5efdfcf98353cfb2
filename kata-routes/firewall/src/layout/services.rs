//! The node's table, which judges a pod's connections to Services once kube-proxy has chosen their endpoint.

use kata_routes_kernel::nft::{DataType, Expression, Hook, Shape, Value};
use kata_routes_table::{IpNet, ip_to_bytes};

use super::family::{Family, is_protocol, is_within};
use super::parts::{Layout, Subject};
use super::rules::rule;
use super::{permits, refusal};
use crate::compiler::Direction;

/// After the destination is translated, and before the source is. IPVS takes its packets out of `input` earlier.
const HOOKS: [(&str, i32, i32); 2] = [
    ("postrouting", libc::NF_INET_POST_ROUTING, libc::NF_IP_PRI_NAT_SRC - 10),
    ("input", libc::NF_INET_LOCAL_IN, libc::NF_IP_PRI_NAT_SRC + 10),
];

/// What the names of a pod's chains and sets start with. nft can't parse a name with a colon in it.
pub fn prefix(subject: &Subject) -> String {
    format!("pod-{}-", subject.addresses.first().map(ToString::to_string).unwrap_or_default().replace(':', "_"))
}

/// Empty if no pod's Services are translated on the node.
pub fn of<'a>(subjects: impl Iterator<Item = &'a Subject>) -> Layout {
    let (mut layout, mut ranges) = (Layout::default(), Vec::<IpNet>::new());
    for subject in subjects.filter(|subject| !subject.translated_ranges.is_empty()) {
        add_pod(&mut layout, subject);
        ranges.extend(&subject.translated_ranges);
    }
    ranges.sort_unstable();
    ranges.dedup();
    let mut rules = Vec::new();
    for range in ranges {
        let network = [range.network()];
        for family in Family::of_all(&network).filter(|it| layout.ruleset.sets.contains_key(&map_name(it))) {
            let is_family =
                || rule![Expression::load_meta(libc::NFT_META_NFPROTO, 0), Expression::equals(&[family.number])];
            let judge = || rule![family.source(0), Expression::verdict_map(&map_name(family))];
            let was_for_service = rule![Expression::load_original_destination(family.is_ipv6()), is_within(range)];
            let is_request = rule![Expression::load_direction(), Expression::equals(&[0])];
            rules.push(rule![is_family(), was_for_service, is_request, judge()]);
            // NodeLocal DNSCache takes a ClusterIP's packets untracked and untranslated.
            rules.push(rule![is_family(), family.destination(0), is_within(range), judge()]);
        }
    }
    for (name, number, priority) in HOOKS.into_iter().filter(|_| !rules.is_empty()) {
        let (kind, policy) = ("filter".to_owned(), libc::NF_ACCEPT as u32);
        layout.hooked_chain(name, Hook { kind, number: number as u32, priority, policy, device: None }, rules.clone());
    }
    layout
}

fn map_name(family: &Family) -> String {
    format!("pods{}", family.version)
}

fn add_pod(layout: &mut Layout, subject: &Subject) {
    let prefix = prefix(subject);
    refusal::add_verdict(layout, &prefix, subject.drops);
    for family in Family::of_all(&subject.addresses) {
        let way = family.way(Direction::Egress);
        let chain = format!("{prefix}{}", way.name());
        let mut rules = permits::rules(layout, subject, way, Direction::Egress, &Value::ACCEPT);
        for &address in subject.addresses.iter().filter(|address| family.has(**address)) {
            rules.push(rule![way.remote(0), Expression::equals(&ip_to_bytes(address)), Value::ACCEPT]);
            let pods = layout.set(&map_name(family), Shape::map(family.address, DataType::VERDICT));
            pods.elements.insert(ip_to_bytes(address), Value::goto(&chain));
        }
        // The pod's own table has judged errors about a connection.
        rules.push(rule![is_protocol(family.icmp.protocol), Value::ACCEPT]);
        rules.push(rule![Value::goto(format!("{prefix}{}", way.chain("refuse")))]);
        layout.chain(chain, rules);
        refusal::add(layout, &prefix, way);
    }
}
