//! Translates a tenant's NetworkPolicy, so that it allows what it did and what the boundary allows, and no more.

use serde::Deserialize;
use serde_json::{Value, json};

use super::boundary::{self, Direction, ip_peer};
use crate::json::{Json, Strings, selects};
use crate::metadata::namespace_selector;
use crate::policy::ranges::Block;
use crate::policy::{Refusal, refuse};
use crate::tenant::Profile;

/// A rule of two bytes becomes one of several hundred.
const MAX_ENTRIES: usize = 1000;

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

fn directions(spec: &Value) -> impl Iterator<Item = Direction> {
    Direction::BOTH
        .into_iter()
        .filter(|direction| spec["policyTypes"].items().iter().any(|it| it == direction.names().0))
}

/// The labels for a pod with these labels, in a namespace with these policies.
pub fn isolation_labels(specs: &[Value], labels: &Strings) -> Vec<&'static str> {
    let selecting = specs.iter().filter(|spec| spec["podSelector"].is_null() || selects(&spec["podSelector"], labels));
    let mut found: Vec<&str> = selecting.flat_map(directions).map(Direction::label).collect();
    found.sort_unstable();
    found.dedup();
    found
}

/// Builds the spec anew, since an unknown field could only allow more.
pub fn translate(profile: &Profile, spec: &Value) -> Value {
    let mut copy =
        json!({"podSelector": {}, "policyTypes": directions(spec).map(|it| it.names().0).collect::<Value>()});
    if !spec["podSelector"].is_null() {
        copy.set("podSelector", profile.filter.pod_selector(&spec["podSelector"]));
    }
    for direction in directions(spec) {
        let field = direction.names().1;
        let rules = spec[field].items().iter().flat_map(|rule| within_boundary(profile, direction, rule));
        copy.set_or_omit(field, rules.collect::<Value>());
    }
    copy
}

/// The rules for the super cluster that stand for one rule of a tenant.
pub fn within_boundary(profile: &Profile, direction: Direction, rule: &Value) -> Vec<Value> {
    let (field, network) = (direction.names().2, &profile.policy.network);
    let peers = rule[field].items();
    let with_peers = |peers: Vec<Value>, ports: &Value| {
        let mut rule = json!({});
        rule.set_or_omit(field, peers);
        rule.set_or_omit("ports", ports.clone());
        rule
    };
    let selectors =
        peers.iter().filter(|peer| peer["ipBlock"].is_null()).filter_map(|peer| selector_peer(profile, peer));
    let blocks: Vec<Block> =
        peers.iter().filter_map(|peer| Block::deserialize(&peer["ipBlock"]).ok()).map(Block::canonical).collect();
    let mut allowed: Vec<Value> = selectors.collect();
    if !network.isolated {
        allowed.extend(blocks.into_iter().map(ip_peer));
        return (peers.is_empty() || !allowed.is_empty())
            .then(|| with_peers(allowed, &rule["ports"]))
            .into_iter()
            .collect();
    }

    let cut = |limits: Vec<Block>| -> Vec<Value> {
        let parts = limits.iter().flat_map(|limit| blocks.iter().filter_map(|block| limit.intersection(block)));
        if peers.is_empty() { limits.iter().cloned().map(ip_peer).collect() } else { parts.map(ip_peer).collect() }
    };
    // Kubernetes leaves open whether an ipBlock matches pods. Here it does if it leaves out no address at all.
    if peers.is_empty() || blocks.iter().any(|block| block.cidr.prefix_len() == 0 && block.except.is_empty()) {
        allowed.push(boundary::own_pods(profile));
        allowed.extend(boundary::neighbours(profile, direction));
    } else if profile.api_server.host.parse().is_ok_and(|address| blocks.iter().any(|block| block.contains(address))) {
        allowed.push(boundary::api_server(profile));
    }
    allowed.extend(cut(network.outside()));

    // A rule that is left without peers would allow everyone.
    let mut rules: Vec<Value> =
        (!allowed.is_empty()).then(|| with_peers(allowed, &rule["ports"])).into_iter().collect();
    let resolvers = cut(network.resolvers.iter().map(Block::from).collect());
    let protocols: Vec<&str> = ["UDP", "TCP"].into_iter().filter(|protocol| allows_dns(rule, protocol)).collect();
    if direction == Direction::Egress && !resolvers.is_empty() && !protocols.is_empty() {
        rules.push(with_peers(resolvers, &boundary::ports(53, &protocols)));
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

fn allows_dns(rule: &Value, protocol: &str) -> bool {
    let covers = |port: &Value| {
        let range = port["port"].as_u64().map(|first| first..=port["endPort"].as_u64().unwrap_or(first));
        port["protocol"].as_str().unwrap_or("TCP") == protocol
            && (port["port"].is_null() || range.is_some_and(|it| it.contains(&53)))
    };
    rule["ports"].items().is_empty() || rule["ports"].items().iter().any(covers)
}
