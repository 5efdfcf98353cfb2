//! Restarts, tampering and guests that misbehave.

use std::fs;

use kata_routes_integration::{Guest, Node, Site, Tenant, backend, endpoints, resident_mebibytes};
use serde_json::json;
use stand_in_shim::DENY_IPTABLES;
use vc_harness::{DEADLINE, Run, eventually, eventually_eq};
use vc_proto::Commit;

use crate::Scene;
use crate::peers::{Director, Vice, misbehave};
use crate::semantics::stock_scene;

const SNAPSHOTS: &str = r#"kata_routes_updates_total{kind="snapshot"}"#;

#[test]
fn rules_connections_and_affinity_outlive_both_daemons() {
    let mut scene = Scene::new("kata");
    let service = scene.service("web", json!({"sessionAffinity": "ClientIP"}), endpoints(1..=50));
    let doomed = scene.service("doomed", json!({}), endpoints([1]));
    let mut connection = scene.guest.connect_within(DEADLINE, service.port(80)).unwrap();
    (scene.node.daemon, scene.guest.daemon) = (None, None);
    assert_eq!(scene.guest.tcp(service.port(80)), Ok(connection.backend));

    doomed.delete();
    scene.guest.start_daemon("ca.crt");
    scene.node.start("1h");
    scene.settle();
    assert!(scene.guest.is_dropped(doomed.port(80)));
    scene.guest.start_daemon("ca.crt");
    scene.settle();
    assert!(connection.echoes());
    assert_eq!(scene.guest.tcp(service.port(80)), Ok(connection.backend));
}

#[test]
fn a_guest_repairs_its_table_and_route_by_itself_and_leaves_other_tables_alone() {
    let mut scene = Scene::new("kata");
    let mesh = |verb| format!("nft {verb} table ip mesh");
    let rule = "nft add chain ip mesh out '{ type nat hook output priority -100; }'; nft add rule ip mesh out tcp dport 9 redirect";
    let foreign = scene.guest.network.shell(&format!("{}; {rule}; {}", mesh("add"), mesh("list")));
    let service = scene.service("web", json!({}), endpoints([2]));
    scene.node.daemon = None;
    for damage in [
        "nft delete table inet kata-routes",
        "nft flush table inet kata-routes",
        "nft flush map inet kata-routes endpoints4",
        "nft insert rule inet kata-routes output drop",
        "nft add table inet kata-routes '{ flags dormant; }'",
        "nft add chain inet kata-routes output '{ policy drop; }'; nft flush chain inet kata-routes output",
        "ip route del 10.96.0.0/16",
        "nft flush ruleset",
    ] {
        assert_eq!(scene.guest.network.shell(&mesh("list")), foreign, "before {damage}");
        scene.guest.network.shell(damage);
        let connect = || scene.guest.connect_within(std::time::Duration::from_millis(200), service.port(80));
        assert_eq!(eventually(damage, connect).backend, backend(2));
    }
    scene.node.start("1h");
    scene.settle();
    assert_eq!(scene.guest.status(&scene.node)["repairs"], 1);
}

#[test]
fn a_scan_repairs_iptables_rules_and_is_quiet_otherwise() {
    let mut scene = stock_scene();
    scene.settle();
    scene.node.start("200ms");
    let service = scene.service("web", json!({"sessionAffinity": "ClientIP"}), endpoints([2, 3]));
    eventually_eq("a scan", true, || scene.guest.status(&scene.node)["scanSeconds"].is_number());
    assert_eq!(scene.guest.status(&scene.node)["repairs"], 0);
    scene.guest.network.shell("iptables -t nat -F");
    eventually_eq("the repair", true, || scene.guest.udp(service.port(80)).ask().is_ok());
    assert_eq!(scene.guest.status(&scene.node)["repairs"], 1);
}

#[test]
fn changes_travel_as_deltas_until_a_gap_brings_a_snapshot() {
    let scene = Scene::new("kata");
    let service = scene.service("web", json!({}), endpoints([1]));
    scene.set_endpoints(&service, endpoints([2]));
    assert_eq!(scene.node.metric(SNAPSHOTS), 1.0);

    let generation = scene.guest.status(&scene.node)["generation"].as_u64().unwrap();
    let director = Director::connect(&scene.guest);
    // First the right generation with the wrong contents, then the wrong generation.
    for (generation, snapshots) in [(generation, 2.0), (1 << 40, 3.0)] {
        director.apply(Vec::new(), Some(Commit { base: None, generation, digest: 0 })).unwrap();
        scene.settle();
        assert_eq!(scene.guest.tcp(service.port(80)), Ok(backend(2)));
        assert_eq!(scene.node.metric(SNAPSHOTS), snapshots);
    }
}

