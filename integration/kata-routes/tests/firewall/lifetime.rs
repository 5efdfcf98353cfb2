//! The rules outlive the daemon and the apiserver, are repaired, and come and go with the mode.

use kata_routes_integration::{NetworkNamespace, Pod, Wiring};
use rustix::process::Signal;
use serde_json::json;
use vc_harness::{Process, eventually, eventually_eq};

use crate::probe::{Line, check, check_eventually, refused_throughout};
use crate::scene::{Scene, Shop, WIRINGS, refused};

const REPAIRS: &str = "kata_routes_firewall_repairs_total";

fn open_lines(shop: &Shop) -> Vec<Line> {
    shop.pairs.iter().flat_map(|pair| Line::open(&pair.client, &pair.server)).collect()
}

#[track_caller]
fn assert_carry(lines: &[Line], when: &str) {
    lines.iter().for_each(|line| line.assert_carries(when));
}

/// Runs `work` on the shop's node, while all that its policies refuse is tried again and again.
#[track_caller]
fn stays_closed(shop: &mut Shop, what: &str, work: impl FnOnce(&mut Scene) + Send) {
    let Shop { pairs, outsider, scene, .. } = shop;
    refused_throughout(what, &refused(pairs, outsider), || work(scene));
}

#[test]
fn rules_and_connections_outlive_the_daemon() {
    let mut shop = Shop::enforced(&WIRINGS);
    let lines = open_lines(&shop);
    for signal in [Signal::KILL, Signal::TERM] {
        let mut daemon = shop.scene.node.daemon.take().unwrap();
        Process::with_id(daemon.id()).signal(signal).unwrap();
        daemon.wait().unwrap();
        assert_carry(&lines, "without a daemon");
        shop.check("without a daemon");
        stays_closed(&mut shop, "during the restart", |scene| {
            scene.node.start_firewall("enforce");
            scene.node.await_ready();
            scene.settle();
        });
        assert_carry(&lines, "after the restart");
        shop.check("after the restart");
    }
    assert_eq!(shop.scene.node.metric(REPAIRS), 0.0, "nothing was altered");
}

/// The node's packets to it are dropped, so that it is as silent as a frozen one, but only for this test.
#[test]
fn rules_outlive_an_outage_of_the_apiserver_and_a_restart_during_it() {
    let mut shop = Shop::enforced(&WIRINGS);
    let lines = open_lines(&shop);
    shop.scene.node.network().shell(
        "nft 'add table ip outage; add chain ip outage out { type filter hook output priority 0; }
              add rule ip outage out tcp dport 6443 counter drop'",
    );
    shop.tenant.policy("unheard-of", json!({"podSelector": {"matchLabels": {"role": "none"}}}));
    shop.check("during the outage");
    let (network, table) = shop.table_of(&shop.pairs[0].server.pod);
    network.shell(&format!("nft delete table {table}"));
    check_eventually("a repair during the outage", &shop.allowed(), &shop.refused());
    lines.iter().for_each(|line| line.assert_resumes("after that repair"));

    stays_closed(&mut shop, "with a daemon that has heard nothing", |scene| {
        scene.node.start_firewall("enforce");
        eventually("the daemon to try the apiserver", || {
            let sockets = scene.node.network().shell("ss -Htn state syn-sent dport = 6443");
            if sockets.is_empty() { Err("it has not") } else { Ok(()) }
        });
    });
    assert_carry(&lines, "during the outage");
    shop.check("with a daemon that has heard nothing");
    stays_closed(&mut shop, "as the apiserver comes back", |scene| {
        scene.node.network().shell("nft delete table ip outage");
        scene.settle();
    });
    assert_carry(&lines, "after the outage");
    shop.check("after the outage");
}

/// Runs `command` for each chain, set or map of a table, with `$1` as its kind and `$2` as its name.
fn for_each(kinds: &str, table: &str, command: &str) -> String {
    format!(
        "nft --terse list table {table} | awk '$1 ~ /^({kinds})$/ && $3 == \"{{\" {{print $1, $2}}' |
           while read -r line; do set -- $line; echo \"{command}\"; done | nft -f -"
    )
}

