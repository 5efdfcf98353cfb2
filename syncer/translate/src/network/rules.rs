//! Translates a tenant's NetworkPolicy, so that it allows what it did and what the boundary allows, and no more.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::peers::{self, Bounds, DNS_PORT, Direction, ip_peer};
use crate::Profile;
use crate::json::{Json, Strings, selects};
use crate::metadata::namespace_selector;
use crate::policy::ranges::{Block, is_link_local, is_special};
use crate::{Refusal, refuse};

/// A rule of two bytes becomes one of several hundred.
const MAX_ENTRIES: usize = 1000;
/// How many addresses of the tenant's pods one policy may list, over all of its rules.
pub const MAX_OWN_ADDRESSES: usize = 2000;

/// One rule of a tenant's policy.
pub struct Rule<'a> {
    direction: Direction,
    rule: &'a Value,
    pub blocks: Vec<Block>,
}

impl<'a> Rule<'a> {
    pub fn new(direction: Direction, rule: &'a Value) -> Self {
        let peers = rule[direction.names().2].items().iter();
        let blocks = peers.filter_map(|peer| Block::deserialize(&peer["ipBlock"]).ok()).map(Block::canonical);
        Self { direction, rule, blocks: blocks.collect() }
    }

    fn peers(&self) -> &'a [Value] {
        self.rule[self.direction.names().2].items()
    }

    pub fn ports(&self) -> &'a [Value] {
        self.rule["ports"].items()
    }

    pub fn names_addresses(&self) -> bool {
        self.peers().is_empty() || !self.blocks.is_empty()
    }

    /// Whether it leaves out no address that a pod could have.
    pub fn is_for_everyone(&self) -> bool {
        let spares_pods = |range: &IpNet| is_link_local(range.network()) && is_link_local(range.broadcast());
        self.peers().is_empty()
            || self.blocks.iter().any(|block| block.cidr.prefix_len() == 0 && block.except.iter().all(spares_pods))
    }

    fn lists_pods(&self) -> bool {
        !self.blocks.is_empty() && !self.is_for_everyone()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.blocks.iter().any(|block| block.contains(address))
    }

    /// Whether it allows this one port, going by the number or name alone.
    pub fn covers(&self, port: &Value) -> bool {
        let covers = |own: &Value| {
            let range = own["port"].as_u64().map(|first| first..=own["endPort"].as_u64().unwrap_or(first));
            let is_in_range = range.zip(port["port"].as_u64()).is_some_and(|(range, number)| range.contains(&number));
            protocol(own) == protocol(port) && (own["port"].is_null() || own["port"] == port["port"] || is_in_range)
        };
        self.ports().is_empty() || self.ports().iter().any(covers)
    }

    /// The peers for the addresses within `limits` that it allows.
    pub fn cut(&self, limits: &[Block]) -> Vec<Value> {
        if self.peers().is_empty() {
            return limits.iter().cloned().map(ip_peer).collect();
        }
        let parts = limits.iter().flat_map(|limit| self.blocks.iter().filter_map(|block| limit.intersection(block)));
        parts.map(ip_peer).collect()
    }

    /// A rule of the same direction, unless it has no peers and so would allow everyone.
    pub fn with(&self, peers: Vec<Value>, ports: Value) -> Option<Value> {
        (!peers.is_empty()).then(|| {
            let mut rule = json!({self.direction.names().2: peers});
            rule.set_or_omit("ports", ports);
            rule
        })
    }

    /// A rule for what it allows of these addresses and ports.
    fn narrowed_to(&self, limits: &[Block], ports: &Value) -> Option<Value> {
        let ports: Vec<Value> = ports.items().iter().filter(|port| self.covers(port)).cloned().collect();
        if ports.is_empty() { None } else { self.with(self.cut(limits), ports.into()) }
    }
}

pub fn protocol(port: &Value) -> &str {
    port["protocol"].as_str().unwrap_or("TCP")
}

/// How many ranges these blocks name.
pub fn weight(blocks: &[Block]) -> usize {
    blocks.iter().map(|block| 1 + block.except.len()).sum()
}

pub fn check(spec: &Value) -> Result<(), Refusal> {
    let entries = Direction::BOTH
        .map(Direction::names)
        .into_iter()
        .flat_map(|(_, rules, peers)| spec[rules].items().iter().map(move |rule| rule[peers].items().len().max(1)));
    if entries.sum::<usize>() > MAX_ENTRIES {
        refuse!("a NetworkPolicy can have at most {MAX_ENTRIES} peers, and a rule without any counts as one");
    }
    Ok(())
}

pub fn directions(spec: &Value) -> impl Iterator<Item = Direction> {
    Direction::BOTH
        .into_iter()
        .filter(|direction| spec["policyTypes"].items().iter().any(|it| it == direction.names().0))
}