#[test]
fn each_side_refuses_the_wrong_peer() {
    let mut scene = Scene::new("kata");
    scene.settle();
    scene.guest.start_daemon("other-ca.crt");
    scene.await_error("trust");

    let state = scene.guest.sandbox.folder.join("state");
    fs::write(state.join("sandbox"), "another").unwrap();
    scene.guest.start_daemon("ca.crt");
    scene.await_error("belongs to another sandbox");

    fs::remove_dir_all(state).unwrap();
    scene.guest.start_daemon("ca.crt");
    scene.await_error("identity has changed");
}

#[test]
fn guests_that_misbehave_delay_no_other_and_cost_no_memory() {
    let scene = Scene::new("kata");
    let service = scene.service("web", json!({}), endpoints([1]));
    let frozen = Guest::boot(&scene.node, &scene.tenant, "kata");
    frozen.settle(&scene.node, &scene.tenant);
    let signal = |name: &str| frozen.network.shell(&format!("kill -{name} {}", frozen.daemon.as_ref().unwrap().id()));
    signal("STOP");
    let memory = || resident_mebibytes(scene.node.daemon.as_ref().unwrap());
    let before = memory();
    let rogues = [Vice::Silence, Vice::Noise, Vice::HugeAcknowledgement, Vice::EndlessInspection].map(|vice| {
        let guest = Guest::sandbox(&scene.node);
        let task = misbehave(&guest, vice);
        guest.schedule(&scene.node, &scene.tenant, "kata");
        (guest, task)
    });
    for number in 2..=5 {
        scene.set_endpoints(&service, endpoints([number]));
        assert_eq!(scene.guest.tcp(service.port(80)), Ok(backend(number)));
    }
    assert_eq!(frozen.tcp(service.port(80)), Ok(backend(1)));
    assert!(frozen.status(&scene.node)["lagSeconds"].as_f64().unwrap() > 0.0);
    signal("CONT");
    eventually_eq("the frozen guest to catch up", Ok(backend(5)), || frozen.tcp(service.port(80)));

    for (rogue, _) in &rogues[1..3] {
        eventually_eq("its failure", "failing", || rogue.status(&scene.node)["state"].take());
    }
    let (liar, _) = &rogues[3];
    eventually_eq("its words, made harmless", " [2Jboo", || liar.status(&scene.node)["lastError"].take());
    assert!(scene.node.cli(&["show", &liar.pod, "-n", &scene.tenant.namespace]).fails().contains("far more rules"));
    assert!(memory() < before + 16.0, "{} MiB, from {before}", memory());
}

#[test]
fn an_event_says_why_rules_are_missing() {
    let (node, tenant) = (Node::started(), Tenant::create());
    let (bare, denied) = (Guest::sandbox(&node), Guest::sandbox(&node));
    fs::write(denied.sandbox.folder.join(DENY_IPTABLES), "").unwrap();
    bare.schedule(&node, &tenant, "kata");
    denied.schedule(&node, &tenant, "stock");
    for (guest, words) in [(&bare, "is it in the guest image?"), (&denied, "SetIPTablesRequest")] {
        let path =
            format!("/api/v1/namespaces/{}/events?fieldSelector=involvedObject.name={}", tenant.namespace, guest.pod);
        let message = eventually("the event", || {
            Site::get().request("GET", &path, json!({}))["items"][0]["message"].as_str().map(String::from).ok_or("none")
        });
        assert!(message.contains(words), "{message}");
    }
    eventually_eq("the metric", 2.0, || node.metric(r#"kata_routes_guests{state="failing"}"#));
}

#[test]
fn too_many_rules_for_the_agent_are_refused() {
    let scene = stock_scene();
    let ports: Vec<_> = (1..=50).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    let (small, spec) = (scene.service("small", json!({}), endpoints([1])), json!({ "ports": ports }));
    scene.tenant.service("large", spec, endpoints(1..=1000));
    scene.await_error("4 MiB");
    assert_eq!(scene.guest.tcp(small.port(80)), Ok(backend(1)));
}
