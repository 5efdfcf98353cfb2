use std::io::Read;

use vc_harness::eventually_eq;
use vn_agent_integration::{Agent, Authority, Identity, StandInKubelet, World};

use crate::{failure, setup};

#[test]
fn the_request_is_rebuilt_with_nothing_of_the_callers() {
    let (guest, agent, caller) = setup("rebuilt", &[]);
    let headers = "Authorization: Bearer theirs\r\nImpersonate-User: admin\r\nX-Forwarded-For: 192.0.2.1\r\n";
    caller.try_exec(&["cat"], "&unknown=1", headers).unwrap().echo(b"hello");
    let wanted = format!(
        "POST /exec/{}/web/app?command=cat&input=1&output=1&error=0&tty=0 HTTP/1.1\r\n\
         connection: Upgrade\r\nupgrade: SPDY/3.1\r\nx-stream-protocol-version: v4.channel.k8s.io\r\n\
         host: {}\r\nauthorization: Bearer agent-token\r\n\r\n",
        guest.super_namespace, agent.kubelet.address
    );
    assert_eq!(agent.kubelet.requests(), [wanted]);
}

#[test]
fn nothing_is_spliced_without_a_matching_101() {
    let (_, agent, caller) = setup("spliced", &[]);
    for answer in [
        "200 OK\r\nContent-Length: 0",
        "302 Found\r\nLocation: /pods\r\nContent-Length: 0",
        "101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c",
        "101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: other",
    ] {
        // The last header ends the request, and begins another behind it.
        let smuggled = "\r\nGET /pods HTTP/1.1\r\nHost: node\r\n";
        let refusal = caller.try_exec(&["answer", &format!("HTTP/1.1 {answer}\r\n\r\n")], "", smuggled).err().unwrap();
        assert_eq!(refusal.status, 502, "{answer}");
        eventually_eq("the upstream connection to close", 0, || agent.kubelet.open_connections());
        assert_eq!(agent.kubelet.requests()[0], "sequel: ", "{answer}");
    }
}

#[test]
fn errors_carry_tenant_names_only() {
    let (guest, _agent, caller) = setup("scrubbed", &[]);
    let text = format!("pod web_{} is not running", guest.super_namespace);
    let refusal = |status: &str| {
        let answer = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{text}", text.len());
        let refusal = caller.try_exec(&["answer", &answer], "", "").err().unwrap();
        (refusal.status, refusal.body)
    };
    assert_eq!(refusal("500 Oops"), (500, "pod web_shop is not running".into()));
    // That one is about the agent's own account.
    assert!(matches!(refusal("403 Forbidden"), (502, body) if !body.contains("web_")));
}

#[test]
fn a_kubelet_that_dies_in_mid_frame_fails_the_command() {
    let (_, agent, caller) = setup("dying", &[]);
    assert!(failure(caller.exec(&["die"]).wait()).contains("the connection to the kubelet was lost"));
    assert_eq!(agent.audit(1)[0]["end"], "upstream-lost");
}

#[test]
fn a_log_is_forwarded_at_once_and_a_cut_one_does_not_end_cleanly() {
    let (_, agent, caller) = setup("logs", &["--handshake-timeout=1s"]);
    let (_, mut followed) = caller.send("GET", "/containerLogs/shop/web/app?follow=true", "").unwrap();
    let mut chunk = [0; 11];
    followed.tls.read_exact(&mut chunk).unwrap();
    assert_eq!(&chunk, b"6\r\nfirst\n\r\n");

    assert_eq!(caller.get("/containerLogs/shop/web/app").unwrap().body, "6\r\nfirst\n\r\n0\r\n\r\n");
    assert!(caller.get("/containerLogs/shop/web/app?previous=true").is_err());
    // Silence for longer than the only timeout that a request has.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let ends = |count| agent.audit(count).iter().map(|record| record["end"].clone()).collect::<Vec<_>>();
    assert_eq!(ends(2), ["completed", "upstream-lost"]);
    drop(followed);
    assert_eq!(ends(3)[2], "client-closed");
    eventually_eq("the kubelet's connections to close", 0, || agent.kubelet.open_connections());
}

#[test]
fn tenants_share_one_scrape() {
    let other = World::shared().guest("scraper-2");
    let (_, agent, caller) = setup("scraper-1", &[]);
    let started = std::time::Instant::now();
    for caller in [caller, agent.caller(&other)].iter().cycle().take(40) {
        assert_eq!(caller.get("/stats/summary").unwrap().body, r#"{"node":{},"pods":[]}"#);
    }
    assert!(agent.kubelet.requests().len() as u64 <= 1 + started.elapsed().as_secs() / 2);
}

#[test]
fn the_kubelet_is_verified_unless_the_operator_says_otherwise() {
    let (world, guest) = (World::shared(), World::shared().guest("verified"));
    let other_ca = world.folder().join("other-ca.pem");
    std::fs::write(&other_ca, Authority::generate().pem()).unwrap();
    let outcome = |flags: &[&str]| {
        let agent = Agent::start(world, flags);
        (agent.caller(&guest).get("/pods").unwrap().status, agent.kubelet.requests().len())
    };
    assert_eq!(outcome(&[&format!("--kubelet-certificate-authority={}", other_ca.display())]), (502, 0));
    assert_eq!(outcome(&["--kubelet-server-name=another"]), (502, 0));
    assert_eq!(outcome(&["--kubelet-server-name=another", "--kubelet-insecure-tls"]), (200, 1));
}

/// kubeadm's kubelets write their certificate and its CA to one file, and never renew either.
#[test]
fn the_kubelets_own_certificate_is_a_pin_that_outlasts_its_dates() {
    let (world, guest, authority) = (World::shared(), World::shared().guest("own-certificate"), Authority::generate());
    let (own, file) = (authority.issue_expired("node-name"), world.folder().join("kubelet.crt"));
    std::fs::write(&file, format!("{}{}", own.certificate, authority.pem())).unwrap();
    let outcome = |shown: &Identity| {
        let kubelet = StandInKubelet::start(shown);
        let port = format!("--kubelet-port={}", kubelet.address.port());
        let agent = Agent::start(world, &[&port, &format!("--kubelet-certificate-authority={}", file.display())]);
        (agent.caller(&guest).get("/pods").unwrap().status, kubelet.requests().len())
    };
    assert_eq!(outcome(&own), (200, 1));
    assert_eq!(outcome(&authority.issue("current")), (200, 1));
    assert_eq!(outcome(&authority.issue_expired("127.0.0.1")), (502, 0));
}