fn rules_listing_pods(spec: &Value) -> impl Iterator<Item = Rule<'_>> {
    let rules = |direction: Direction| spec[direction.names().1].items().iter().map(move |it| Rule::new(direction, it));
    directions(spec).flat_map(rules).filter(Rule::lists_pods)
}

/// The blocks in which the addresses of the tenant's pods are looked for, each time that one changes.
pub fn blocks_for_pods(spec: &Value) -> Vec<Block> {
    let blocks: Vec<Block> = rules_listing_pods(spec).flat_map(|rule| rule.blocks).collect();
    if weight(&blocks) <= MAX_ENTRIES { blocks } else { Vec::new() }
}

/// Whether the policy has room for this many addresses in each rule that might list them.
pub fn has_room_for(spec: &Value, addresses: usize) -> bool {
    rules_listing_pods(spec).count() * addresses <= MAX_OWN_ADDRESSES
}

/// The labels for a pod with these labels, in a namespace with these policies.
pub fn isolation_labels(specs: &[Value], labels: &Strings) -> Vec<&'static str> {
    let selecting = specs.iter().filter(|spec| spec["podSelector"].is_null() || selects(&spec["podSelector"], labels));
    let mut found: Vec<&str> = selecting.flat_map(directions).map(Direction::label).collect();
    found.sort_unstable();
    found.dedup();
    found
}

/// Builds the spec anew, since an unknown field could only allow more. `own` are addresses of the tenant's pods.
pub fn translate(bounds: &Bounds<'_>, spec: &Value, own: &[IpAddr]) -> Value {
    let mut copy =
        json!({"podSelector": {}, "policyTypes": directions(spec).map(|it| it.names().0).collect::<Value>()});
    if !spec["podSelector"].is_null() {
        copy.set("podSelector", bounds.profile.filter.pod_selector(&spec["podSelector"]));
    }
    for direction in directions(spec) {
        let field = direction.names().1;
        let rules = spec[field].items().iter().flat_map(|it| within_boundary(bounds, &Rule::new(direction, it), own));
        copy.set_or_omit(field, rules.collect::<Value>());
    }
    copy
}

/// The rules for the super cluster that stand for one rule of a tenant.
pub fn within_boundary(bounds: &Bounds<'_>, rule: &Rule<'_>, own: &[IpAddr]) -> Vec<Value> {
    let (profile, ports) = (bounds.profile, Value::from(rule.ports()));
    let selectors = rule.peers().iter().filter(|peer| peer["ipBlock"].is_null());
    let mut allowed: Vec<Value> = selectors.filter_map(|peer| selector_peer(profile, peer)).collect();
    if !profile.policy.network.isolated {
        if rule.peers().is_empty() {
            return vec![if rule.ports().is_empty() { json!({}) } else { json!({"ports": ports}) }];
        }
        allowed.extend(rule.blocks.iter().cloned().map(ip_peer));
        return rule.with(allowed, ports).into_iter().collect();
    }

    let api_server: Option<IpAddr> = profile.api_server.host.parse().ok();
    if rule.is_for_everyone() {
        allowed.push(peers::own_pods(profile));
        allowed.extend(peers::neighbours(profile, rule.direction));
    } else {
        if api_server.is_some_and(|address| rule.contains(address)) {
            allowed.push(peers::api_server(profile));
        }
        // The block itself would match other tenants' pods too, under some network plugins.
        let named: Vec<IpNet> =
            own.iter().copied().filter(|address| rule.contains(*address)).map(IpNet::from).collect();
        allowed.extend(IpNet::aggregate(&named).iter().map(ip_peer));
    }
    allowed.extend(rule.cut(&bounds.outside));

    let mut rules = Vec::from_iter(rule.with(allowed, ports));
    if rule.direction == Direction::Egress {
        let resolvers = bounds.survey.blocks(&profile.policy.network.resolvers, &[]);
        rules.extend(rule.narrowed_to(&resolvers, &peers::ports(DNS_PORT, &["UDP", "TCP"])));
        // An import's author chooses this address, but the syncer has found that author's apiserver on this very port.
        // A name could be made to lead elsewhere afterwards.
        let imported = api_server.filter(|address| !profile.api_server.is_service && !is_special(*address));
        let imported = Vec::from_iter(imported.map(|address| Block::from(&IpNet::from(address.to_canonical()))));
        rules.extend(rule.narrowed_to(&imported, &peers::ports(profile.api_server.port, &["TCP"])));
    }
    rules
}

fn selector_peer(profile: &Profile, peer: &Value) -> Option<Value> {
    let mut copy = Value::Null;
    copy.set("podSelector", profile.filter.pod_selector(&peer["podSelector"]));
    if !peer["namespaceSelector"].is_null() {
        copy.set("namespaceSelector", namespace_selector(&peer["namespaceSelector"], &profile.uid));
    }
    (!copy.is_null()).then_some(copy)
}
