//! Reads routes out of a ruleset. It skips what it can't explain; laying the result out again shows what that was.

use std::net::SocketAddr;

use kata_routes_kernel::nft::{Chain, Expression, Rule, Ruleset, Value};
use kata_routes_table::{Action, Affinity, Destination, Frontend, IpNet, Protocol, Route, Table, ip_from_bytes};

use super::layout::{self, FAMILIES, Family};

pub fn routes(ruleset: &Ruleset) -> Table {
    let elements = |set: &str| ruleset.sets.get(set).into_iter().flat_map(|set| &set.elements);
    let ports = FAMILIES.iter().flat_map(|family| {
        elements(family.services).filter_map(move |(key, verdict)| {
            let frontend = frontend(key)?;
            Some(Route::new(Destination::Port(frontend), action(ruleset, family, frontend, verdict)?))
        })
    });
    let addresses = FAMILIES.iter().flat_map(|family| elements(family.cluster_ips));
    let addresses = addresses.filter_map(|(key, _)| ip_from_bytes(key)).map(Route::other_ports);
    let output = ruleset.chains.get(layout::OUTPUT).into_iter().flat_map(|chain| &chain.rules);
    ports.chain(addresses).chain(output.filter_map(range).map(Route::range)).collect()
}

fn frontend(key: &[u8]) -> Option<Frontend> {
    let (address, &[protocol, _, _, _, high, low, _, _]) = key.split_last_chunk()?;
    let port = u16::from_be_bytes([high, low]);
    Some(Frontend { address: ip_from_bytes(address)?, protocol: Protocol::from_number(protocol)?, port })
}

fn action(ruleset: &Ruleset, family: &Family, frontend: Frontend, verdict: &Value) -> Option<Action> {
    let Value::Verdict { chain: Some(chain), .. } = verdict else {
        return (*verdict == Value::DROP).then_some(Action::Drop);
    };
    if chain == layout::REFUSE {
        return Some(Action::Reject);
    }
    let (mut backends, affinity) = match chain.strip_prefix("pick") {
        Some(picker) => (spread(ruleset, family, frontend, picker.split_once('-')?.1.parse().ok()?)?, None),
        None => sticky(ruleset.chains.get(chain)?)?,
    };
    backends.retain(|backend| backend.is_ipv4() == frontend.address.is_ipv4());
    (!backends.is_empty()).then_some(Action::Forward { backends, affinity })
}

fn spread(ruleset: &Ruleset, family: &Family, frontend: Frontend, count: u16) -> Option<Vec<SocketAddr>> {
    let endpoints = &ruleset.sets.get(family.endpoints)?.elements;
    let backend = |index| {
        let Value::Bytes(value) = endpoints.get(&layout::endpoint_key(frontend, index))? else { return None };
        let (address, port) = value.split_at_checked(family.address.bytes as usize)?;
        socket(address, port)
    };
    Some((0..count.into()).filter_map(backend).collect())
}

fn sticky(chain: &Chain) -> Option<(Vec<SocketAddr>, Option<Affinity>)> {
    let (clients, time) = chain.rules.first()?.iter().find_map(Expression::remembered)?;
    let group = u64::from_str_radix(clients.split('-').nth(1)?, 16).ok()?;
    let backend = |rule: &Rule| {
        let mut loads = rule.iter().filter_map(Expression::loaded_bytes);
        socket(&loads.next()?, &loads.next()?)
    };
    let backends = chain.rules.iter().take(chain.rules.len() / 2).filter_map(backend).collect();
    Some((backends, Some(Affinity { group, seconds: time.as_secs().try_into().ok()? })))
}

fn range(rule: &Rule) -> Option<IpNet> {
    let mask = ip_from_bytes(&rule.iter().find_map(Expression::masked_bytes)?)?;
    let network = ip_from_bytes(&rule.iter().rev().find_map(Expression::compared_bytes)?)?;
    IpNet::with_netmask(network, mask).ok()
}

fn socket(address: &[u8], port: &[u8]) -> Option<SocketAddr> {
    Some(SocketAddr::new(ip_from_bytes(address)?, u16::from_be_bytes(*port.first_chunk()?)))
}
