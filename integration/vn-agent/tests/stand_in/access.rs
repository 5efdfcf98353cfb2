use serde_json::json;
use vc_harness::{eventually, eventually_eq};
use vc_tenancy::keys;
use vn_agent_integration::{Authority, Caller, World};

use crate::{failure, setup};

const LOGS: &str = "/containerLogs/shop/web/app";

#[test]
fn only_the_pinned_certificate_gets_anything() {
    let (world, (guest, agent, caller)) = (World::shared(), setup("pinned", &[]));
    let same_name_and_ca = world.authority.issue(&guest.cluster_key);
    let same_name = Authority::generate().issue(&guest.cluster_key);
    for identity in [Some(&same_name_and_ca), Some(&same_name), None] {
        let error = Caller::new(agent.address, &world.authority.pem(), identity).get(LOGS).unwrap_err().to_string();
        assert!(error.contains("alert") || error.contains("reset"), "{error}");
    }
    assert_eq!(agent.kubelet.requests(), [""; 0]);
    assert_eq!(caller.get(LOGS).unwrap().status, 200);
    assert!(agent.metrics().contains("vn_agent_failed_handshakes_total 3\n"));
}

#[test]
fn a_rotation_keeps_sessions_and_retires_the_old_certificate() {
    let (world, (guest, agent, old)) = (World::shared(), setup("rotating", &[]));
    let (mut session, resuming) = (old.exec(&["cat"]), old.resuming());
    assert_eq!(resuming.get(LOGS).unwrap().status, 200);
    let identity = world.authority.issue("new");
    let new = Caller::new(agent.address, &world.authority.pem(), Some(&identity));

    world.pin(&guest, &[&guest.identity, &identity]);
    eventually("the new certificate to work", || new.get(LOGS));
    assert_eq!(old.get(LOGS).unwrap().status, 200);
    world.pin(&guest, &[&identity]);
    eventually_eq("the old one to stop working", true, || old.get("/healthz").is_err());
    assert!(resuming.get(LOGS).is_err());
    session.echo(b"still here");
}

#[test]
fn a_certificate_that_two_tenants_claim_is_nobodys() {
    let (world, (guest, _agent, caller)) = (World::shared(), setup("claimed", &[]));
    assert_eq!(caller.get(LOGS).unwrap().status, 200);
    world.pin(&world.guest("claimant"), &[&guest.identity]);
    eventually_eq("the certificate to be refused", true, || caller.get("/healthz").is_err());
}

#[test]
fn whatever_is_not_the_tenants_own_does_not_exist() {
    let (world, (guest, agent, caller)) = (World::shared(), setup("owner", &[]));
    let stranger = world.guest("stranger");
    // A namespace with the very name that the tenant's would have, which is another tenant's or a control plane's.
    for (namespace, key, value) in [("collided", keys::VC_UID, "another"), ("root", keys::ROOT_NAMESPACE, "true")] {
        let mut object = guest.namespace(namespace);
        object["metadata"]["annotations"][key] = value.into();
        world.create(&object);
        world.create(&guest.pod(namespace, "web"));
    }
    let (mut operators, mut elsewhere) = (guest.pod("shop", "operators"), guest.pod("shop", "elsewhere"));
    operators["metadata"]["annotations"] = json!({});
    elsewhere["spec"]["nodeName"] = "another".into();
    world.create(&json!({"apiVersion": "v1", "kind": "List", "items": [operators, elsewhere]}));

    let strangers = format!("{}/web/app", stranger.super_namespace);
    let others = ["collided/web/app", "root/web/app", "shop/operators/app", "shop/elsewhere/app", "shop/web/injected"];
    for container in others.into_iter().chain(["shop/web/other-uid/app", &strangers]) {
        let refusal =
            Caller { container: container.into(), ..caller.clone() }.try_exec(&["cat"], "", "").err().unwrap();
        assert_eq!(refusal.status, 404, "{container}");
        assert!(refusal.body.contains("does not exist") && !refusal.body.contains(&guest.cluster_key), "{refusal:?}");
    }
    assert_eq!(agent.kubelet.requests(), [""; 0]);
    Caller { container: "shop/web/tenant-uid/app".into(), ..caller }.exec(&["cat"]).echo(b"mine");
}

#[test]
fn a_deleted_tenant_loses_its_sessions_its_access_and_its_series() {
    let (guest, agent, caller) = setup("deleted", &[]);
    let session = caller.exec(&["cat"]);
    let _followed = caller.send("GET", &format!("{LOGS}?follow=true"), "").unwrap();
    World::shared().cluster.kubectl(&["delete", "virtualcluster", &guest.name]);

    assert!(failure(session.wait()).contains("no longer served"));
    assert!(caller.get(LOGS).is_err());
    assert!(agent.audit(2).iter().all(|record| record["end"] == "tenant-revoked"));
    eventually_eq("the kubelet's connections to close", 0, || agent.kubelet.open_connections());
    assert!(!agent.metrics().contains("default/deleted"));
}
