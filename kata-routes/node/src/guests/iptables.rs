//! A table's IPv4 routes as text for iptables-restore, and back from iptables-save.
//!
//! The nat table forwards. What it leaves untranslated meets the filter table, which rejects and drops.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use kata_routes_table::{Action, Affinity, Destination, Frontend, Installed, IpNet, Protocol, Route, Table};

const CHAIN: &str = "KATA-ROUTES";
/// What leads to our chain, in the words of iptables-save.
const FILTER_JUMP: &str = "-A OUTPUT -m conntrack --ctstate NEW -j KATA-ROUTES";
const NAT_JUMP: &str = "-A OUTPUT -j KATA-ROUTES";

/// `routes` must be in a table's order, which is the order in which they are tried.
pub fn render<'a>(routes: impl Iterator<Item = &'a Route>) -> String {
    let (mut filter, mut nat) = (String::new(), String::new());
    for route in routes.filter(|route| route.destination.address().is_ipv4()) {
        let table = if route.backends().is_empty() { &mut filter } else { &mut nat };
        table.extend(rules(route).iter().map(|rule| format!("-A {CHAIN} {rule}\n")));
    }
    // Each table is a transaction of its own. The last one opens the start gate.
    [("filter", FILTER_JUMP, filter), ("nat", NAT_JUMP, nat)]
        .map(|(table, jump, rules)| format!("*{table}\n:{CHAIN} - [0:0]\n{jump}\n{rules}COMMIT\n"))
        .concat()
}

fn rules(route: &Route) -> Vec<String> {
    let to = match route.destination {
        Destination::Port(Frontend { address, protocol, port }) => {
            format!("-d {address}/32 -p {0} -m {0} --dport {port}", protocol.name())
        }
        Destination::Address(address) => {
            return vec![
                format!("-d {address}/32 -p tcp -j REJECT --reject-with tcp-reset"),
                format!("-d {address}/32 -j REJECT"),
            ];
        }
        Destination::Range(range) => format!("-d {range}"),
    };
    match (&route.action, route.destination) {
        (Action::Forward { backends, affinity }, _) => forward(&to, backends, *affinity),
        (Action::Reject, Destination::Port(Frontend { protocol: Protocol::Tcp, .. })) => {
            vec![format!("{to} -j REJECT --reject-with tcp-reset")]
        }
        (Action::Reject, _) => vec![format!("{to} -j REJECT")],
        (Action::Drop, _) => vec![format!("{to} -j DROP")],
    }
}

/// A rule for each backend's known clients, then one for its share of the others.
fn forward(to: &str, backends: &[SocketAddr], affinity: Option<Affinity>) -> Vec<String> {
    let (mut known, mut new) = (Vec::new(), Vec::new());
    for (index, backend) in backends.iter().enumerate() {
        let send = format!("-j DNAT --to-destination {backend}");
        let mut share = match backends.len() - index {
            1 => String::new(),
            left => format!(" -m statistic --mode random --probability {:.10}", 1.0 / left as f64),
        };
        if let Some(Affinity { group, seconds }) = affinity {
            let clients = format!("-m recent --name {group:x}-{}-{}", backend.ip(), backend.port());
            known.push(format!("{to} {clients} --update --seconds {seconds} --reap {send}"));
            share = format!("{share} {clients} --set");
        }
        new.push(format!("{to}{share} {send}"));
    }
    known.append(&mut new);
    known
}

/// The text comes from the guest, and may be anything.
pub fn parse(saved: &str) -> Installed {
    let (mut routes, mut count) = (BTreeMap::new(), 0);
    for rule in saved.lines().filter_map(|line| line.strip_prefix("-A ")?.strip_prefix(CHAIN)?.strip_prefix(' ')) {
        count += 1;
        read_rule(rule, &mut routes);
    }
    let table: Table = routes.into_iter().map(|(destination, action)| Route::new(destination, action)).collect();
    let missing = [FILTER_JUMP, NAT_JUMP].into_iter().filter(|jump| !saved.lines().any(|line| line == *jump));
    let mut faults: Vec<_> = missing.map(|jump| format!("the rule `{jump}` is missing")).collect();
    if table.routes().map(|route| rules(route).len()).sum::<usize>() != count {
        faults.push(format!("chain {CHAIN} has rules too many or too few"));
    }
    Installed { table, faults }
}

fn read_rule(rule: &str, routes: &mut BTreeMap<Destination, Action>) -> Option<()> {
    let after = |flag| rule.split(' ').skip_while(|word| *word != flag).nth(1);
    let (range, target): (IpNet, _) = (after("-d")?.parse().ok()?, after("-j")?);
    let destination = match after("--dport") {
        Some(port) => {
            let protocol = Protocol::from_name(after("-p")?)?;
            Destination::Port(Frontend { address: range.addr(), protocol, port: port.parse().ok()? })
        }
        None if target == "DROP" => Destination::Range(range),
        None => Destination::Address(range.addr()),
    };
    let action = match target {
        "REJECT" => Action::Reject,
        "DROP" => Action::Drop,
        "DNAT" => Action::Forward { backends: Vec::new(), affinity: None },
        _ => return None,
    };
    if let Action::Forward { backends, affinity } = routes.entry(destination).or_insert(action) {
        match after("--seconds") {
            Some(seconds) => {
                let group = u64::from_str_radix(after("--name")?.split('-').next()?, 16).ok()?;
                *affinity = Some(Affinity { group, seconds: seconds.parse().ok()? });
            }
            None => backends.push(after("--to-destination")?.parse().ok()?),
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    prop_compose! {
        fn route()(
            kind in 0..6,
            host in 0..4_u8,
            protocol in select(&Protocol::ALL[..]),
            backends in vec(any::<([u8; 4], u16)>().prop_map(SocketAddr::from), 1..4),
            affinity: Option<(u64, u32)>,
        ) -> Route {
            let address = [10, 96, 0, host].into();
            let port = Destination::Port(Frontend { address, protocol, port: 80 });
            let affinity = affinity.map(|(group, seconds)| Affinity { group, seconds });
            match kind {
                0 => Route::other_ports(address),
                1 => Route::range(IpNet::new(address, 29 + host).unwrap()),
                2 => Route::new(port, Action::Reject),
                3 => Route::new(port, Action::Drop),
                _ => Route::new(port, Action::Forward { backends, affinity }),
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn rules_are_read_back_and_a_lost_one_is_noticed(routes in vec(route(), 0..9), lost: prop::sample::Index) {
            let table = Table::from_iter(routes);
            let text = render(table.routes().map(AsRef::as_ref));
            prop_assert_eq!(&parse(&text).table, &table);
            prop_assert_eq!(parse(&text).faults, [""; 0]);

            let mut rules: Vec<_> = text.lines().filter(|line| line.starts_with("-A")).collect();
            rules.remove(lost.index(rules.len()));
            let damaged = parse(&rules.join("\n"));
            prop_assert!(damaged.table != table || !damaged.faults.is_empty());
        }

        #[test]
        fn a_stray_rule_is_a_fault(rule in "(-d |-j |DNAT |--dport |--name |10.0.0.1/32 |é|[0-9] ){0,9}") {
            let text = render(std::iter::empty()) + "-A KATA-ROUTES " + &rule;
            prop_assert_eq!(parse(&text).faults.len(), 1);
        }
    }
}