#[test]
fn altered_rules_are_repaired() {
    let shop = Shop::enforced(&WIRINGS);
    type Script = fn(&str) -> String;
    let damages: [(&str, Script); 5] = [
        ("a deleted table", |table| format!("nft delete table {table}")),
        ("flushed chains", |table| format!("nft flush table {table}")),
        ("flushed sets", |table| for_each("set|map", table, &format!("flush $1 {table} $2"))),
        ("inserted rules", |table| for_each("chain", table, &format!("insert rule {table} $2 accept"))),
        ("a dormant table", |table| format!("nft add table {table} '{{ flags dormant; }}'")),
    ];
    let repaired = |what: &str, places: &[(&NetworkNamespace, String)]| {
        let before = shop.scene.node.metric(REPAIRS);
        places.iter().for_each(|(network, script)| drop(network.shell(script)));
        eventually_eq(&format!("the repair of {what} to be counted"), true, || {
            shop.scene.node.metric(REPAIRS) > before
        });
        check_eventually(&format!("the repair of {what}"), &shop.allowed(), &shop.refused());
    };
    for (what, script) in damages {
        let tables = shop.pairs.iter().map(|pair| shop.table_of(&pair.server.pod));
        repaired(what, &Vec::from_iter(tables.map(|(network, table)| (network, script(&table)))));
    }
    let guests = [&shop.pairs[1].client.pod, &shop.pairs[1].server.pod].map(|pod| pod.sandbox_network());
    let unfilter = |link| format!("tc filter delete dev {link} parent ffff: priority 1");
    repaired("removed filters", &[(guests[0], unfilter("eth0")), (guests[1], unfilter("tap0_kata"))]);
    repaired("a node's flushed ruleset", &[(shop.scene.node.network(), "nft flush ruleset".to_owned())]);
}

/// The firewall's tables and filters, wherever they might be.
fn traces(shop: &Shop) -> String {
    let pods = shop.pairs.iter().flat_map(|pair| [&pair.client.pod, &pair.server.pod]);
    let script = "{ nft list tables; for link in eth0 tap0_kata; do tc filter show dev $link ingress || :; done; } |
        grep -E 'kata-routes-|pref 1 ' || :";
    pods.map(|pod| pod.sandbox_network()).chain([shop.scene.node.network()]).map(|it| it.shell(script)).collect()
}

#[test]
fn turning_it_on_and_off_cuts_no_allowed_connection() {
    let mut shop = Shop::new("off", &WIRINGS);
    let lines = open_lines(&shop);
    assert_eq!(traces(&shop), "");
    check("while it is off", &shop.all(), &[]);

    shop.scene.node.start_firewall("enforce");
    shop.scene.node.await_ready();
    shop.check("once the daemon is ready");
    lines.iter().for_each(|line| line.assert_resumes("once it is on"));
    assert!(traces(&shop).contains("pref 1 ") && traces(&shop).contains("kata-routes-pod-"));

    shop.scene.node.start_firewall("off");
    shop.scene.node.await_ready();
    assert_eq!(traces(&shop), "");
    assert_carry(&lines, "once it is off again");
    check("once it is off again", &shop.all(), &[]);
}

#[test]
fn audit_counts_and_drops_nothing() {
    let mut shop = Shop::enforced(&WIRINGS);
    let lines = open_lines(&shop);
    shop.scene.node.start_firewall("audit");
    shop.scene.node.await_ready();
    assert_carry(&lines, "under audit");
    let (node, tenant) = (&shop.scene.node, &shop.tenant);
    let drops = || node.metric(&format!(r#"kata_routes_firewall_drops_total{{tenant="default/{}"}}"#, tenant.name));
    let (before, refused) = (drops(), shop.refused());
    check("under audit", &shop.all(), &[]);
    eventually_eq("each to be counted", true, || drops() >= before + f64::from(u16::try_from(refused.len()).unwrap()));
    let _passes_its_gate = Pod::start(node, Wiring::Tcfilter, tenant, json!({}));

    shop.scene.node.start_firewall("enforce");
    shop.scene.node.await_ready();
    assert_carry(&lines, "after the audit");
    shop.check("after the audit");
}
