//! The one call that carries a guest's deltas.

use kata_routes_integration::{Guest, Node, Tenant, backend, endpoints};
use serde_json::json;
use vc_harness::eventually;

use crate::Scene;
use crate::peers::{Vice, misbehave};

#[test]
fn deltas_follow_each_other_with_no_snapshot_or_failure() {
    let scene = Scene::new("kata");
    let service = scene.service("web", json!({}), endpoints([1]));
    assert!(scene.guest.status(&scene.node)["capabilities"].as_array().unwrap().contains(&json!("update-stream")));
    let series = [r#"kata_routes_updates_total{kind="snapshot"}"#, "kata_routes_failures_total"];
    let before = series.map(|name| scene.node.metric(name));
    for number in 2..=5 {
        scene.set_endpoints(&service, endpoints([number]));
        assert_eq!(scene.guest.tcp(service.port(80)), Ok(backend(number)));
    }
    assert_eq!(series.map(|name| scene.node.metric(name)), before);
}

#[test]
fn a_guest_that_acknowledges_unasked_is_cut_off() {
    let (node, tenant) = (Node::started(), Tenant::create());
    let (guest, service) = (Guest::sandbox(&node), tenant.service("web", json!({}), endpoints([1])));
    let _rogue = misbehave(&guest, Vice::EndlessAcknowledgements);
    guest.schedule(&node, &tenant, "kata");
    let mut number = 1;
    eventually("its failure", || {
        number += 1;
        service.set_endpoints(endpoints([number]));
        let status = guest.status(&node);
        if status["lastError"] == "the guest acknowledges updates that it was not sent" { Ok(()) } else { Err(status) }
    });
}
