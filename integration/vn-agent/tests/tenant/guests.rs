//! Port forwarding into a Kata pod with other clients than today's kubectl, and its audit records.

use serde_json::json;
use vc_harness::{Tenant, eventually, lab};
use vn_agent_integration::clients::{Kubectl, WEB_SERVER, check_python, tool};
use vn_agent_integration::installed::audit;

#[test]
fn every_transport_reaches_a_guests_loopback_and_leaves_a_record() {
    let (namespace, mut spec) = (Tenant::shared("alpha").fresh_namespace("guest"), lab::NODES[1].selector());
    spec["runtimeClassName"] = json!("kata");
    namespace.pod("p", &WEB_SERVER.replace("-p 8080", "-p 127.0.0.1:8080"), spec);
    eventually("the web server", || namespace.exec("p", "wget -qO- 127.0.0.1:8080"));

    check_python(&namespace);
    Kubectl::both(&tool("old-kubectl"), &namespace).iter().for_each(Kubectl::check_port_forward);

    let records = eventually("three records", || {
        let mut records = audit(namespace.name());
        records.retain(|record| record["action"] == "portforward");
        if records.len() == 3 { Ok(records) } else { Err(format!("{records:?}")) }
    });
    assert!(records.iter().any(|record| record["protocol"] == "websocket v4.channel.k8s.io"), "{records:?}");
    for record in records {
        assert!(record["pod"] == "p" && record["ports"] == "[8080]", "{record}");
        assert!(record["bytes_from_pod"].as_u64() > Some(100), "{record}");
        assert!(record["end"] == "completed" || record["end"] == "client-closed", "{record}");
    }
}
