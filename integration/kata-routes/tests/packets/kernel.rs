//! What updates leave in the kernel, as `nft` reads it.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use kata_routes_integration::{Guest, Node, backend, backend6};
use kata_routes_table::{Action, Affinity, Destination, Frontend, IpNet, Protocol, Route, Table};
use nftables::helper::{DEFAULT_ARGS, DEFAULT_NFT, get_current_ruleset_raw};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::Value;
use vc_proto::Commit;

use crate::peers::Director;

type Changes = Vec<(Destination, Option<Route>)>;

fn directed_guest(node: &Node) -> (Guest, Director) {
    let mut guest = Guest::sandbox(node);
    guest.start_daemon("ca.crt");
    let director = Director::connect(&guest);
    (guest, director)
}

/// Every object, without what depends on history: handles, and the order of chains, sets and elements.
fn ruleset(guest: &Guest) -> BTreeSet<String> {
    let listed = guest.network.enter(|| get_current_ruleset_raw(DEFAULT_NFT, DEFAULT_ARGS)).unwrap();
    // The crate's schema has no map whose value is a concatenation.
    let listed: Value = serde_json::from_str(&listed).unwrap();
    let mut places = std::collections::HashMap::<String, usize>::new();
    let objects = listed["nftables"].as_array().unwrap().iter().map(|object| {
        let mut object = object.clone();
        for body in object.as_object_mut().unwrap().values_mut() {
            body["handle"] = body["chain"].as_str().map_or(Value::Null, |chain| {
                (*places.entry(chain.to_owned()).and_modify(|place| *place += 1).or_default()).into()
            });
            if let Some(elements) = body["elem"].as_array_mut() {
                elements.sort_by_key(Value::to_string);
            }
        }
        object.to_string()
    });
    objects.collect()
}

fn snapshot(director: &Director, table: &Table) {
    let changes = table.routes().map(|route| (route.destination, Some(Route::clone(route)))).collect();
    director.apply(changes, Some(Commit { base: None, generation: 1, digest: table.digest() })).unwrap();
}

prop_compose! {
    fn change()(
        (kind, host, is_ipv6) in (0..12, 1..3_u16, any::<bool>()),
        protocol in select(&Protocol::ALL[..]),
        numbers in btree_set(1..5_u16, 1..4),
        affinity in proptest::option::weighted(0.3, (0..2_u64, 60..62_u32)),
        present in proptest::bool::weighted(0.7),
    ) -> (Destination, Option<Route>) {
        let address: IpAddr = if is_ipv6 { [0xfd00, 0x96, 0, 0, 0, 0, host, 0].into() } else { [10, 96, host as u8, 0].into() };
        let port = Destination::Port(Frontend { address, protocol, port: 80 });
        let backends = numbers.into_iter().map(if is_ipv6 { backend6 } else { backend }).collect();
        let affinity = affinity.map(|(group, seconds)| Affinity { group, seconds });
        let route = match kind {
            0 => Route::range(IpNet::new(address, if is_ipv6 { 113 } else { 25 }).unwrap()),
            1 => Route::other_ports(address),
            2 => Route::new(port, Action::Reject),
            3 => Route::new(port, Action::Drop),
            _ => Route::new(port, Action::Forward { backends, affinity }),
        };
        (route.destination, present.then_some(route))
    }
}

#[test]
fn any_run_of_deltas_leaves_the_kernel_as_the_final_snapshot_would() {
    let node = Node::create();
    let ((stepwise, steps), (at_once, once)) = (directed_guest(&node), directed_guest(&node));
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 20,
        max_shrink_iters: 50,
        failure_persistence: None,
        ..Default::default()
    };
    let outcome = TestRunner::new(config).run(&vec(vec(change(), 1..6), 1..25), |deltas: Vec<Changes>| {
        let mut table = Table::default();
        snapshot(&steps, &table);
        for (base, changes) in (1..).zip(deltas) {
            changes.iter().for_each(|(to, route)| drop(table.set(*to, route.clone().map(Arc::new))));
            let commit = Commit { base: Some(base), generation: base + 1, digest: table.digest() };
            prop_assert_eq!(steps.apply(changes, Some(commit)).unwrap().generation, base + 1);
        }
        snapshot(&once, &Table::default());
        snapshot(&once, &table);
        prop_assert_eq!(ruleset(&stepwise), ruleset(&at_once));
        let routes = |guest: &Guest| guest.network.shell("ip route show proto 107; ip -6 route show proto 107");
        prop_assert_eq!(routes(&stepwise), routes(&at_once));
        prop_assert_eq!(steps.scan().repairs, 0);
        Ok(())
    });
    outcome.unwrap();
    let log = std::fs::read_to_string(stepwise.sandbox.folder.join("log")).unwrap();
    assert!(
        !log.contains("refused") && !log.contains("repaired"),
        "no delta may need the fallback to a whole comparison: {log}"
    );
}

#[test]
fn an_update_is_installed_whole_or_not_at_all() {
    let node = Node::create();
    let (guest, director) = directed_guest(&node);
    let web = |to: SocketAddr| {
        let port = Destination::Port(Frontend::new("10.96.0.7:80".parse().unwrap(), Protocol::Tcp));
        Route::new(port, Action::Forward { backends: vec![to], affinity: None })
    };
    snapshot(&director, &Table::from_iter([web(backend(1))]));
    let before = ruleset(&guest);
    let element = r#"[{"concat":["10.96.0.7","tcp",80,0]},{"concat":["10.200.0.1",8080]}]"#;
    assert!(before.iter().any(|object| object.contains(element)), "{before:#?}");

    let (changes, digest) =
        (vec![(web(backend(2)).destination, Some(web(backend(2))))], Table::from_iter([web(backend(2))]).digest());
    assert!(director.apply(changes.clone(), None).is_err());
    for (base, digest) in [(7, digest), (1, digest + 1)] {
        let commit = Commit { base: Some(base), generation: 8, digest };
        assert_eq!(director.apply(changes.clone(), Some(commit)).unwrap().generation, 1);
    }
    assert_eq!(ruleset(&guest), before);
}
